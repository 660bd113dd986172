import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagbench import InputError
from bagbench.model.case import Case
from bagbench.model.suite import built_in
from bagbench.suites.embeddings.axes import AXES
from bagbench.sweeps.files import load_sweep
from bagbench.sweeps.selection import select

EXAMPLE = """\
[[sweep]]
op = "embedding_bag"
rows = [10_000, 1_000_000]
dim = 64
bags = 512
bag_size = 20
mode = ["sum", "mean", "max"]
sparse = [false, true]
phase = ["forward", "backward"]
device = ["cpu", "cuda"]
"""


def ids(sweep):
    return [case.id for case in load_sweep(sweep).cases]


def test_list_prints_ids_and_says_what_was_dropped(cli, write_sweep):
    result = cli("list", "--sweep", write_sweep(EXAMPLE))
    assert len(result.stdout.splitlines()) == 40
    assert "dropped 8 combinations: mode max has no sparse gradient" in result.stderr


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"op": "embedding"}, "embedding-forward-rows:100000-dim:64-lookups:4096-cpu"),
        ({"op": "embedding", "padding_idx": 0}, "embedding-forward-rows:100000-dim:64-lookups:4096-padding_idx:0-cpu"),
        (
            {"device": "cuda", "dtype": "float16", "sparse": True, "op": "embedding_bag", "phase": "step"},
            "embedding_bag-step-rows:100000-dim:64-bags:512-bag_size:20-mode:sum-sparse-dtype:float16-cuda",
        ),
        (
            {"op": "sparse_lengths_weighted_sum", "grad_on_weights": True, "threads": 1, "empty_bags": 0.25},
            "sparse_lengths_weighted_sum-forward-rows:100000-dim:64-bags:512-bag_size:20-empty_bags:0.25"
            "-grad_on_weights-cpu",
        ),
    ],
)
def test_ids_never_change(parameters, expected):
    assert Case(parameters).id == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_save_them(tmp_path, write_sweep, encoding):
    text = EXAMPLE.replace("1_000_000", "1e6").replace('"mean"', '"Mean"').replace("true", "True")
    text = text.replace('"cuda"', '"CUDA:0"').replace("embedding_bag", "Embedding_Bag").replace("dim = ", "dim =\xa0")
    path = tmp_path / "other.toml"
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert ids(str(path)) == ids(write_sweep(EXAMPLE))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("bag_sise = 3", ["sweep.toml:3", "Did you mean 'bag_size'?"]),
        ("lookups = 3", ["It belongs to embedding."]),
        ('mode = "maen"', ["sweep.toml:3", "Did you mean 'mean'?"]),
        ('rows = "many"', ["rows", "not a whole number"]),
        ("rows = true", ["not a whole number"]),
        ("rows = 1.5", ["not a whole number"]),
        ("rows = nan", ["not a whole number"]),
        ("rows = inf", ["not a whole number"]),
        ("rows = [[1, 2]]", ["not a whole number"]),
        ("dim = -4", ["dim", "at least 1"]),
        ("dim = []", ["selects nothing"]),
        ("sparse = 1", ["true or false"]),
        ("empty_bags = 1", ["share"]),
        ('distribution = "zipf:x"', ["exponent"]),
        ('device = "gpu"', ["cpu, cuda"]),
        ("mode = sum", ["not valid TOML", "line 3", "mode = sum"]),
        ('mode = "max"\nsparse = true', ["selects nothing", "no sparse gradient"]),
        (
            "\n".join(f"{axis} = {list(range(1, 201))}" for axis in ("rows", "dim", "bags", "bag_size")),
            ["1,600,000,000"],
        ),
    ],
)
@pytest.mark.parametrize("command", ["list", "run"])
def test_bad_values_name_the_file_the_place_and_the_fix(cli, write_sweep, command, line, expected):
    result = cli(command, "--sweep", write_sweep(f'[[sweep]]\nop = "embedding_bag"\n{line}\n'))
    assert result.exit_code == 2
    assert [text for text in ["sweep.toml", *expected] if text not in result.stderr] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "selects nothing"),
        ('[sweep]\nop = "embedding"', "double brackets"),
        ('[[sweeps]]\nop = "embedding"', "Did you mean 'sweep'?"),
        ('op = "embedding"', "under a [[sweep]]"),
        ("[[sweep]]\nrows = 5", "has no 'op'"),
        ('[[sweep]]\nop = "embeddingbag"', "Did you mean 'embedding_bag'?"),
    ],
)
def test_bad_layout(cli, write_sweep, text, expected):
    result = cli("list", "--sweep", write_sweep(text))
    assert (result.exit_code, expected in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--sweep", "defualt"], "Did you mean 'default'?"),
        (["--sweep", "missing.toml"], "missing.toml: cannot be read"),
        (["-k", "nothing_like_it"], "selects nothing"),
        (["-k", "forward and"], "column"),
        (["--sweep", "upstream", "--device", "cuda"], "no case on cuda"),
        (["--out", "."], "is a folder"),
        (["--out", f"{__file__}/run.json"], "cannot be written"),
    ],
)
def test_bad_calls_stop_before_measuring(cli, words, expected):
    result = cli("run", *words)
    assert (result.exit_code, expected in result.stderr) == (2, True)


scalars = st.booleans() | st.integers(-3, 3000) | st.floats(-2, 1e20) | st.text("abcpudzif:.01 ", max_size=8)


@given(
    st.sampled_from(list(built_in())),
    st.dictionaries(st.sampled_from(list(AXES)), scalars | st.lists(scalars, max_size=3), max_size=2),
)
def test_any_block_is_read_or_refused_by_name(op, axes):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "any.toml")
        path.write_text(
            f'[[sweep]]\nop = "{op}"\n' + "".join(f"{key} = {json.dumps(value)}\n" for key, value in axes.items())
        )
        try:
            cases = load_sweep(str(path)).cases
        except InputError as error:
            assert "any.toml" in str(error)
        else:
            assert [Case(json.loads(json.dumps(dict(case)))).id for case in cases] == [case.id for case in cases]


def test_a_whole_id_selects_only_its_case():
    sweep = load_sweep("default")
    for case in sweep.cases[::7]:
        assert [chosen.id for chosen in select(sweep, case.id).cases] == [case.id]


def test_a_gpu_is_required_when_it_stands_alone_or_is_asked_for(write_sweep):
    assert not load_sweep("default").required_devices
    assert load_sweep("nightly").required_devices == {"cuda"}
    assert select(load_sweep("default"), devices=["cuda"]).required_devices == {"cuda"}
    assert load_sweep(write_sweep('require = "cuda"\n' + EXAMPLE)).required_devices == {"cuda"}


def test_flush_l2_changes_only_cuda_cases():
    assert all(case["flush_l2"] == case.on_cuda for case in select(load_sweep("smoke"), flush_l2=True).cases)


def test_only_a_real_sweep_in_configs_hides_a_bundled_one(tmp_path):
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs" / "smoke.toml").write_text("learning_rate = 0.1")
    assert len(load_sweep("smoke", tmp_path).cases) == 24
    (tmp_path / "configs" / "smoke.toml").write_text(EXAMPLE)
    assert len(load_sweep("smoke", tmp_path).cases) == 40


def test_default_varies_the_main_axes_alike_on_both_devices():
    cases = load_sweep("default").cases
    on_cpu = [case for case in cases if not case.on_cuda]
    assert len(on_cpu) >= 150
    assert {Case({**case, "device": "cuda"}).id for case in on_cpu} == {case.id for case in cases if case.on_cuda}
    varied = {axis for axis in built_in()["embedding_bag"].axes if len({c[axis] for c in cases if axis in c}) > 1}
    assert varied >= {
        *("phase", "rows", "dim", "bags", "bag_size", "mode", "lengths", "empty_bags", "include_last_offset"),
        *("input_2d", "padding_idx", "sparse", "inference", "dtype", "index_dtype", "distribution", "threads"),
    }
    assert "scale_grad_by_freq" not in varied  # torch gets it wrong.


def test_upstream_has_120_cases():
    assert len(ids("upstream")) == 120
