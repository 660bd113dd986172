"""Shows, without a network, whether bagbench's times and verdicts can be trusted on this GPU.

python scripts/acceptance.py [--device cuda|cpu] [--out DIR] [core | breadth | questions | STEP ...]

Its parts take at most 8 minutes each, and it runs them all unless it is given names. It writes DIR/report.md, and
exits 1 if a step failed. A step that fails or runs out of time does not stop the others.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import traceback
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from bagbench import load_results
from bagbench.sweeps.files import load_sweep

ROOT = Path(__file__).resolve().parents[1]
INPUTS = ROOT / "scripts" / "acceptance_inputs"
TRACE = ROOT / "tests" / "data" / "traces" / "trace_t24_bs512.pt.gz"
# The seconds that each step may take, at most 465 in a part. What a step leaves over goes to those after it.
PARTS = {
    "core": {
        "clocks": 35,
        "triton": 55,
        "same": 45,
        "planted": 50,
        "metrics": 35,
        "reference": 55,
        "own_benchmark": 25,
        "default": 95,
        "tests": 70,
    },
    "breadth": {
        "pytest": 25,
        "capture": 30,
        "explain": 45,
        "check": 60,
        "place": 30,
        "axes": 45,
        "published": 25,
        "selfcheck": 55,
        "sweeps": 70,
        "nightly": 80,
    },
    "questions": {
        "hunt": 90,
        "limit": 45,
        "step": 90,
        "advise": 120,
    },
}
LIMITS = {step: seconds for steps in PARTS.values() for step, seconds in steps.items()}
PUBLISHED = {
    "embedding_bag": "162 µs before pytorch#167834 and 106 µs after it, on an H100, in a dtype that is not known",
    "embedding": "136 µs before pytorch#151612 and 36 µs after it",
}
# A planted kernel knows its case by the table's rows.
UNTOUCHED = 100_000
DOUBLED = 100_001
EVERY_FIFTH = 100_002
PLANTED = f"""
import sys
if any(word.endswith("boot.py") for word in sys.orig_argv):
    import itertools, os, torch
    real, calls = torch.nn.functional.embedding_bag, itertools.count()
    is_slowed = "PLANT" in os.environ
    def embedding_bag(ids, table, *rest, **options):
        if (len(table) == {DOUBLED} or (len(table) == {EVERY_FIFTH} and next(calls) % 5 == 0)) and is_slowed:
            real(ids, table, *rest, **options)
        return real(ids, table, *rest, **options)
    torch.nn.functional.embedding_bag = embedding_bag
"""
PLANTED_CORNER = """
import sys
if any(word.endswith("boot.py") for word in sys.orig_argv):
    import os, torch
    real, is_slowed = torch.nn.functional.embedding_bag, "PLANT" in os.environ
    def embedding_bag(ids, table, *rest, **options):
        if table.shape[1] % 8 and ids.dtype == torch.int32 and is_slowed:
            real(ids, table, *rest, **options)
        return real(ids, table, *rest, **options)
    torch.nn.functional.embedding_bag = embedding_bag
"""


class StepFailed(Exception):
    pass


class StepSkipped(Exception):
    pass


def require(holds: object, problem: str) -> None:
    if not holds:
        raise StepFailed(problem)


class Steps:
    """Each public method is a step. It adds its evidence to `lines`, and raises if that is not as it should be."""

    def __init__(self, device: str, folder: Path) -> None:
        self.device = device
        self.on_cpu = device == "cpu"
        self.folder = folder
        self.deadline = 0.0
        self.lines: list[str] = []

    def _python(self, *words: object, expected: Collection[int] = (0,), quote: bool = True) -> None:
        command = [sys.executable, *map(str, words)]
        variables = {**os.environ, "TRITON_INTERPRET": str(int(self.on_cpu))}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, cwd=ROOT, env=variables, start_new_session=True, **streams) as process:
            try:
                output = process.communicate(timeout=max(self.deadline - time.monotonic(), 1))[0]
                problem = "" if process.returncode in expected else f"exit {process.returncode}"
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                output = process.communicate()[0]
                problem = "out of time"
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if quote or problem:
            self.lines += output.rstrip().splitlines()[-80:]
        require(not problem, problem)

    def _bagbench(self, *words: object, expected: Collection[int] = (0,), quote: bool = True) -> None:
        self._python("-m", "bagbench", *words, expected=expected, quote=quote)

    def _new_file(self, name: str) -> Path:
        path = self.folder / name
        path.unlink(missing_ok=True)
        return path

    def _describe(self, run: Path) -> pd.DataFrame:
        frame = load_results(run)
        self.lines.append(f"{run.stem}: torch {frame['torch'][0]} on {frame['gpu'][0] or frame['cpu'][0]}")
        self.lines.append(", ".join(f"{count} {status}" for status, count in Counter(frame["status"]).items()))
        self.lines += [f"{row.id}: {row.reason}" for row in frame[frame["status"] != "measured"].itertuples()]
        if "judged_on" in frame:
            self.lines.append(f"{(frame['judged_on'] == 'wall').sum()} need wall time")
        return frame

    def _run(self, name: str, *words: object, expected: Collection[int] = (0,)) -> pd.DataFrame:
        path = self._new_file(f"{name}.json")
        self._bagbench("run", *words, "--device", self.device, "--out", path, expected=expected, quote=False)
        return self._describe(path)

    def _judge(self, name: str, *words: object, expected: Collection[int]) -> list[dict]:
        verdicts = self._new_file(f"{name}-verdicts.json")
        self._bagbench(*words, "--json", verdicts, expected=expected)
        return json.loads(verdicts.read_text())["cases"]

    def _bags(self, *rows: int) -> list[str]:
        sizes = [f"rows={','.join(map(str, rows))}", "dim=128", f"bags={256 if self.on_cpu else 8192}"]
        return ["embedding_bag", *sizes, f"device={self.device}"]

    def _ab_of_three(self, name: str, *words: object, expected: int) -> dict[int, str]:
        sides = "--base", sys.executable, "--new", sys.executable
        cases = self._bags(UNTOUCHED, DOUBLED, EVERY_FIFTH)
        options = "--out-dir", self.folder / name, "--budget", "8s", "--all"
        verdicts = self._judge(name, "ab", *cases, *sides, *options, *words, expected=[expected])
        return {verdict["case"]["rows"]: verdict["verdict"] for verdict in verdicts}

    def clocks(self) -> None:
        self._python("scripts/clock_comparison.py", self.device)

    def triton(self) -> None:
        if not importlib.util.find_spec("triton"):
            require(self.on_cpu, "Triton is not installed")
            raise StepSkipped("triton_bag.py needs Triton's interpreter, and Triton is not installed")
        kernels = INPUTS / "triton_bag.py"
        sizes = ["rows=1000", "bags=4", "bag_size=4", "batches=2"] if self.on_cpu else ["rows=100000", "bags=8192"]
        implementations = f"impl=eager,{kernels}:bag,{kernels}:wrong_bag"
        case = "embedding_bag", *sizes, "include_last_offset=true", f"device={self.device}", implementations
        frame = self._run("triton", *case, "--processes", 1, expected=[1])
        self.lines += [
            f"{1e6 * row.median:.1f} µs for {row.impl}" for row in frame.dropna(subset="median").itertuples()
        ]
        require(list(frame["status"]) == ["measured", "measured", "failed"], "only the wrong kernel should fail")
        require("wrong result" in frame["reason"][2], "the wrong kernel did not fail its check")

    def check(self) -> None:
        kernels = INPUTS / "judged_kernels.py"
        findings = self.folder / "check.json"
        held = f"device={self.device}", "mode=sum", "dtype=float32", "threads=1"
        words = "embedding_bag", f"impl={kernels}:drops_the_tail", *held, "--budget=20s", f"--json={findings}"
        self._python("-m", "bagbench", "check", *words, expected=[1])
        conditions = [finding["condition"] for finding in json.loads(findings.read_text())["findings"]]
        require("dim is not a multiple of 8" in conditions, "check did not name the planted condition")

        implementations = f"impl=eager,{kernels}:on_another_stream,{kernels}:replays"
        case = "embedding_bag", "bags=8192", f"device={self.device}", implementations
        frame = self._run("audit", *case, "--processes", 1, expected=[1])
        require(list(frame["status"]) == ["measured", "measured", "failed"], "only the replaying kernel should fail")
        ratio = frame["median"][1] / frame["median"][0]
        self.lines.append(f"The kernel on another stream takes {ratio:.2f} times as long as torch's own.")
        require(ratio > 0.8, "work on another stream escaped the clock")

    def hunt(self) -> None:
        site = self.folder / "corner"
        site.mkdir(exist_ok=True)
        (site / "sitecustomize.py").write_text(PLANTED_CORNER)
        path = self._new_file("hunt.json")
        held = f"device={self.device}", "phase=forward", "threads=1"
        wrapped = [f"--{side}-env=PYTHONPATH={site}" for side in ("base", "new")]
        options = "--new-env=PLANT=1", "--budget=50s", f"--json={path}"
        self._bagbench("hunt", "embedding_bag", *held, *wrapped, *options, expected=[1])
        findings = json.loads(path.read_text())["findings"]
        slower = [set(finding["axes"]) for finding in findings if finding["kind"] == "slower"]
        require(slower, "the planted corner was not found")
        require(all(axes >= {"dim", "index_dtype"} for axes in slower), "a finding lacks the planted axes")

    def limit(self) -> None:
        """The table outgrows every cache. A GPU's bound must come from its bandwidth, with and without a flush."""
        flushes = [] if self.on_cpu else ["flush_l2=false,true"]
        words = *self._bags(500_000), "phase=forward,backward", *flushes
        frame = self._run("limit", *words, "--limit", "--processes", 3 if self.on_cpu else 1)
        self.lines += list(frame.get("why_no_limit", pd.Series()).dropna().unique())
        require("limit" in frame and frame["limit"].notna().all(), "a case has no limit")
        self.lines += [
            f"{row.limit_multiple:.2f} times {1e6 * row.limit:.1f} µs: {row.id}" for row in frame.itertuples()
        ]
        require(frame["limit_multiple"].min() >= 0.9, "a case beat its limit by more than 10%")
        forward = frame["limit_multiple"][frame["phase"] == "forward"]
        most = 2 if self.on_cpu else 4  # The GPU's figure is an estimate, since its bound counts a repeated row once.
        require(forward.max() <= most, f"torch's sum takes over {most} times its limit, which is therefore too low")

    def same(self) -> None:
        require("faster" not in self._ab_of_three("same", expected=0).values(), "a build was faster than itself")

    def planted(self) -> None:
        site = self.folder / "site"
        site.mkdir(exist_ok=True)
        (site / "sitecustomize.py").write_text(PLANTED)
        self.lines.append(f"Planted: rows:{DOUBLED} does its work twice, and rows:{EVERY_FIFTH} in every fifth call.")
        wrapped = [f"--{side}-env=PYTHONPATH={site}" for side in ("base", "new")]  # The wrapper has its own cost.
        verdicts = self._ab_of_three("planted", *wrapped, "--new-env=PLANT=1", expected=1)
        slower = [rows for rows, verdict in verdicts.items() if verdict == "slower"]
        require(slower == [DOUBLED, EVERY_FIFTH], "the slower cases are not the planted ones")

    def metrics(self) -> None:
        kernel = f"--new-set=impl={INPUTS / 'own_code.py'}:wasteful_bag"
        options = "--metric-threshold=peak_memory=5%", "--threshold=50%", "--out-dir", self.folder / "metrics"
        (verdict,) = self._judge("metrics", "ab", *self._bags(UNTOUCHED), kernel, *options, expected=[1])
        memory = verdict["metrics"]["peak_memory"]
        require(memory["new"] - memory["base"] == UNTOUCHED * 128 * 4, "the peak did not rise by one table")
        require(self.on_cpu or verdict["metrics"]["wall"]["ratio"], "the wall time has no verdict")

    def reference(self) -> None:
        nights = "first-night", "second-night"
        for night in nights:
            self._run(night, *self._bags(UNTOUCHED), "mode=sum,mean", "--reference", sys.executable, "--processes", 2)
        runs = [self.folder / f"{night}.json" for night in nights]
        verdicts = self._judge("reference", "compare", *runs, "--all", expected=[0])
        require(all(verdict["by_reference"] for verdict in verdicts), "the nights were not judged by their reference")

    def own_benchmark(self) -> None:
        words = f"{INPUTS / 'own_code.py'}:gather", "side_stream=false,true", f"device={self.device}"
        frame = self._run("own_benchmark", *words, "--processes", 1)
        plain, on_side_stream = frame["median"]
        self.lines.append(f"{1e6 * plain:.1f} µs, and {1e6 * on_side_stream:.1f} µs on a side stream")
        require(on_side_stream > plain / 2, "work on a side stream went untimed")

    def default(self) -> None:
        frame = self._run("default", "--sweep", "default", "--processes", 2)
        require((frame["peak_memory"].dropna() > 0).all(), "a case has no peak memory")
        entries = json.loads((self.folder / "default.json").read_text())["benchmarks"]
        require(any(entry["extra_info"].get("family") for entry in entries), "no cases were measured as a family")

    def tests(self) -> None:
        chosen = (
            ["tests/engine/test_cuda_without_gpu.py"] if self.on_cpu else ["tests/engine/test_cuda.py", "-m", "cuda"]
        )
        self._python("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *chosen)
        require("skipped" not in self.lines[-1], "tests were skipped")

    def pytest(self) -> None:
        path = self._new_file("pytest.json")
        options = "--benchmark-only", "--sweep=smoke", f"--device={self.device}", "--processes=1", f"--out={path}"
        self._python("-m", "pytest", "benchmarks", "-q", "-p", "no:cacheprovider", *options, quote=False)
        require(set(self._describe(path)["status"]) == {"measured"}, "a case has no time")

    def capture(self) -> None:
        sweep = self._new_file("captured.toml")
        self._bagbench("capture", "--out", sweep, "--steps", 4, INPUTS / "train.py", self.device)
        frame = self._run("captured", "--sweep", sweep, "--processes", 1)
        require("step" in set(frame["phase"][frame["status"] == "measured"]), "the model's step was not measured")

    def _captured_model(self, name: str, *words: str) -> Path:
        """The table is so large that its update is most of the step."""
        sweep = self._new_file(f"{name}.toml")
        rows = 150_000 if self.on_cpu else 4_000_000
        self._bagbench("capture", "--out", sweep, INPUTS / "train.py", self.device, rows, *words)
        return sweep

    def step(self) -> None:
        sweep = self._captured_model("model")
        options = "--where=phase=step", "--base-set=fused=true", "--new-set=fused=false", "--budget=5s"
        self._judge("step", "ab", "--sweep", sweep, *options, "--out-dir", self.folder / "step", expected=[1])
        document = json.loads((self.folder / "step-verdicts.json").read_text())
        require(document["step"]["low_seconds"] > 0, "an optimizer that is not fused costs the step nothing")
        runs = document["base"]["path"], document["new"]["path"]
        (verdict,) = self._judge("step-lenient", "compare", *runs, "--step-threshold=500%", expected=[0])
        require(verdict["verdict"] == "slower", "the case lost its own verdict")

    def advise(self) -> None:
        sweep = self._captured_model("model")
        advice = self._new_file("advice.json")
        self._bagbench("advise", "--sweep", sweep, "--json", advice)
        changes = json.loads(advice.read_text())["changes"]
        require(any(change["set"].get("sparse") for change in changes), "no sparse gradient was advised")
        stated = next((change["saved_seconds"] for change in changes if change["set"] == {"fused": True}), None)
        require(stated, "no fused optimizer was advised")
        fused = self._captured_model("model-fused", "fused")
        real = load_sweep(str(sweep)).step.seconds - load_sweep(str(fused)).step.seconds
        self.lines.append(f"A fused optimizer should save {1e3 * stated:.2f} ms, and saves {1e3 * real:.2f} ms.")
        require(stated / 2 < real < 2 * stated, "the script's own saving is not within a factor of two")

    def explain(self) -> None:
        folder = self.folder / "explain"
        shutil.rmtree(folder, ignore_errors=True)
        words = *self._bags(UNTOUCHED), "--base-set=mode=sum", "--new-set=mode=max"
        self._bagbench("explain", *words, "--budget=3s", "--out-dir", folder, expected=[0, 1])
        scripts = sorted(folder.rglob("*.py"))
        require(scripts, "no reproducer was written")
        self._python(scripts[0])

    def place(self) -> None:
        placements = "--placement=round_robin,lookup_greedy"
        self._bagbench("place", TRACE, "--devices=2", placements, "--device", self.device, "--processes=2")

    def axes(self) -> None:
        self._python("scripts/check_rules.py")
        self._bagbench("check", "embedding_bag", f"device={self.device}", "--budget=25s")

    def published(self) -> None:
        for row in self._run("published", "--sweep", INPUTS / "published.toml", "--processes", 1).itertuples():
            self.lines += [f"{1e6 * row.median:.1f} µs for {row.id}", f"  published: {PUBLISHED[row.op]}"]

    def selfcheck(self) -> None:
        self._bagbench("selfcheck", "--device", self.device, "--budget", "25s")

    def sweeps(self) -> None:
        """The larger cases would take a CPU minutes, so it gets a few small ones of each sweep."""
        on_cpu = {
            "llm": "rows=30522",
            "param": "bags=2048 phase=forward",
            "mlperf": "phase=forward impl=eager",
            "fbgemm": "impl=eager inference=true",
        }
        for sweep, where in on_cpu.items():
            self._run(sweep, "--sweep", sweep, "--processes", 1, *(["--where", where] if self.on_cpu else []))

    def nightly(self) -> None:
        sweep = ROOT / "configs" / "nightly.toml"
        sample = []
        if self.on_cpu:  # The sweep names only CUDA, and its largest cases would take a CPU minutes.
            text = sweep.read_text().replace('"cuda"', '"cpu"')
            sweep = self.folder / "nightly.toml"
            sweep.write_text(text)
            sample = ["--shard", "1/6", "--where", "rows=3,50000,100000"]
        self._run("nightly", "--sweep", sweep, *sample, "--processes", 1)


def run_step(steps: Steps, name: str) -> str:
    steps.deadline += LIMITS[name]
    steps.lines = []
    try:
        getattr(steps, name)()
    except StepSkipped as reason:
        return f"skipped: {reason}"
    except StepFailed as error:
        return f"FAILED: {error}"
    except Exception as error:
        steps.lines.append(traceback.format_exc())
        return f"FAILED: {type(error).__name__}"
    return "passed"


def main() -> int:
    known = ", ".join([*PARTS, *LIMITS])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "acceptance")
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"Only these of: {known}.")
    given = parser.parse_args()
    if unknown := set(given.steps) - {*PARTS, *LIMITS}:
        parser.error(f"there is no step {min(unknown)}. Choose from: {known}.")
    given.out.mkdir(parents=True, exist_ok=True)
    report = given.out / "report.md"
    steps = Steps(given.device, given.out.resolve())
    rows = []
    sections = []
    failed = 0
    for part in given.steps or PARTS:
        steps.deadline = time.monotonic()
        for name in PARTS.get(part, [part]):
            start = time.monotonic()
            result = run_step(steps, name)
            failed += result.startswith("FAILED")
            rows.append(f"| {name} | {result} | {time.monotonic() - start:.0f} s |")
            sections += ["", f"## {name}", "", "```", *steps.lines, "```"]
            # The report is written after every step, so that a machine that is taken away still leaves one.
            title = f"# Acceptance on {given.device}: {failed} of {len(rows)} steps failed"
            head = [title, "", "| Step | Result | Time |", "|---|---|---|"]
            report.write_text("\n".join([*head, *rows, *sections, ""]), encoding="utf-8")
            print(rows[-1], flush=True)
    print(f"The report is in {report}")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
