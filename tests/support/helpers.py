import sys
import textwrap
import time
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from bagbench.formats.writer import write_run
from bagbench.model.case import Case
from bagbench.model.environment import Environment
from bagbench.model.run import Run
from bagbench.model.samples import Outcome, Replicate

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"


def planted(folder, body):
    """Variables under which workers run `body` in place of embedding_bag, with `rows` and `real()` at hand."""
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(
        "import sys\n"
        "if any(word.endswith('boot.py') for word in sys.orig_argv):\n"
        "    import ctypes, os, time, torch\n"
        "    print('noise on stdout', end='')\n"
        "    original = torch.nn.functional.embedding_bag\n"
        "    def embedding_bag(ids, table, *args, **options):\n"
        "        rows, real = len(table), lambda: original(ids, table, *args, **options)\n"
        f"{textwrap.indent(textwrap.dedent(body), ' ' * 8)}\n"
        "        return real()\n"
        "    torch.nn.functional.embedding_bag = embedding_bag\n"
    )
    return {"PYTHONPATH": str(folder)}


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def small_bags(rows, extra=""):
    return f'[[sweep]]\nop = "embedding_bag"\nrows = {rows}\nbags = 4\nbag_size = 4\n{extra}\n'


def simulated_run(cases, seed, slowdown=lambda case: 1.0, processes=6, noise=0.01, machine=1.0, pairing=None):
    """A run with the given noise between processes, on a machine whose yardsticks take `machine` times as long."""
    random = np.random.default_rng(seed)

    def replicate(case, process):
        level = machine * np.exp(random.normal(0, 0.1))
        speed = 1.0 if pairing else level**0.7
        samples = 1e-4 * slowdown(case) * speed * np.exp(random.normal(0, noise) + random.normal(0, noise, 4))
        return Replicate(process, samples.tolist(), {"calls": 4e-5 * level, "gathers": 2e-5 * level})

    outcomes = {
        case.id: Outcome(case, "measured", "", "digest", 100, 1000, 10, [replicate(case, n) for n in range(processes)])
        for case in cases
    }
    environment = Environment(torch="2.13.0", cpu="Some CPU", cores=2, numpy="2", python_build="3")
    return Run(outcomes, "simulated", environment, {"allocator": "retain", "pin": True}, method=1, pairing=pairing)


def with_multiples(run, multiple_of):
    """Give a simulated run the limits that put each case at that multiple."""
    run.settings["limit"] = True
    for outcome in run.outcomes.values():
        for replicate in outcome.replicates:
            replicate.limits = [sample / multiple_of(outcome.case) for sample in replicate.samples]
    return run


def change_environment(run, **changes):
    run.environment = replace(run.environment, **changes)
    return run


def bags(*rows):
    return [Case({"op": "embedding_bag", "rows": count}) for count in rows]


def simulated_night(cases, night, slowdown=lambda case: 1.0, **options):
    """The run of one night in 2026, with that night's build."""
    day = datetime(2026, 1, 1, tzinfo=timezone.utc) + timedelta(days=night)
    run = simulated_run(cases, night, slowdown, **options)
    run.started = day.isoformat()
    return change_environment(run, torch=f"2.15.0.dev{day:%Y%m%d}+cpu")


def write_history(folder, cases, nights, slowdown=lambda case, night: 1.0):
    for night in range(nights):
        write_run(simulated_night(cases, night, partial(slowdown, night=night)), folder / f"{night}.json")
    return folder


def planted_build(folder, body):
    """An interpreter whose workers run `body` in place of embedding_bag."""
    variables = planted(folder, body)
    python = folder / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{variables["PYTHONPATH"]}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    return str(python)
