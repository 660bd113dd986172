"""The nightly workflow's own steps, on the CPU, with a folder in place of GitHub."""

import os
import re
import shutil
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from support import forking
from support.helpers import ROOT, planted_build, small_bags

WORKFLOW = yaml.safe_load((ROOT / ".github/workflows/nightly.yml").read_text())
STEPS = {step["id"]: step["run"] for job in WORKFLOW["jobs"].values() for step in job["steps"] if "id" in step}


@pytest.fixture
def checkout(tmp_path):
    """Makes a new clone of one repository, and returns what runs a step in it."""
    origin = tmp_path / "origin"
    origin.mkdir()
    shutil.copy(ROOT / "accepted.toml", origin)
    (origin / "sweep.toml").write_text(small_bags([10, 11]))
    for words in ("init -q", "add .", "-c user.name=test -c user.email=test@localhost commit -qm start"):
        subprocess.run(["git", *words.split()], cwd=origin, check=True)
    variables = {
        **os.environ,
        **WORKFLOW["env"],
        "PROCESSES": "2",
        "SWEEP": "sweep.toml",
        "DEVICE": "cpu",
        "THRESHOLD": "200%",
        "SHARDS": "2",
        "STABLE": sys.executable,
        "NIGHTLY": planted_build(tmp_path / "nightly", "if rows == 11: time.sleep(0.001)"),
        "PATH": forking.write_command(tmp_path / "bin"),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
        "GITHUB_RUN_ID": "1",
        "GITHUB_RUN_ATTEMPT": "1",
    }

    def clone(name):
        subprocess.run(["git", "clone", "-q", "--depth=1", origin.as_uri(), tmp_path / name], check=True)

        def step(step_id, expected=0, **more):
            command = ["bash", "-eo", "pipefail", "-c", STEPS[step_id]]
            done = subprocess.run(command, cwd=tmp_path / name, env=variables | more, capture_output=True, text=True)
            assert done.returncode == expected, done.stdout + done.stderr
            return done.stdout

        return step

    return clone


@pytest.mark.skipif(os.name != "posix", reason="the steps are bash")
def test_a_night_from_shards_to_report(checkout, tmp_path):
    """The steps must hand their files on. The threshold of 200% keeps noise from deciding which case is slower."""
    step = checkout("first")
    for shard in "12":
        step("measure", SHARD=shard)
    step("merge", PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")  # The installed command.
    for step_id in ("fetch", "gate", "summary", "keep"):
        step(step_id, expected=int(step_id == "gate"))

    summary, report = (tmp_path / "summary.md").read_text(), tmp_path / "first" / "report"
    assert summary.startswith("## Regression: 1 slower")
    assert "measured again side by side" in summary
    assert "Start with embedding_bag-forward-rows:11-" in summary.splitlines()[0]
    assert "Time per call by version" in summary
    (failed,) = ElementTree.parse(report / "junit.xml").findall(".//testcase[failure]")
    assert "rows:11-" in failed.get("name")
    assert "<title>bagbench: Regression: 1 slower" in (report / "index.html").read_text(encoding="utf-8")

    step = checkout("second")
    step("fetch")
    (kept,) = (tmp_path / "second" / "history").glob("*.json")
    assert kept.read_bytes() == (report / "nightly.json").read_bytes()
    shutil.copy(kept, kept.with_name("another.json"))
    step("keep")
    checkout("third")("previous", GITHUB_OUTPUT=str(tmp_path / "output"))
    assert (tmp_path / "output").read_text() == f"previous={sys.executable}\n"


def with_program(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


@pytest.mark.skipif(os.name != "posix", reason="the steps are bash")
@pytest.mark.parametrize(
    ("run_status", "partial", "step_status"),
    [(1, "false", 0), (1, "true", 1), (1, None, 2), (3, "false", 0), (3, "true", 1), (3, None, 2), (2, "false", 1)],
)
def test_statuses_1_and_3_pass_only_with_a_whole_run(checkout, tmp_path, run_status, partial, step_status):
    script = f"exit {run_status}"
    if partial:
        script = f"""mkdir shards; echo '"partial":{partial}' > shards/1.json; {script}"""
    checkout("clone")("measure", expected=step_status, SHARD="1", PATH=with_program(tmp_path, "bagbench", script))


@pytest.mark.skipif(os.name != "posix", reason="the steps are bash")
@pytest.mark.parametrize(("previous", "references"), [("", ["2.14"]), ("2.14", ["2.14"]), ("2.13", ["2.13", "2.14"])])
def test_only_the_night_of_an_upgrade_has_two_references(checkout, tmp_path, previous, references):
    path = with_program(tmp_path, "bagbench", """echo "$@"; mkdir shards; echo '"partial":false' > shards/1.json""")
    words = checkout("clone")("measure", SHARD="1", STABLE="2.14", PREVIOUS=previous, PATH=path)
    assert re.findall(r"--reference (\S+)", words) == references


@pytest.mark.skipif(os.name != "posix", reason="the steps are bash")
@pytest.mark.parametrize(("status", "titles"), [(0, []), (1, ["Regression"]), (3, ["No answer"])])
def test_the_job_tells_a_regression_from_no_answer(checkout, tmp_path, status, titles):
    said = checkout("clone")("gate", expected=status, PATH=with_program(tmp_path, "bagbench", f"exit {status}"))
    assert re.findall(r"^::error title=(.*?)::", said) == titles


@pytest.mark.skipif(os.name != "posix", reason="the steps are bash")
def test_each_night_and_shard_hunts_with_its_seed_and_fails_only_if_asked(checkout, tmp_path):
    path = with_program(tmp_path, "bagbench", 'echo "$@"; mkdir hunt; echo "## Regression" > hunt/draft.md; exit 1')
    step = checkout("clone")
    said = [step("hunt", GITHUB_RUN_NUMBER=night, SHARD=shard, PATH=path) for night in "12" for shard in "12"]
    assert len({re.search(r"--seed (\d+)", words)[1] for words in said}) == 4
    assert (tmp_path / "summary.md").read_text() == 4 * "## Regression\n"
    step("hunt", expected=1, GITHUB_RUN_NUMBER="3", SHARD="1", HUNT_FAILS_THE_JOB="true", PATH=path)


@pytest.mark.skipif(sys.platform != "linux", reason="the step uses GNU date")
@pytest.mark.parametrize(("age", "status"), [(1, 0), (30, 1)])
def test_a_stale_nightly_is_refused(checkout, tmp_path, age, status):
    with_program(tmp_path, "jq", "cat")
    path = with_program(tmp_path, "pip", f"echo 2.15.0.dev{date.today() - timedelta(age):%Y%m%d}+cu130")
    checkout("clone")("newest", expected=status, PATH=path, GITHUB_OUTPUT=str(tmp_path / "output"))
    assert (tmp_path / "output").exists() == (status == 0)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflows_pass_actionlint():
    done = subprocess.run(["actionlint", *ROOT.glob(".github/workflows/*")], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.skipif(os.name != "posix", reason="the steps are bash")
@pytest.mark.parametrize(
    ("runner", "visibility", "warns"),
    [("self-hosted", "public", True), ("self-hosted", "private", False), ("github-hosted", "public", False)],
)
def test_a_self_hosted_runner_of_a_public_repository_gets_a_warning(checkout, runner, visibility, warns):
    output = checkout("clone")("exposure", RUNNER_ENVIRONMENT=runner, VISIBILITY=visibility)
    assert ("::warning" in output) == warns


def test_no_pull_request_starts_a_job_on_the_users_runners():
    for path in ROOT.glob(".github/workflows/*"):
        workflow = yaml.safe_load(path.read_text())
        triggers = workflow[True]  # YAML reads the key `on` as a boolean.
        if any(job["runs-on"] != "ubuntu-latest" for job in workflow["jobs"].values()):
            assert set(triggers) <= {"schedule", "workflow_dispatch"}, path.name
