"""Table configurations, task files, and NeuroShard's layout of a prepared trace."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import DATA

from bagbench import InputError
from bagbench.suites.embeddings.traces.tasks import read_table_configs, read_task
from bagbench.sweeps.files import load_sweep

NEUROSHARD = DATA / "failing" / "neuroshard-layout"
PLAIN = DATA / "traces" / "expected" / "plain"
TABLES = json.loads((PLAIN / "table_configs.json").read_text())["tables"]


def test_neuroshards_files_are_read(cli):
    assert "2 tables, 7 lookups" in cli("trace", "stats", NEUROSHARD / "data.pt").stdout
    listed = cli("list", "--sweep", NEUROSHARD / "reuse.toml")
    assert (listed.exit_code, len(listed.stdout.split())) == (0, 1)


def test_a_task_whose_tables_have_no_dim_takes_the_sweeps(cli, write_sweep):
    shutil.copytree(NEUROSHARD, "out")
    Path("out/train.txt").write_text("1,0\n")
    block = '[[sweep]]\nop = "dlrm"\ntask = "out/train.txt"\n'
    assert "gives no dim" in cli("list", "--sweep", write_sweep(block)).stderr
    (case,) = load_sweep(write_sweep(f"{block}dim = 8")).cases
    assert (case["dim"], [table["lookups"] for table in case.data]) == (8, [4, 3])


def test_a_sorted_file_gives_the_same_cases(write_sweep, tmp_path):
    shutil.copy(PLAIN / "train.txt", tmp_path)
    sweep = write_sweep(f"""
        [[sweep]]
        op = "dlrm"
        distribution = ["reuse:table_configs.json:3", "reuse:table_configs.json"]
        [[sweep]]
        op = "dlrm"
        task = "train.txt:3"
        trace = "{DATA / "traces" / "trace_t24_bs512.pt.gz"}"
    """)
    cases_by_file = []
    for file in (PLAIN / "table_configs.json", DATA / "failing" / "sorted-table_configs.json"):
        shutil.copy(file, tmp_path / "table_configs.json")
        cases_by_file.append([case.to_dict() for case in load_sweep(sweep).cases])
    plain, reordered = cases_by_file
    assert len(plain) == 3
    assert reordered == plain


@given(st.lists(st.sampled_from(TABLES), unique_by=lambda table: table["index"]), st.booleans())
def test_any_choice_of_tables_in_any_order_is_found_by_index(tables, bare):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "t.json").write_text(json.dumps(tables if bare else {"tables": tables}))
        configs = read_table_configs(Path(folder, "t.json"))
    assert list(configs) == sorted(table["index"] for table in tables)
    for number, config in configs.items():
        assert (config.dim, config.shares[1]) == (TABLES[number]["dim"], TABLES[number]["bin_1"])


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([TABLES[0], TABLES[0]], "entry 2 .*the index 0 too"),
        ([TABLES[0], {"dim": 4}], "entry 2 .*lacks 'index'"),
        ([TABLES[0] | {"dim": 16.5}], "its dim is 16.5"),
        ([TABLES[0] | {"bin_3": 7}], "from 0 to 1"),
        ({"tables": {"0": TABLES[0]}}, "a list of tables"),
        (5, "a list of tables"),
    ],
)
def test_a_bad_table_config_is_named_with_the_cause(tmp_path, document, cause):
    (tmp_path / "bad.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=rf"bad\.json.*{cause}"):
        read_table_configs(tmp_path / "bad.json")


@given(
    st.lists(st.lists(st.integers(0, 999), min_size=1, max_size=4), min_size=1, max_size=3),
    st.sampled_from([",", ", ", ";", "\t", '","']),
    st.sampled_from(["\n", "\r\n", "\n\n", ",,\n", "\n,,\n"]),
)
def test_a_task_file_saved_by_any_editor_reads_the_same(tasks, comma, line_end):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.txt")
        path.write_text("".join(comma.join(map(str, task)) + line_end for task in tasks), newline="")
        assert [read_task(path, line) for line in range(1, len(tasks) + 1)] == tasks
