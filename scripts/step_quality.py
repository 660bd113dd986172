"""Holds what bagbench says of a model's step against the model itself. Use an otherwise idle machine.

python scripts/step_quality.py [--base BUILD] [upgrade | planted | two_towers | dlrm | distilgpt2 ...]

`upgrade` compares BUILD with this build on the two towers, and `planted` makes their tables' update 30% slower. Each
model's name applies its first advice, and its first that keeps the results. distilgpt2 needs transformers. The real
figure comes from two processes that run the model's loop, with and without the change, and take turns. If it
is off by over 30%, it is taken again under the `steady` allocator, which shows how much of that is page faults.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from bagbench.engine.host import STEADY

MODELS = Path(__file__).with_name("step_models.py")
PARTS = ("upgrade", "planted", "two_towers", "dlrm", "distilgpt2")
STEPS = {"two_towers": 60, "dlrm": 120, "distilgpt2": 9}
COLD_STEPS = 2
TOLERANCE = 0.3
# Both sides update one parameter at a time. The slow one then spins for a share of each table's update.
PLANT = """
import sys
if any(word.endswith(("boot.py", "step_models.py")) for word in sys.orig_argv):
    import importlib, os, time
    adam = importlib.import_module("torch.optim.adam")
    real, share = adam._single_tensor_adam, float(os.environ.get("PLANT", 0))
    def update(*lists, **options):
        for place, parameter in enumerate(lists[0]):
            start = time.perf_counter()
            real(*(items[place : place + 1] for items in lists), **options)
            end = start + (time.perf_counter() - start) * (1 + share)
            while len(parameter) >= 50_000 and time.perf_counter() < end:
                pass
    adam._single_tensor_adam = update
"""


def bagbench(*words: object, lines: int = 0) -> subprocess.CompletedProcess:
    command = [sys.executable, "-m", "bagbench", *map(str, words)]
    done = subprocess.run(command, input="\n" * lines, text=True, capture_output=True)
    if done.returncode == 2:
        sys.exit(done.stderr)
    return done


def captured(model: str, folder: Path) -> Path:
    sweep = folder / f"{model}.toml"
    if not sweep.exists():
        done = bagbench("capture", "--out", sweep, MODELS, model, lines=min(STEPS[model], 20))
        if done.returncode:
            sys.exit(done.stderr)
    return sweep


def real_steps(model: str, sides: list[tuple[list[str], dict[str, str]]]) -> tuple[float, list[float]]:
    """Each side is its arguments and variables. Return the first one's step, and what each other one adds to it."""
    with ExitStack() as stack:
        loops = []
        for arguments, variables in sides:
            command = [sys.executable, MODELS, model, *arguments]
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            loop = stack.enter_context(subprocess.Popen(command, env=os.environ | variables, text=True, **streams))
            stack.callback(loop.kill)
            loops.append(loop)

        def step(loop: subprocess.Popen) -> float:
            """An idle loop is stopped, since its threads would spin on the cores that the next one needs."""
            loop.send_signal(signal.SIGCONT)
            print(file=loop.stdin, flush=True)
            seconds = float(loop.stdout.readline() or sys.exit(f"This failed: {loop.args}"))
            loop.send_signal(signal.SIGSTOP)
            return seconds

        turns = [[step(loop) for loop in loops] for _ in range(COLD_STEPS + STEPS[model])][COLD_STEPS:]
    added = [statistics.median(turn[side] - turn[0] for turn in turns) for side in range(1, len(sides))]
    return statistics.median(turn[0] for turn in turns), added


def compared(folder: Path, *words: object) -> dict:
    verdicts = folder / "verdicts.json"
    done = bagbench("ab", "--sweep", captured("two_towers", folder), *words, "--json", verdicts, "--out-dir", folder)
    print(f"  exit {done.returncode}: {done.stdout.splitlines()[0]}")
    return json.loads(verdicts.read_text())["step"]


def hold_against_model(model: str, sides: list[tuple[list[str], dict[str, str]]], stated: dict[str, float]) -> None:
    """`stated` has the seconds that each side after the first should add, by a title."""
    for allocator, variables in (("untuned", {}), ("steady", STEADY)):
        step, added = real_steps(model, [(arguments, of_side | variables) for arguments, of_side in sides])
        errors = [real / seconds - 1 for seconds, real in zip(stated.values(), added, strict=True)]
        for (title, seconds), real, error in zip(stated.items(), added, errors, strict=True):
            figures = f"stated {1e3 * seconds:+.1f} ms, really {1e3 * real:+.1f} ms ({error:+.0%})"
            print(f"  {title}: {figures} in a step of {1e3 * step:.1f} ms, {allocator}", flush=True)
        if abs(errors[0]) <= TOLERANCE:
            break


def planted(folder: Path) -> None:
    (folder / "sitecustomize.py").write_text(PLANT)
    plain = {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}
    wrapped = [f"--{side}-env=PYTHONPATH={plain['PYTHONPATH']}" for side in ("base", "new")]
    stated = compared(folder, *wrapped, "--new-env=PLANT=0.3")["change_seconds"]
    hold_against_model("two_towers", [([], plain), ([], plain | {"PLANT": "0.3"})], {"the cost": stated})


def advised(model: str, folder: Path) -> None:
    sweep = captured(model, folder)
    path = folder / f"{model}-advice.json"
    start = time.monotonic()
    done = bagbench("advise", "--sweep", sweep, "--json", path)
    print(f"  advise took {time.monotonic() - start:.0f} s, exit {done.returncode}: {done.stdout.splitlines()[0]}")
    first, *others = json.loads(path.read_text())["changes"]
    changes = [first]
    if not first["same_results"]:
        changes += [change for change in others if change["same_results"]][:1]
    stated = {f"{change['name']}, {change['change']}": -change["saved_seconds"] for change in changes}
    hold_against_model(model, [([], {}), *(([json.dumps(change)], {}) for change in changes)], stated)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--base", default="2.4.1", metavar="BUILD", help="A version or an interpreter.")
    parser.add_argument("--out", type=Path, metavar="DIR", help="Keep the files here, and reuse its sweeps.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Only these of: {', '.join(PARTS)}.")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}.")
    with tempfile.TemporaryDirectory() as temporary:
        folder = (given.out or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for part in given.parts or PARTS:
            print(part, flush=True)
            if part == "upgrade":
                compared(folder, "--base", given.base, "--new", sys.executable)
            elif part == "planted":
                planted(folder)
            else:
                advised(part, folder)


if __name__ == "__main__":
    main()
