import csv
import io
import itertools
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import DATA

from bagbench import InputError, compare_runs, load_results
from bagbench.formats.reader import read_run

FAILING = DATA / "failing"
HEADER = ["Benchmarking Framework", "Benchmarking Module Name", "Case Name", "tag", "run_backward", "Execution Time"]
NAME = "embeddingbag_embeddingbags10_dim64_modesum_input_size8_offset0_sparseTrue_include_last_offsetFalse_cpu"
ROWS = [
    ["PyTorch", "embeddingbag", NAME, "short", "False", "12.3456"],
    ["PyTorch", "embeddingbag", f"{NAME}_BACKWARD", "short", "True", "1234.5"],
    ["PyTorch", "cat", "cat_sizes(1,2;3)_cpu", "short", "False", "7"],
]
EXPECTED = {NAME: 12.3456e-6, f"{NAME}_BACKWARD": 1234.5e-6, "cat_sizes(1,2;3)_cpu": 7e-6}


def as_csv(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def medians(path):
    frame = load_results(path)
    return dict(zip(frame["id"], frame["median"], strict=True))


@given(
    delimiter=st.sampled_from(",;\t"),
    time=st.sampled_from(
        [str, lambda t: t.replace(".", ","), lambda t: t.replace("1234.", "1,234."), lambda t: f"{float(t):E}"]
    ),
    shout=st.booleans(),
    title=st.sampled_from([[], [["Nightly, March"], []], [["", "", ""]]]),
    extra=st.sampled_from([[], ["Peak Memory (KB)"], ["Peak Memory (KB)", "Memory Bandwidth (GB/s)"]]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_csv_saved_by_any_spreadsheet_reads_the_same(delimiter, time, shout, title, extra, quoting, encoding):
    rows = [[*row[:-1], time(row[-1]), *[""] * len(extra)] for row in ROWS]
    if shout:
        rows = [[cell.replace("True", "TRUE").replace("False", "FALSE") for cell in row] for row in rows]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "saved.csv")
        path.write_bytes(
            as_csv([*title, HEADER + extra, rows[0], [], *rows[1:], [""] * 6], delimiter, quoting=quoting).encode(
                encoding
            )
        )
        assert medians(path) == pytest.approx(EXPECTED)


def with_time(time, delimiter=","):
    return as_csv([HEADER, [*ROWS[0][:-1], time]], delimiter)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (with_time("0"), "the time 0"),
        (with_time("NaN"), "the time nan"),
        (with_time(""), "not a number"),
        (with_time("1.234", ";"), "decimal mark"),
        (as_csv([HEADER]), "no case"),
        (as_csv([HEADER, *ROWS[:2]])[:-30], "truncated"),
        (as_csv([HEADER, *ROWS[:2]])[:-6], "truncated"),
        (as_csv([HEADER, [*ROWS[0], "5"]]), "more cells"),
        ("name,age\nx,3\n", "neither"),
        ("\x00\x01\x02", "not a text file"),
    ],
)
def test_a_bad_csv_is_named_with_the_cause(tmp_path, text, cause):
    (tmp_path / "bad.csv").write_text(text, newline="")
    with pytest.raises(InputError, match=rf"bad\.csv.*{cause}"):
        load_results(tmp_path / "bad.csv")


def plain_json(path, times):
    benchmarks = [{"name": name, "fullname": name, "stats": {"median": time}} for name, time in times.items()]
    path.write_text(json.dumps({"benchmarks": benchmarks}))
    return path


def test_files_without_noise_get_a_wide_stated_threshold_and_no_interval(tmp_path):
    base = plain_json(tmp_path / "base.json", dict.fromkeys("abcd", 1.0))
    new = plain_json(tmp_path / "new.json", {"a": 1.1, "b": 1.4, "c": 1.6, "d": 0.5})
    frame = compare_runs(base, new)
    assert frame["verdict"].tolist() == ["same", "inconclusive", "slower", "faster"]
    assert frame["low"].isna().all()
    assert "threshold of 50%" in frame.attrs["warnings"][0]
    assert compare_runs(base, new, foreign_threshold=0.05)["verdict"][0] == "slower"


def test_names_stay_text_in_markdown_csv_and_the_terminal(cli, tmp_path):
    name = "=cmd|<img src=x> [/bold] @all \x1b[2J"
    base, new = (plain_json(tmp_path / f"{time}.json", {name: time}) for time in (1, 9))
    result = cli("compare", base, new, "--markdown", "v.md", "--csv", "v.csv")
    assert ("[/bold]" in result.stdout, "\x1b" in result.stdout) == (True, False)
    assert r"=cmd\|&lt;img src=x&gt; \[/bold\] @&#8203;all" in (tmp_path / "v.md").read_text()
    assert (tmp_path / "v.csv").read_text().splitlines()[1].startswith("'=cmd")


def test_another_tools_cases_are_never_taken_for_ours(cli, tmp_path):
    (tmp_path / "theirs.csv").write_text(as_csv([HEADER, *ROWS]))
    result = cli("compare", "theirs.csv", DATA / "format-1.json")
    assert (result.exit_code, "no measured case in common" in result.stderr) == (2, True)


def test_two_plain_files_from_one_machine(tmp_path):
    for name, median in (("base", 1.0), ("new", 3.0)):
        document = {
            "machine_info": {"cpu": {"brand_raw": "CPU"}},
            "benchmarks": [{"name": "t", "stats": {"median": median}}],
        }
        (tmp_path / f"{name}.json").write_text(json.dumps(document))
    assert list(compare_runs(tmp_path / "base.json", tmp_path / "new.json")["verdict"]) == ["slower"]


def verdicts(base, new):
    frame = compare_runs(base, new)
    return dict(zip(frame["id"], frame["verdict"], strict=True))


def write_csv(path, times):
    rows = [
        ["PyTorch", name.partition("_")[0], name, "short", "BACKWARD" in name, time] for name, time in times.items()
    ]
    path.write_text(as_csv([HEADER, *rows]))
    return path


def test_a_change_of_harness_between_a_csv_of_6_columns_and_one_of_8_is_pointed_out(tmp_path):
    before, after = [HEADER], [[*HEADER, "Peak Memory (KB)", "Memory Bandwidth (GB/s)"]]
    for rows, backward in itertools.product(range(10, 16), [False, True]):
        name = NAME.replace("bags10", f"bags{rows}") + "_BACKWARD" * backward
        before.append(["PyTorch", "embeddingbag", name.replace("False", "FALSE"), "short", str(backward).upper(), 30.5])
        after.append(["PyTorch", "embeddingbag", name, "short", backward, 2100.5 if backward else 11.5, 0.0, ""])
    for name, rows in (("before", before), ("after", after)):
        (tmp_path / f"{name}.csv").write_text(as_csv(rows))
    frame = compare_runs(tmp_path / "before.csv", tmp_path / "after.csv")
    assert frame.groupby(["phase", "verdict"]).size().to_dict() == {("backward", "slower"): 6, ("forward", "faster"): 6}
    assert any("moved together" in warning for warning in frame.attrs["warnings"])


def test_a_csv_tells_no_minimum_and_no_rounds(tmp_path):
    frame = load_results(write_csv(tmp_path / "run.csv", {NAME: 12.5}))
    assert frame[["min", "rounds", "spread"]].isna().all(axis=None)


def test_a_slowdown_is_found_across_the_default_dtype_suffix(cli):
    files = sorted((FAILING / "renamed-dtype-suffix").glob("*.csv"))
    assert cli("compare", *files).exit_code == 1
    by_id = verdicts(*files)
    assert by_id.pop("embedding_num_embeddings50_embedding_dim32_input_size8_cpu") == "slower"
    assert list(by_id.values()) == ["same"]


def test_other_dtypes_and_both_spellings_in_one_file_stay_apart(tmp_path):
    suffixes = ["_dtypetorch.float32", "", "_dtypetorch.bfloat16", "_dtype_onetorch.float32"]
    times = {NAME + suffix: number for number, suffix in enumerate(suffixes, 1)}
    times |= {f"{NAME}_dtypetorch.float32_BACKWARD": 5, "add_M1_cpu_dtypetorch.float32": 6}
    names = [*list(times)[:4], f"{NAME}_BACKWARD", "add_M1_cpu_dtypetorch.float32"]
    expected = {name: number * 1e-6 for number, name in enumerate(names, 1)}
    assert medians(write_csv(tmp_path / "run.csv", times)) == pytest.approx(expected)


def test_any_operator_follows_its_new_name_unless_the_old_one_is_still_there(tmp_path):
    base = write_csv(tmp_path / "base.csv", {"add_cpu": 1, "mul_cpu": 2, "div_cpu": 3})
    names = ["add_cpu_dtypetorch.float32", "mul_cpu", "mul_cpu_dtypetorch.float32", "div_cpu_dtypetorch.int32"]
    frame = compare_runs(base, write_csv(tmp_path / "new.csv", dict.fromkeys(names, 1))).set_index("id")
    assert frame["verdict"]["div_cpu"] == "removed"
    assert frame["base_seconds"].dropna().to_dict() == pytest.approx(
        {"add_cpu_dtypetorch.float32": 1e-6, "mul_cpu": 2e-6}
    )


@pytest.mark.parametrize(("before", "after"), list(itertools.product(["", "-dashboard"], repeat=2)))
def test_both_json_forms_of_operator_benchmark_compare(before, after):
    folder = FAILING / "operator-benchmark-json"
    frame = compare_runs(folder / f"base{before}.json", folder / f"new{after}.json").set_index("phase")
    assert frame["verdict"].to_dict() == {"forward": "same", "backward": "slower"}
    assert frame["ratio"]["backward"] == pytest.approx(3)


def plain_record(name, backward, runtime, value, unit):
    run = "Backward" if backward else "Forward"
    return {"test_name": name, "runtime": runtime, "run": run, "latency": value, "latency unit": unit}


def dashboard_record(name, backward, runtime, value, unit, metric="latency"):
    about = {"input_config": "", "use_compile": {"Eager": False, "Compile": True, "JIT": None}[runtime]}
    return {
        "benchmark": {"name": "Nightly", "mode": "training" if backward else "inference", "extra_info": about},
        "model": {"name": name},
        "metric": {"name": metric, "unit": unit, "benchmark_values": [value]},
    }


@given(
    st.dictionaries(
        st.tuples(
            st.sampled_from([NAME, "cat_(1,2)_cpu"]), st.booleans(), st.sampled_from(["Eager", "Compile", "JIT"])
        ),
        st.tuples(st.floats(1e-8, 10), st.sampled_from([("ns", 1e9), ("us", 1e6), ("ms", 1e3), ("s", 1)])),
        min_size=1,
    )
)
def test_json_gives_the_csvs_ids_in_any_unit_and_keeps_runtimes_apart(cases):
    plain, dashboard, expected = [], [], {}
    for (name, backward, runtime), (seconds, (unit, scale)) in cases.items():
        plain.append(plain_record(name, backward, runtime, seconds * scale, unit))
        dashboard.append(dashboard_record(name, backward, runtime, 4096.0, "KB", "peak memory"))
        dashboard.append(dashboard_record(name, backward, runtime, seconds * scale, unit))
        dashboard.append(dashboard_record(name, backward, runtime, None, "GB/s", "memory bandwidth"))
        expected[name + {"Eager": "", "Compile": "_COMPILE", "JIT": "_JIT"}[runtime] + "_BACKWARD" * backward] = seconds
    with tempfile.TemporaryDirectory() as folder:
        for records in (plain, dashboard):
            Path(folder, "run.json").write_text(json.dumps(records))
            outcomes = read_run(Path(folder, "run.json")).outcomes
            assert {name: outcome.median for name, outcome in outcomes.items()} == pytest.approx(expected)


def test_a_case_with_only_other_metrics_is_listed_without_a_time(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps([dashboard_record(NAME, False, "Eager", 9.0, "KB", "peak memory")]))
    assert load_results(tmp_path / "run.json")[["id", "status"]].values.tolist() == [[NAME, "skipped"]]


RECORD = plain_record(NAME, False, "Eager", 1.5, "us")


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ([RECORD | {"latency unit": "cycles"}], "the unit 'cycles'"),
        ([RECORD | {"latency": 0}], "the time 0"),
        ([RECORD | {"run": "Sideways"}], "neither forward nor backward"),
        ([RECORD, RECORD | {"input_config": "dim: 1"}], "different inputs"),
        ([RECORD | {"runtime": "Lazy"}], "the runtime 'Lazy'"),
        ([{key: value for key, value in RECORD.items() if key != "latency"} | {"input_config": ""}], "lacks 'latency'"),
        ([RECORD, 5], "damaged run"),
    ],
)
def test_a_bad_record_is_named_with_the_cause(tmp_path, records, cause):
    (tmp_path / "bad.json").write_text(json.dumps(records))
    with pytest.raises(InputError, match=rf"bad\.json.*{cause}"):
        load_results(tmp_path / "bad.json")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("failing/google-benchmark/base.json", "Google Benchmark's JSON"),
        ("release-8c611b5/compare.json", "a bagbench verdict file"),
        ("release-8c611b5/compare.csv", "a bagbench verdict file"),
        ("release-8c611b5/bisect.json", "the result of `bagbench bisect`"),
        ("release-8c611b5/explain.json", "the result of `bagbench explain`"),
        ("release-8c611b5/export.csv", "bagbench's own CSV export"),
        ("release-8c611b5/export-hud.json", "bagbench's own HUD export"),
        ("release-8c611b5/trace-stats.json", "the result of `bagbench trace stats`"),
    ],
)
def test_a_file_of_another_kind_is_named_and_passed_over_in_a_folder(cli, tmp_path, name, kind):
    result = cli("compare", DATA / name, DATA / name)
    assert (result.exit_code, f"is {kind}, not a stored run" in result.stderr) == (2, True)
    (tmp_path / Path(name).name).write_bytes((DATA / name).read_bytes())
    plain_json(tmp_path / "run.json", {"a": 1.0})
    assert medians(tmp_path) == {"a": 1.0}
