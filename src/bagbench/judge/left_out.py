"""Says which runs a history's verdicts do not rest on, and why."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from bagbench.judge.conditions import Effect, differences
from bagbench.judge.series import Series, made_at
from bagbench.judge.snapshots import Snapshot
from bagbench.judge.versions import Order, compare_builds
from bagbench.units import plural

_NAMES_SHOWN = 5  # More would make the warning hard to read.


def first_few(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {more:,} more" * (more > 0)


def _shown(value: object) -> str:
    return "unknown" if value is None else str(value)


def _why(shot: Snapshot, judged: Series) -> str:
    last = judged.snapshots[-1]
    # The last run may not have asked for the GPUs that set its series apart.
    for member in reversed(judged.snapshots):
        if found := list(differences(shot.run, member.run, Effect.SPLITS_HISTORY)):
            shown = (f"{own.name}: {_shown(ours)}, not {_shown(theirs)}" for own, ours, theirs in found)
            return f"under other conditions ({'; '.join(shown)})"
    order = compare_builds(shot.version, last.version)
    if order == Order.LATER:
        return f"of later builds than {last.build}"
    if order == Order.SAME and made_at(shot) >= made_at(last):
        return "of the same build, but measured later"
    return "that the dates or machines place outside its past"


def runs_left_out(snapshots: Iterable[Snapshot], judged: Sequence[Series]) -> Iterator[str]:
    """`judged` are the series that end in the judged run, of which a merged run may have several."""
    used = {shot.run.key for series in judged for shot in series.snapshots}
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for shot in sorted(snapshots, key=made_at, reverse=True):
        if shot.run.key not in used:
            names[_why(shot, judged[0])][str(shot.run.path or shot.label)] = None
    for reason, found in names.items():
        yield f"The verdicts do not use {plural(len(found), 'run')} {reason}: {first_few(list(found))}"
    for series in judged:
        if changed := series.with_other_inputs:
            cases = plural(len(changed), "case")
            yield f"Earlier runs are not used for {cases} whose inputs have changed: {first_few(changed)}"
