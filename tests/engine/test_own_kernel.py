import hashlib
import json
import re
import shlex
from pathlib import Path

import pytest
from support.own_code import EXAMPLES, MANUAL, kernel, prepared, sweep_in

from bagbench import InputError
from bagbench.engine.protocol import Prepared
from bagbench.formats.reader import read_run
from bagbench.model.case import Case
from bagbench.sweeps.files import load_sweep

SMALL = {"rows": 50, "dim": 8, "bags": 6, "bag_size": 3}
CALL = "real(ids, table, *rest, **options)"
OPERATORS = [
    {"op": "embedding_bag", "include_last_offset": [False, True]},
    {"op": "sparse_lengths_sum", "lengths": "uniform"},
    {"op": "sparse_lengths_weighted_sum", "grad_on_weights": True},
    {"op": "dlrm", "tables": 2, "weighted_pooling": "learned"},
    {"op": "bucket_weighted", "pooled": True},
]
EVERY_PHASE = {"phase": ["forward", "backward", "step"], "sparse": [False, True]}


def answer(folder, source, **axes):
    (case,) = sweep_in(folder, source, **{"op": "embedding_bag", **SMALL, "impl": "mine.py:mine", **axes}).cases
    return prepared(case)


@pytest.mark.parametrize("axes", OPERATORS, ids=lambda axes: axes["op"])
def test_the_manuals_kernel_passes_and_one_that_is_a_percent_wrong_fails(tmp_path, axes):
    source = EXAMPLES["mine.py"] + "\ndef wrong(*given, **options):\n    return 1.01 * my_bag(*given, **options)\n"
    cases = sweep_in(tmp_path, source, **SMALL, **EVERY_PHASE, **axes, impl=["mine.py:my_bag", "mine.py:wrong"]).cases
    assert len(cases) >= 8
    for case in cases:
        reply = prepared(case)
        if case["impl"] == "mine.py:wrong":
            assert (reply.error, reply.reason.partition(" (")[0]) == ("failed", "wrong result from wrong")
        else:
            assert reply.code == {"mine.py:my_bag": hashlib.sha256(source.encode()).hexdigest()}
            assert reply.digest == prepared(Case({**case, "impl": "eager"})).digest


def test_a_kernel_for_embedding_gets_its_arguments(tmp_path):
    source = """
        import torch
        def mine(ids, table, padding_idx=None, sparse=False):
            return torch.embedding(table, ids, -1 if padding_idx is None else padding_idx, False, sparse)
    """
    axes = {"op": "embedding", "rows": 50, "lookups": 40, "padding_idx": ["none", 3], "impl": "mine.py:mine"}
    cases = sweep_in(tmp_path, source, **axes, **EVERY_PHASE).cases
    assert [type(prepared(case)) for case in cases] == [Prepared] * 12


def test_a_right_output_with_a_wrong_gradient_fails_only_where_it_is_timed(tmp_path):
    source = kernel(f"output = {CALL}\nreturn output.detach() + 1.01 * (output - output.detach())")
    assert isinstance(answer(tmp_path, source), Prepared)
    assert "gradient" in answer(tmp_path, source, phase="backward").reason


LIBRARY_OPERATOR = """
import torch
@torch.library.custom_op("bagbench_test::bag", mutates_args=())
def bag(ids: torch.Tensor, table: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.embedding_bag(ids, table, offsets, mode="sum")
def mine(ids, table, offsets, **options):
    return bag(ids, table, offsets)
"""


@pytest.mark.parametrize("source", [kernel(f"return {CALL}.detach()"), LIBRARY_OPERATOR], ids=["detached", "library"])
def test_a_kernel_without_a_backward_supports_only_forward(tmp_path, source):
    assert isinstance(answer(tmp_path, source), Prepared)
    assert [answer(tmp_path, source, phase=phase).error for phase in ("backward", "step")] == ["unsupported"] * 2


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("def mien(): pass", "code", r"mine.py: has no 'mine'.*mien"),
        ("\nimport no_such_package", "code", r"mine.py:2: cannot be imported: ModuleNotFoundError.*install"),
        ("\n\ndef mine(:", "code", r"mine.py:3: cannot be imported: SyntaxError"),
        ("import sys\nsys.exit(0)", "code", r"mine.py:2: .*__main__"),
        ("raise RuntimeError('c++ -O3 ' * 200 + '\\nbag.cpp:3:9: error: typo')", "code", r".*bag.cpp:3:9: error: typo"),
        ("\nmine = 3", "code", r"mine.py:2: mine is int"),
        ("\ndef mine(ids, table): pass", "code", r"mine.py:2: mine has the wrong signature.*embedding_bag"),
        (kernel(f"return {CALL}.T"), "code", r"mine.py:2: .*\(8, 6\).*should be.*\(6, 8\)"),
        (kernel(f"return {CALL}.double()"), "code", r"mine.py:2: .*float64"),
        (kernel(CALL), "code", r"mine.py:2: .*None"),
        (kernel("return rael(ids)"), "code", r"mine.py:3: NameError"),
        (kernel("pass\nreturn 1 / 0"), "failed", r"mine.py:4: ZeroDivisionError"),
        (kernel("raise NotImplementedError('only mean')"), "unsupported", r"mine.py:3: mine: only mean"),
    ],
)
def test_a_slip_is_told_with_its_file_and_line(tmp_path, source, error, message):
    reply = answer(tmp_path, source)
    assert (reply.error, bool(re.match(message, reply.reason))) == (error, True), reply.reason


def test_ids_are_the_same_in_every_folder_and_a_missing_file_is_refused(tmp_path, write_sweep):
    (tmp_path / "kernels").mkdir()
    for name in ("mine.py", "kernels/mine.py"):
        (tmp_path / name).write_text("raise SystemExit('listing a sweep must not import a kernel')")

    def ids(*impls):
        text = f'[[sweep]]\nop = "embedding"\nimpl = {json.dumps(impls)}'
        return [case.id for case in load_sweep(write_sweep(text)).cases]

    assert ids("mine.py:f") == ids("./kernels/mine.py:f") == ids(f"{tmp_path}/mine.py:f")
    assert ids("my.module:f") == ["embedding-forward-rows:100000-dim:64-lookups:4096-impl:my.module:f-cpu"]
    for impls, message in [(["gone.py:f"], "no such file"), (["mine.py"], "FILE.py:NAME"), (["eagre"], "eager")]:
        with pytest.raises(InputError, match=message):
            ids(*impls)
    with pytest.raises(InputError, match=r"both be called mine\.py:f"):
        ids("mine.py:f", "kernels/mine.py:f")


def test_a_wrong_signature_ends_the_command_before_any_measuring(cli, tmp_path):
    sweep_in(tmp_path, "\ndef mine(ids): pass", op="embedding_bag", **SMALL, impl=["eager", "mine.py:mine"])
    result = cli("run", "--sweep", "mine.toml")
    assert (result.exit_code, list(tmp_path.glob("results/*"))) == (2, [])
    assert "mine.py:2: mine has the wrong signature" in result.stderr


def test_the_manuals_comparison_names_its_sides_and_compare_agrees_without_the_file(cli, tmp_path):
    (tmp_path / "mine.py").write_text(EXAMPLES["mine.py"])
    (command,) = re.findall(r"^bagbench (ab .*my_bag)$", MANUAL, re.MULTILINE)
    result = cli(*shlex.split(command), "-k", "forward", "--budget", "1s", "--json", "v.json")
    verdicts = json.loads(Path("v.json").read_text())
    (case,) = verdicts["cases"]
    assert (case["ratio"] > 1, case["metrics"]["peak_memory"]["verdict"]) == (True, "worse")
    assert case["case"]["impl"] == "mine.py:my_bag" and "impl:mine.py:my_bag" in case["id"]
    assert [verdicts[side]["name"] for side in ("base", "new")] == ["impl=eager", "impl=mine.py:my_bag"]
    assert "base: impl=eager" in result.stdout

    (tmp_path / "mine.py").unlink()
    base, new = (verdicts[side]["path"] for side in ("base", "new"))
    assert [outcome.case["impl"] for outcome in read_run(Path(base)).outcomes.values()] == ["eager"]
    again = cli("compare", base, new, "--json", "again.json", "--new-name", "[mine]")
    (same,) = json.loads(Path("again.json").read_text())["cases"]
    assert (same["ratio"], same["metrics"]) == (pytest.approx(case["ratio"]), case["metrics"])
    assert again.exit_code == result.exit_code
    assert "new:  [mine]" in again.stdout
