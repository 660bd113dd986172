import json
import re
import sys
from pathlib import Path

import pytest
import torch
from support import forking
from support.helpers import change_environment, simulated_night, simulated_run
from support.own_code import EXAMPLES, prepared, sweep_in

import bagbench
from bagbench import InputError, Workload, load_results
from bagbench.engine.worker.declared import DeclaredOperator
from bagbench.formats.writer import write_run
from bagbench.judge.comparison import Comparison
from bagbench.judge.thresholds import Thresholds
from bagbench.model.operator import WrongForm, WrongResult
from bagbench.render.script import reproducer

TYPED = """
import bagbench
@bagbench.benchmark(size=10, share=0.5, kind="a", flag=False)
def mine(case):
    return lambda: None
"""
NESTED = """
@bagbench.benchmark
def outer(case):
    return bagbench.Workload(gather({"rows": 10}), bytes=1)
"""
# It leaves a mark whenever it is imported.
MARKING = "import pathlib\npathlib.Path(__file__).with_name('imported').touch()\n" + TYPED


def test_an_axis_takes_the_type_of_its_default_and_stays_out_of_the_id_there(tmp_path):
    cases = sweep_in(tmp_path, TYPED, op="mine.py:mine", size=[10, 1e3], share=1, kind="B c", flag=True).cases
    assert re.fullmatch(r"mine\.py:mine-share:1\.0-kind:B_c\.\w{8}-flag-cpu", cases[0].id)
    assert cases[1].to_dict() == {
        "op": "mine.py:mine",
        "size": 1000,
        "share": 1.0,
        "kind": "B c",
        "flag": True,
        "seed": 0,
        "threads": 1,
        "device": "cpu",
    }
    assert [type(cases[1][axis]) for axis in ("size", "share")] == [int, float]


@pytest.mark.parametrize(
    ("axes", "message"),
    [({"size": 1.5}, "size.*whole number"), ({"flag": 2}, "flag.*true"), ({"sise": 1}, "no such axis.*size")],
)
def test_a_wrong_value_or_axis_is_refused(tmp_path, axes, message):
    with pytest.raises(InputError, match=message):
        sweep_in(tmp_path, TYPED, op="mine.py:mine", **axes)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\ndef mine(case): pass", r"mine.py:2: mine is not a benchmark"),
        (TYPED.replace("size=10", "size=[1, 2]"), r"mine.py:3: .*the axis size: a default must be one number"),
        (TYPED.replace("size=10", "op=1"), r"mine.py:3: .*the axis op"),
    ],
)
def test_a_wrong_declaration_is_told_with_its_line(tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        sweep_in(tmp_path, source, op="mine.py:mine")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lambda: None", "3", "in place of the call to time"),
        ("lambda: None", "lambda x: x", "wrong signature"),
        ("lambda: None", "lambda: (yield)", "does no work"),
        ("mine(case)", "mine()", "wrong signature"),
        ("lambda: None", "bagbench.Workload(lambda: 1, reference=lambda: [1, 2])", "the reference is a list of 2"),
        ("lambda: None", "bagbench.Workload(lambda: 1, bytes=-1)", "its bytes is -1"),
    ],
)
def test_a_wrong_form_is_told_with_its_line(tmp_path, old, new, message):
    (case,) = sweep_in(tmp_path, TYPED.replace(old, new), op="mine.py:mine").cases
    reply = prepared(case)
    assert (reply.error, reply.reason.startswith("mine.py:4: "), message in reply.reason) == ("code", True, True)


@pytest.mark.parametrize(
    ("dtype", "error"), [("float64", 1e-6), ("float32", 0.01), ("float16", 0.02), ("bfloat16", 0.1)]
)
def test_a_reference_passes_rounding_and_fails_more(dtype, error):
    values = torch.randn(200, 300, generator=torch.Generator().manual_seed(0)).to(getattr(torch, dtype))

    def check(call, **options):
        DeclaredOperator(Workload(call, reference=lambda: {"sum": values.double().sum(1)}, **options)).check()

    check(lambda: {"sum": values.sum(1)})
    check(lambda: {"sum": values.sum(1) * (1 + error)}, tolerance=2 * error)
    for wrong in (1 + error, float("nan"), 0):
        with pytest.raises(WrongResult, match=r"values in the output\['sum'\] differ"):
            check(lambda wrong=wrong: {"sum": values.sum(1) * wrong})
    with pytest.raises(WrongForm, match="shape"):
        check(lambda: {"sum": values.sum(1, keepdim=True)})


def test_a_benchmark_can_be_tried_outside_bagbench():
    assert bagbench.benchmark(size=3)(lambda case: case["size"] * case["threads"])({"threads": 2}) == 6


def test_the_script_of_a_benchmark_needs_no_bagbench(tmp_path):
    (case,) = sweep_in(tmp_path, EXAMPLES["gather.py"] + NESTED, op="mine.py:outer").cases
    script = f"import sys; sys.modules['bagbench'] = None\n{reproducer(case, 'retain')}"
    assert " us a call" in forking.run([sys.executable, "-c", script]).stdout


def test_the_manuals_benchmark_gets_pytest_items_and_a_stored_run(tmp_path, run_pytest):
    for name in ("gather.py", "gather.toml"):
        (tmp_path / name).write_text(EXAMPLES[name])
        assert len(EXAMPLES[name].splitlines()) < 15
    words = f"--sweep={tmp_path / 'gather.toml'}", f"--out={tmp_path / 'run.json'}", "--where=dim=16"
    result = run_pytest("--benchmark-only", "-v", "--processes=1", *words)
    assert "[gather.py:gather-dim:16-cpu] PASSED" in result.stdout, result.stdout
    assert "declares no reference" in result.stdout
    (row,) = load_results(tmp_path / "run.json").itertuples()
    assert (row.op, row.rows, row.dim, row.status) == ("gather.py:gather", 100_000, 16, "measured")
    assert row.peak_memory == 100_000 * 16 * 4 + 4096 * 8 + 4096 * 16 * 4


@pytest.fixture
def slower_tonight(cli, tmp_path):
    """A history of a user's benchmark, and a run in which it is twice as slow."""
    cases = sweep_in(tmp_path, MARKING, op="mine.py:mine", size=[10, 20]).cases
    for night in range(8):
        run = change_environment(simulated_night(cases, night), torch=torch.__version__)
        write_run(run, tmp_path / "history" / f"{night}.json")
    tonight = simulated_night(cases, 8, lambda case: case["size"] / 10)
    tonight.source = str(tmp_path / "mine.toml")
    write_run(change_environment(tonight, torch=torch.__version__), tmp_path / "tonight.json")
    (tmp_path / "imported").unlink()


GATE = f"gate tonight.json --history history --base {sys.executable} --new {sys.executable} --budget 1s --json v.json"


@pytest.mark.usefixtures("slower_tonight")
def test_a_stored_run_never_imports_the_code_that_it_names(cli):
    assert (
        cli("compare", "history/7.json", "tonight.json", "--threshold", "op=mine.py:mine size=20=200%").exit_code == 0
    )
    assert cli("report", "history", "tonight.json", "--html", "page.html").exit_code == 0
    assert "mine.py:mine-size:20-cpu" in Path("page.html").read_text(encoding="utf-8")
    assert cli("export", "tonight.json", "--format", "csv", "--out", "run.csv").exit_code == 0
    assert load_results("tonight.json")["size"].tolist() == [10, 20]
    result = cli(*GATE.split())
    assert (result.exit_code, "Give --sweep" in result.stderr) == (1, True)
    assert not Path("imported").exists()


@pytest.mark.usefixtures("slower_tonight")
def test_the_gate_measures_a_users_case_again_when_it_gets_the_sweep(cli):
    result = cli(*GATE.split(), "--sweep", "mine.toml")
    assert "1 suspect measured again side by side" in " ".join(result.stdout.split())
    assert Path("imported").exists()
    assert len(json.loads(Path("v.json").read_text())["cases"]) == 2


def test_an_edit_warns_and_a_changed_default_is_other_work(cli, tmp_path):
    for name, source in (("base", TYPED), ("new", TYPED.replace("size=10", "size=99"))):
        (tmp_path / name).mkdir()
        run = simulated_night(sweep_in(tmp_path / name, source, op="mine.py:mine").cases, 0)
        run.outcomes["mine.py:mine-cpu"].code = {"mine.py:mine": name}
        write_run(run, tmp_path / f"{name}.json")
    result = cli("compare", "base.json", "new.json")
    assert result.exit_code == 2
    assert "The file of mine.py:mine has changed" in result.stderr and "inputs of 1 case differ" in result.stderr


def test_nan_matches_nan_and_eight_bit_floats_get_their_rounding():
    values = torch.tensor([0.3, float("nan"), 7.0], dtype=torch.float64)
    DeclaredOperator(Workload(lambda: values.to(torch.float8_e4m3fn), reference=lambda: values)).check()
    with pytest.raises(WrongResult, match="1 of 3 values"):
        DeclaredOperator(Workload(values.nan_to_num, reference=lambda: values)).check()


def test_two_cases_may_not_share_an_id(tmp_path):
    with pytest.raises(InputError, match=r"two cases would have the id mine.py:mine-kind:b-flag-cpu"):
        sweep_in(tmp_path, TYPED, op="mine.py:mine", kind=["b", "b-flag"], flag=[False, True])


SELFISH = """
import torch, bagbench, helper
AT_IMPORT, WORKSPACE = torch.empty(250_000), []
torch.set_grad_enabled(False)

@bagbench.benchmark(size=1)
def mine(case):
    WORKSPACE or WORKSPACE.append(torch.empty(helper.VALUES))
    torch.set_default_dtype(torch.float64)
    return lambda: None
"""


def test_each_file_keeps_its_neighbours_settings_and_memory_to_itself(cli, tmp_path, write_sweep):
    for name, values in (("a", 500_000), ("b", 750_000)):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.py").write_text(SELFISH)
        (tmp_path / name / "helper.py").write_text(f"VALUES = {values}")
    blocks = 'op = "a/a.py:mine"\nsize = [1, 2]', 'op = "b/b.py:mine"', 'op = "embedding"\nrows = 9\nphase = "backward"'
    sweep = write_sweep("".join(f"[[sweep]]\n{block}\n" for block in blocks))
    assert cli("run", "--sweep", sweep, "--processes", 1, "--out", "run.json").exit_code == 0
    assert load_results("run.json")["peak_memory"].tolist()[:3] == [3e6, 3e6, 4e6]
    entries = json.loads(Path("run.json").read_text())["benchmarks"][:3]
    assert len({digest for entry in entries for digest in entry["extra_info"]["code"].values()}) == 2


def test_a_benchmark_with_a_profiler_of_its_own_gets_no_peak(tmp_path):
    source = TYPED.replace("    return", "    import torch\n    with torch.profiler.profile(): pass\n    return")
    assert prepared(sweep_in(tmp_path, source, op="mine.py:mine").cases[0]).exact == {}


@pytest.mark.usefixtures("slower_tonight")
@pytest.mark.parametrize(
    ("source", "warning"),
    [(TYPED, "your own code may be the cause"), (TYPED.replace("size=10", "size=20"), "no longer has the case")],
)
def test_the_gate_does_not_clear_what_the_users_own_edit_caused(cli, monkeypatch, source, warning):
    def still_slow(sweep, *_):
        runs = [simulated_run(sweep.cases, seed, lambda case: 2, pairing="p", processes=30) for seed in (1, 2)]
        return Comparison(*(change_environment(run, torch=torch.__version__) for run in runs), Thresholds())

    Path("edited").mkdir()
    sweep_in(Path("edited").absolute(), source, op="mine.py:mine", size=[10, 20])
    monkeypatch.setattr("bagbench.workflows.gate.measure_pair", still_slow)
    result = cli(*GATE.split(), "--sweep", "edited/mine.toml")
    assert (result.exit_code, warning in result.stderr) == (1, True), result.stderr
