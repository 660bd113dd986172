"""Count the instructions of each case on both sides."""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from bagbench.engine.groups import Group
from bagbench.engine.instructions import CountingWorker, Counts
from bagbench.engine.process import CaseError
from bagbench.scratch import scratch_folder

_COUNTED_SECONDS = 0.005  # callgrind runs about 50 times as slowly, and counts need few calls to settle.
_MOST_CALLS = 100


def _count_together(groups: Sequence[Group], allocator: str) -> Iterator[tuple[str, tuple[Counts, Counts] | str]]:
    with ExitStack() as stack:
        print("Starting torch under valgrind, which takes a minute or more.", file=sys.stderr)
        folders = (stack.enter_context(scratch_folder(Path(tempfile.gettempdir()))) for _ in range(2))
        workers = [
            stack.enter_context(closing(CountingWorker(subject.pool.variant, allocator, folder)))
            for subject, folder in zip(groups[0].subjects, folders, strict=True)
        ]
        for number, group in enumerate(groups, 1):
            calls = min(max(round(_COUNTED_SECONDS / max(own.call_seconds for own in group.subjects)), 1), _MOST_CALLS)
            try:
                for worker in workers:
                    worker.await_ready()
                print(f"Counting instructions, case {number} of {len(groups)}.", file=sys.stderr)
                base, new = (own.count(side.case, calls) for own, side in zip(workers, group.subjects, strict=True))
                yield group.id, (base, new)
            except CaseError as error:
                yield group.id, " ".join(error.reason.split())


def count_instructions(groups: Sequence[Group], allocator: str) -> dict[str, tuple[Counts, Counts] | str]:
    """Return each case's counts, or why there are none. Only cases with other code of the user's need new workers."""
    found: dict[str, tuple[Counts, Counts] | str] = {}
    by_files = defaultdict(list)
    for group in groups:
        if any(subject.case.on_cuda for subject in group.subjects):
            found[group.id] = "valgrind counts only cases on the CPU"
        else:
            by_files[tuple(subject.case.origins for subject in group.subjects)].append(group)
    for alike in by_files.values():
        found |= _count_together(alike, allocator)
    return found
