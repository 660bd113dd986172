"""Count the instructions of each case on both sides."""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from bagbench.engine.groups import Group
from bagbench.engine.instructions import CountingWorker, Counts
from bagbench.engine.process import CaseError
from bagbench.scratch import scratch_folder

# Both limits are choices. callgrind runs about 50 times as slowly, and counts need few calls to settle.
_COUNTED_SECONDS = 0.005
_MOST_CALLS = 100

CountsOrProblem = tuple[Counts, Counts] | str  # The counts of the base and the new side, or why there are none.


def _calls_to_count(group: Group) -> int:
    slowest = max(subject.call_seconds for subject in group.subjects)
    calls = round(_COUNTED_SECONDS / slowest)
    return min(max(calls, 1), _MOST_CALLS)


def _count_together(groups: Sequence[Group], allocator: str) -> dict[str, CountsOrProblem]:
    counts: dict[str, CountsOrProblem] = {}
    with ExitStack() as stack:
        print("Starting torch under valgrind, which takes a minute or more.", file=sys.stderr)
        workers = []
        for subject in groups[0].subjects:
            folder = stack.enter_context(scratch_folder(Path(tempfile.gettempdir())))
            workers.append(stack.enter_context(closing(CountingWorker(subject.pool.variant, allocator, folder))))
        base_worker, new_worker = workers
        for number, group in enumerate(groups, 1):
            base, new = group.subjects
            calls = _calls_to_count(group)
            try:
                for worker in workers:
                    worker.await_ready()
                print(f"Counting instructions, case {number} of {len(groups)}.", file=sys.stderr)
                counts[group.id] = (base_worker.count(base.case, calls), new_worker.count(new.case, calls))
            except CaseError as error:
                counts[group.id] = " ".join(error.reason.split())
    return counts


def count_instructions(groups: Sequence[Group], allocator: str) -> dict[str, CountsOrProblem]:
    """Workers are slow to start under valgrind, so all cases with the same code of the user's share one pair."""
    counts: dict[str, CountsOrProblem] = {}
    by_origins = defaultdict(list)
    for group in groups:
        if any(subject.case.on_cuda for subject in group.subjects):
            counts[group.id] = "valgrind counts only cases on the CPU"
        else:
            by_origins[tuple(subject.case.origins for subject in group.subjects)].append(group)
    for alike in by_origins.values():
        counts |= _count_together(alike, allocator)
    return counts
