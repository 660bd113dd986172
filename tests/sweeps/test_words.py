import shlex
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.own_code import Inspector

import bagbench
from bagbench.cli import main
from bagbench.sweeps.files import load_sweep
from bagbench.sweeps.words import Words, source_of, words_of

FILE = '[[sweep]]\nop = "dlrm"\nrows = [[10, 20], 1e6]\nsparse = [false, true]\ndtype = "bfloat16"\nmax_rows = "none"'


def test_words_and_python_values_give_the_cases_of_the_same_file(cli, write_sweep):
    expected = cli("list", "--sweep", write_sweep(FILE)).stdout
    words = ["rows=[10,20],1e6", "sparse=false,True", "dtype=BFloat16", "max_rows=none"]
    assert len(expected.split()) == 4
    assert cli("list", "dlrm", *words).stdout == cli("list", *words, "op=dlrm").stdout == expected
    axes = {"rows": [np.array([10, 20]), 1e6], "sparse": (False, np.True_), "dtype": "bfloat16", "max_rows": None}
    assert cli("list", "--sweep", source_of(words_of({**axes, "op": "dlrm"}))).stdout == expected


@given(st.text(st.characters(exclude_characters=",["), min_size=1))
def test_any_text_survives_in_the_source(text):
    assert Words(source_of(["embedding", f"kind={text}"])).content == {"sweep": [{"op": ["embedding"], "kind": [text]}]}


def test_a_users_axis_of_text_keeps_what_looks_like_a_number(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("import bagbench\nmine = bagbench.benchmark(kind='a', size=1)(print)")
    (case,) = load_sweep(source_of(["mine.py:mine", "kind=007", "size=1e3"]), inspector=Inspector()).cases
    assert (case["kind"], case["size"]) == ("007", 1000)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("list rows=10", "names no operator"),
        ("list embeding", "Did you mean 'embedding'"),
        ("list embedding rows = 10", "'rows' is not AXIS=VALUE"),
        ("list embedding rows=", "rows: has no value"),
        ("list embedding rows=1,000", "write 1_000"),
        ("list embedding rows=100.000", "write 100_000"),
        ("list embedding rows=1 rows=2", "rows=A,B"),
        ("list embedding bags=4", "bags: embedding has no such axis"),
        ("list embedding_bag mode=max sparse=true", "mode max has no sparse gradient"),
        ("list embedding --sweep smoke", "either --sweep or the words"),
        ("list --sweep embedding", "Write op=embedding"),
        ("ab embedding dim=x --new-set dim=8", "dim: "),
        ("explain embedding dim=x --new-set dim=8", "dim: "),
        ("bisect 2.9.1 2.13.0 --case 'embedding dim=x'", "dim: "),
    ],
)
def test_wrong_words_name_their_cause(cli, line, message):
    result = cli(*shlex.split(line))
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_run_returns_the_rows_that_it_stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = bagbench.run(op="embedding", rows=10, dim=range(4, 12, 4), processes=1)
    assert (frame["dim"].tolist(), set(frame["status"])) == ([4, 8], {"measured"})
    assert frame.equals(bagbench.load_results("results"))
    assert {"ab", "run", "benchmark", "functional"} <= set(dir(bagbench))


def test_ab_returns_the_verdicts_on_a_selection_from_a_sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = bagbench.ab({"dim": 4096}, None, "smoke", op="embedding", phase="backward", device="cpu", budget=1)
    assert frame[["verdict", "peak_memory_verdict"]].values.tolist() == [["faster", "better"]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bagbench.run(op="embedding", processes=0), "processes: 0 is out of range"),
        (lambda: bagbench.run("smoke", dim=7), "selects nothing"),
        (lambda: bagbench.run(op="embedding", distribution="a,b"), "holds a comma"),
        (lambda: bagbench.ab("no/such/python", None), "does not exist"),
        (lambda: bagbench.ab(None, None, budget="5m"), "Give seconds"),
    ],
)
def test_a_wrong_call_is_refused_before_measuring(call, message):
    with pytest.raises(bagbench.InputError, match=message):
        call()


def test_one_size_of_a_shape_may_be_left_open(cli):
    listed = cli("list", "embedding", "ids_shape=[4,-1]", "lookups=24").stdout
    assert listed == cli("list", "embedding", "ids_shape=[4,6]").stdout != ""
    assert cli("list", "embedding", "ids_shape=[4,-1]", "lookups=25").exit_code == 2
    assert cli("list", "embedding", "ids_shape=[-1,-1]").exit_code == 2


@pytest.mark.parametrize("typed", ["[8,32],[4,4]", "[[8,32],[4,4]]"])
def test_lists_may_be_typed_as_in_a_sweep_file(cli, typed):
    ids = cli("list", "embedding", f"ids_shape={typed}").stdout.split()
    assert len(ids) == 2
    assert cli("list", "embedding", f"ids_shape={typed}", "--where", "ids_shape=[[4,4]]").stdout.split() == ids[1:]


def test_time_takes_a_sweep_file_in_place_of_words(cli, tmp_path):
    (tmp_path / "s.toml").write_text('[[sweep]]\nop = "embedding"\nrows = 17\nlookups = 4\n')
    assert cli("time", "--sweep", "s.toml", "--json", "run.json").exit_code == 0
    frame = bagbench.load_results(tmp_path / "run.json")
    assert frame[["rows", "status", "processes"]].to_numpy().tolist() == [[17, "measured", 1]]


def test_no_command_requires_the_words_that_its_sweep_option_excludes():
    for name, command in main.commands.items():
        required = [parameter.name for parameter in command.params if parameter.required]
        assert "words" not in required, name
