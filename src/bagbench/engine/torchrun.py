"""Under torchrun, rank 0 measures and stores the run, and the other ranks lend it their processes."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from bagbench.engine import host
from bagbench.engine.process import BOOT
from bagbench.errors import InputError
from bagbench.model.ranks import JOINS_TORCHRUN, joins_torchrun
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def refuse_private_ranks(sweep: Sweep) -> None:
    """Each of torchrun's ranks would otherwise start ranks of its own, and all would compete for the same cores."""
    if is_under_torchrun() and not joins_torchrun() and any(case.benchmark.ranks(case) > 1 for case in sweep.cases):
        raise InputError("Only `bagbench run` works under torchrun. Use it, or start this command without torchrun.")


@contextmanager
def joined(sweep: Sweep, allocator: str) -> Iterator[Sweep]:
    """On rank 0, yield the cases that have as many ranks as the world. The other ranks exit when it is done."""
    size = int(os.environ["WORLD_SIZE"])
    if not (cases := tuple(case for case in sweep.cases if case.benchmark.ranks(case) == size)):
        raise InputError(f"torchrun started {size} ranks, and no case has that many. Set ranks = {size} in the sweep.")
    os.environ[JOINS_TORCHRUN] = "1"
    variables = host.worker_variables(Variant(), host.allocator_policy(allocator, [Variant()]), large_blocks=True)
    command = [sys.executable, str(BOOT), str(os.getpid())]
    if int(os.environ["RANK"]):
        sys.exit(subprocess.run([*command, "agent"], env=variables).returncode and 3)
    with ExitStack() as stack:
        if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":  # torchrun then expects rank 0 to host the store.
            stack.enter_context(subprocess.Popen([*command, "store"], env=variables))
        stack.callback(subprocess.run, [*command, "done"], env=variables)
        yield replace(sweep, cases=cases)
