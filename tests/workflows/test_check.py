"""`bagbench check` with real workers. Holding most axes keeps its space small enough to be searched to the end."""

import json
import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest
from support.helpers import DATA, planted
from support.own_code import EXAMPLES, holding_all_but, kernel

import bagbench
from bagbench.sweeps.files import load_sweep

CALL = "real(ids, table, *rest, **options)"


@pytest.fixture
def check(cli):
    shutil.copy(DATA / "failing" / "kernels" / "kernels.py", ".")

    def run(*words, free=()):
        result = cli("check", "embedding_bag", *words, *holding_all_but(*free), "--budget=5m", "--json=findings.json")
        findings = json.loads(Path("findings.json").read_text())["findings"]
        return result, {finding["condition"]: finding for finding in findings}

    return run


@pytest.mark.parametrize(
    ("name", "free", "conditions"),
    [
        ("fixed_length_only", ["lengths"], {"lengths is uniform or heavy_tailed"}),
        ("no_empty_bags", ["empty_bags"], {"empty_bags is 0.25 or 0.9"}),
        ("ignores_options", ["mode", "padding_idx"], {"mode is mean or max", "padding_idx is 0, 3 or -1"}),
    ],
)
def test_a_fault_is_found_and_its_condition_named(check, name, free, conditions):
    result, findings = check(f"impl=kernels.py:{name}", free=free)
    assert (result.exit_code, set(findings)) == (1, conditions)


def test_a_finding_has_a_command_and_a_sweep_that_show_it_again(check, cli):
    words = [word for word in holding_all_but() if not word.startswith("dim=")]
    result = cli("check", "embedding_bag", "impl=kernels.py:dim_multiple_of_8", *words, "dim=16,9", "--out=a/s.toml")
    assert (result.exit_code, "fails where dim is 9" in result.stdout) == (1, True)
    (case,) = load_sweep("a/s.toml").cases
    assert (case["dim"], Path(case.code["impl"].path).resolve()) == (9, Path("kernels.py").resolve())
    (command,) = re.findall(r"^bagbench (time .*)$", result.stdout, re.MULTILINE)
    again = cli(*shlex.split(command))
    assert (again.exit_code, "bagbench check embedding_bag impl=kernels.py:" in again.stderr) == (1, True)


def test_a_crash_and_a_hang_cost_only_their_cases(check, monkeypatch):
    monkeypatch.setattr("bagbench.engine.trials._LEAST_PATIENCE", 2.0)
    Path("mine.py").write_text(
        kernel(f"""
            import ctypes
            if options["mode"] == "max":
                ctypes.string_at(0)
            while ids.dtype == torch.int32:
                pass
            return {CALL}
        """)
    )
    result, findings = check("impl=mine.py:mine", free=["mode", "index_dtype"])
    assert "crashed" in findings["mode is max"]["reason"]
    assert "hung" in findings["index_dtype is int32"]["reason"]
    assert (result.exit_code, len(findings)) == (1, 2)


@pytest.mark.fresh_workers
def test_the_manuals_kernel_passes_and_what_it_declines_is_listed(check):
    Path("mine.py").write_text(EXAMPLES["mine.py"])
    result, findings = check("impl=mine.py:my_bag", free=["mode", "dtype", "phase", "input_2d", "per_sample_weights"])
    assert (result.exit_code, set(findings)) == (0, {"mode is mean or max", "input_2d is true"})
    assert {finding["kind"] for finding in findings.values()} == {"unsupported"}
    assert re.search(r"bfloat16 +\d\.\de-03 \(\d\.\de-03\)", result.stdout)


def test_a_fault_of_the_build_counts_unless_it_is_known_or_the_base_shares_it(check, tmp_path):
    (variable,) = map("=".join, planted(tmp_path / "site", "if options['mode'] == 'mean': return real() * 2").items())
    result, findings = check(f"--new-env={variable}", free=["mode"])
    assert (result.exit_code, list(findings)) == (1, ["mode is mean"])
    result, findings = check(f"--new-env={variable}", f"--base-env={variable}", free=["mode"])
    assert (result.exit_code, list(findings)) == (0, ["mode is mean"])


def test_a_fault_that_the_earlier_kernel_shares_does_not_count(check):
    result, findings = check(
        "impl=kernels.py:no_empty_bags", "--base-set=impl=kernels.py:no_empty_bags", free=["empty_bags"]
    )
    assert (result.exit_code, len(findings)) == (0, 1)
    assert check("impl=kernels.py:no_empty_bags", "--base-set=impl=eager", free=["empty_bags"])[0].exit_code == 1


def test_a_check_that_ran_out_of_time_claims_no_axis_as_explored(cli):
    result = cli("check", "embedding_bag", "--budget=0.1s")
    assert (result.exit_code, "xplored" in result.stdout) == (3, False)
    assert re.search(r"with [1-9]\d+ boundary values of embedding_bag untried", result.stderr)


def test_a_known_fault_of_torchs_blames_no_kernel_that_calls_torch(check, tmp_path):
    site = planted(tmp_path / "site", "if ids.dim() == 2 and options['include_last_offset']: return real()[:-1]")
    Path("mine.py").write_text(kernel(f"return {CALL}"))
    result, findings = check(
        "impl=mine.py:mine", f"--new-env=PYTHONPATH={site['PYTHONPATH']}", free=["input_2d", "include_last_offset"]
    )
    (finding,) = findings.values()
    assert (result.exit_code, finding["axes"]) == (0, ["include_last_offset", "input_2d"])
    assert "last bag" in finding["known_fault"]
    assert "wrong through torch's known faults" in result.stdout and "wrong result from mine" not in result.stdout


def test_a_kernel_that_declines_everything_gets_no_green_exit(check):
    Path("mine.py").write_text(kernel("raise NotImplementedError('not yet')"))
    result, _ = check("impl=mine.py:mine", free=["mode"])
    assert (result.exit_code, "No case of embedding_bag passed" in result.stderr) == (3, True)


def test_a_users_benchmark_is_searched_over_the_space_that_it_declares(cli):
    Path("mine.py").write_text(
        textwrap.dedent("""
            import torch, bagbench
            @bagbench.benchmark(size=bagbench.Space(8, range(1, 41)), how=bagbench.Space("a", ["a", "b"]), other=3)
            def total(case):
                values = torch.arange(1, case["size"] + 1)
                call = lambda: values[:20].sum() if case["how"] == "b" else values.sum()
                return bagbench.Workload(call, reference=values.sum)
        """)
    )
    findings = bagbench.check("mine.py:total", budget=300)
    assert list(findings["condition"]) == ["size is at least 21, and how is b"]
    assert (findings["case"][0]["other"], findings.attrs["tried"] <= 80) == (3, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["impl=kernels.py:ok_kahan"], "Name the operator"),
        (["embedding_bag", "impl=kernels.py:nope"], "has no 'nope'"),
        (["embedding_bag", "dim=0"], "at least 1"),
        (["embedding_bag", "mode=max", "sparse=true"], "no sparse gradient"),
        (["embedding_bag", "impl=kernels.py:ok_kahan", "--out=kernels.py"], "kernels.py"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(check, cli, words, message):
    result = cli("check", *words)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
