"""Says which runs a history's verdicts do not rest on, and why."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from bagbench.judge.conditions import Effect, differences
from bagbench.judge.series import Series, made_at
from bagbench.judge.snapshots import Snapshot
from bagbench.judge.versions import Order, compare_builds
from bagbench.units import plural

_NAMES_SHOWN = 5  # A choice. More would make the warning hard to read.


def first_few(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    shown = ", ".join(names[:_NAMES_SHOWN])
    return f"{shown} and {more:,} more" if more > 0 else shown


def _shown(value: object) -> str:
    return "unknown" if value is None else str(value)


def _why(snapshot: Snapshot, judged: Series) -> str:
    last = judged.snapshots[-1]
    # The last run may not have asked for the GPUs that set its series apart.
    for member in reversed(judged.snapshots):
        if unlike := list(differences(snapshot.run, member.run, Effect.SPLITS_HISTORY)):
            shown = [f"{condition.name}: {_shown(value)}, not {_shown(wanted)}" for condition, value, wanted in unlike]
            return f"under other conditions ({'; '.join(shown)})"
    order = compare_builds(snapshot.version, last.version)
    if order is Order.LATER:
        return f"of later builds than {last.build}"
    if order is Order.SAME and made_at(snapshot) >= made_at(last):
        return "of the same build, but measured later"
    return "that the dates or machines place outside its past"


def runs_left_out(snapshots: Iterable[Snapshot], judged: Sequence[Series]) -> Iterator[str]:
    """`judged` are the series that end in the judged run, of which a merged run may have several."""
    used = {snapshot.run.key for series in judged for snapshot in series.snapshots}
    names_by_reason = defaultdict(list)
    for snapshot in sorted(snapshots, key=made_at, reverse=True):
        if snapshot.run.key not in used:
            names_by_reason[_why(snapshot, judged[0])].append(str(snapshot.run.path or snapshot.label))
    for reason, names in names_by_reason.items():
        runs = list(dict.fromkeys(names))  # A merged run may have several snapshots.
        yield f"The verdicts do not use {plural(len(runs), 'run')} {reason}: {first_few(runs)}"
    for series in judged:
        if changed := series.with_other_inputs:
            cases = plural(len(changed), "case")
            yield f"Earlier runs are not used for {cases} whose inputs have changed: {first_few(changed)}"
