"""The nightly gate judges tonight's run against its history and the stable build, and confirms side by side."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bagbench.errors import InputError, explain_failure
from bagbench.judge.acceptance import Acceptance, AcceptedChanges
from bagbench.judge.comparison import Comparison
from bagbench.judge.gate import (
    after_confirmation,
    away_from_its_past,
    can_be_confirmed,
    clears,
    unconfirmed,
    worst_of_each,
)
from bagbench.judge.thresholds import Thresholds
from bagbench.judge.verdict_set import VerdictSet
from bagbench.judge.versions import Build, parse_time
from bagbench.model.case import Case
from bagbench.model.environment import Environment
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.model.settings import Settings
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant
from bagbench.model.verdict import LARGE_SLOWDOWN, Kind, Verdict
from bagbench.render.headline import where_to_start
from bagbench.render.overview import Overview, View
from bagbench.render.verdict_sets import describe_side, ids_to_reproduce, of_comparison, of_history
from bagbench.sweeps.files import load_sweep
from bagbench.units import format_change, plural
from bagbench.workflows.ab import measure_pair
from bagbench.workflows.report import RunArchive, views_up_to


@dataclass(frozen=True)
class Confirmation:
    # It is called only if there are suspects, since it may install torch.
    build_sides: Callable[[], tuple[Variant, Variant]]
    budget: float | None
    folder: Path
    load_sweep: Callable[[], Sweep] | None = None  # Only a sweep that the user names may run their code.


def _build_of(run: Run) -> Build:
    return Build(run.environment.torch or run.id, run.environment.torch_commit, parse_time(run.started))


def _against_history(view: View, tonight: Run, views: list[View]) -> VerdictSet:
    """Judge against one history.

    A case that tonight ran on another kind of machine is not missing: that machine's history judges it.
    """
    verdicts = view.verdicts or of_history(view.history)
    here = view.history.last.outcomes
    pasts = (other.history.series.snapshots[-1 - other.history.window : -1] for other in views if other is not view)
    elsewhere = {case_id for past in pasts for snapshot in past for case_id in snapshot.measured}
    records = (v for v in verdicts.records if v.id in here or v.id not in tonight.outcomes)
    return replace(verdicts, records=[away_from_its_past(v) if v.id in elsewhere else v for v in records])


def _against_stable(stable: Run, tonight: Run, thresholds: Thresholds) -> Comparison:
    """Tonight's own reference took turns with it, so those two are judged as the sides of an `ab` are."""
    if any(stable is reference for reference in tonight.references):
        stable = replace(stable, pairing=tonight.id, path=None, label="the reference")
        tonight = replace(tonight, pairing=tonight.id, references=())
    return Comparison(stable, tonight, thresholds)


def _suspect_sweep(tonight: Run, ids: list[str], named: Sweep | None) -> Sweep:
    """Build a sweep of the suspects. A stored case is whole, unless it needs files or code that only a sweep names."""
    cases = [tonight.outcomes[case_id].case for case_id in ids]
    known = {case.id: case for case in named.cases} if named else {}
    if any(case.benchmark.input_files.needs_data(case) and case.id not in known for case in cases):
        # Without an inspector this runs nothing, and no case with code is taken from it.
        known = {case.id: case for case in load_sweep(tonight.source or tonight.sweep).cases if not case.code} | known

    def whole(case: Case) -> Case:
        if not (case.code_names or case.benchmark.input_files.needs_data(case)):
            return case
        found = known.get(case.id) or known.get(case.with_values(flush_l2=False).id)
        if not found or (case.is_users_own and found.to_dict() != case.to_dict()):
            source = named.source if named else tonight.source
            raise InputError(f"{source}: no longer has the case {case.id}. Use the sweep that was measured.")
        return Case(case, found.data, found.code, found.benchmark)

    devices = frozenset(case["device"] for case in cases)
    return Sweep(tonight.sweep, tuple(map(whole, cases)), required_devices=devices, source=tonight.source)


def _measure_again(ids: list[str], tonight: Run, how: Confirmation, thresholds: Thresholds) -> Comparison:
    settings = Settings(allocator=tonight.settings["allocator"], pin=tonight.settings["pin"])
    sweep = _suspect_sweep(tonight, ids, how.load_sweep() if how.load_sweep else None)
    comparison = measure_pair(sweep, how.build_sides(), settings, thresholds, how.budget, how.folder)
    if (found := comparison.new.environment.torch) != tonight.environment.torch:
        raise InputError(f"--new is torch {found}, but the run measured {tonight.environment.torch}. Give that build.")
    return comparison


def _unlike(measured: Environment, repeated: Environment) -> str:
    """Say what keeps a confirmation from clearing a suspect, since the slowdown may need what it lacks."""
    if not measured.has_hardware_of(repeated):
        return f"it was slow on {measured.hardware}, and this is {repeated.hardware}"
    if measured.torch_commit and measured.torch_commit != repeated.torch_commit:
        return f"it was slow at commit {measured.torch_commit[:9]}, and --new is another"
    lacking = [f"{name}={value}" for name, value in measured.variables.items() if repeated.variables.get(name) != value]
    return f"it was slow with {' '.join(lacking)}, which --new-env does not set" if lacking else ""


def _edited(measured: Outcome, comparison: Comparison, past_code: Collection[tuple[str, str]]) -> str:
    """Name an edited file, if any.

    Both sides of a confirmation run today's file, so it cannot clear a slowdown that came with an edit.
    """
    seen = {*past_code, *comparison.new.outcomes[measured.case.id].code.items()}
    edited = sorted({name for name, digest in seen if measured.code.get(name, digest) != digest})
    return f"the file of {edited[0]} has changed, and both sides ran the same one" if edited else ""


def _slow_on_both_sides(measured: Outcome, first: Verdict, second: Verdict) -> str:
    """A digest cannot see an edit to a data file or to an extension's source, but the times still show a large one."""
    before = first.base_seconds or math.inf
    now = second.new_seconds or 0
    is_slow = measured.case.code_names and now >= LARGE_SLOWDOWN * before
    return (
        f"both sides take {now / before:.1f} times as long as before, so your own code may be the cause"
        if is_slow
        else ""
    )


def _about_confirmation(first: Verdict, second: Verdict) -> Iterator[str]:
    if first.kind is Kind.SLOWER and first.ratio and clears(second):
        since = f" since {first.since}" * bool(first.since)
        yield f"Not confirmed side by side: {first.id}, {format_change(first.ratio)} in stored runs{since}"
    elif second.ratio is None and second.kind is not Kind.FAILED:
        yield f"Could not be measured side by side: {first.id} ({second.note})"


def _left_unconfirmed(verdicts: VerdictSet, ids: Collection[str], warning: str) -> VerdictSet:
    records = [unconfirmed(verdict) if verdict.id in ids else verdict for verdict in verdicts.records]
    return replace(verdicts, records=records, warnings=[*verdicts.warnings, warning])


def _confirmed(
    verdicts: VerdictSet,
    tonight: Run,
    how: Confirmation,
    thresholds: Thresholds,
    accepted: AcceptedChanges,
    past_code: Collection[tuple[str, str]],
) -> VerdictSet:
    suspects = {verdict.id: verdict for verdict in verdicts.records if can_be_confirmed(verdict)}
    if not how.load_sweep and (needing_code := {i for i in suspects if tonight.outcomes[i].case.code_names}):
        cause = f"{plural(len(needing_code), 'suspect')} would run your own code, which a stored run may not start."
        verdicts = _left_unconfirmed(verdicts, needing_code, f"{cause} Give --sweep to measure such cases again.")
        suspects = {i: verdict for i, verdict in suspects.items() if i not in needing_code}
    if not suspects:
        return verdicts
    try:
        comparison = _measure_again(list(suspects), tonight, how, thresholds)
    except Exception as error:  # Whatever broke, the first verdicts are still to be reported.
        warning = (
            f"The suspects could not be measured again, so their first verdicts stand: {explain_failure(error)[0]}"
        )
        return _left_unconfirmed(verdicts, suspects, warning)
    paired = of_comparison(comparison)
    repeated = comparison.new.environment

    def why_not_cleared(second: Verdict) -> str:
        own = tonight.outcomes[second.id]
        return (
            _unlike(tonight.environment_of(own), repeated)
            or _edited(own, comparison, past_code)
            or _slow_on_both_sides(own, suspects[second.id], second)
        )

    cleared = (second for second in paired.records if clears(second) or any(map(clears, second.metrics.values())))
    uncleared = {second.id: why for second in cleared if (why := why_not_cleared(second))}
    pairs = [(suspects[second.id], second) for second in paired.records if second.id not in uncleared]
    warnings = [warning for pair in pairs for warning in _about_confirmation(*pair)]
    warnings += [f"Not cleared side by side: {case_id}, because {why}." for case_id, why in uncleared.items()]
    final = {first.id: after_confirmation(first, accepted.apply(second, first)) for first, second in pairs}
    measured = plural(sum(second.ratio is not None for second in paired.records), "suspect")
    return replace(
        verdicts,
        records=[final.get(verdict.id, verdict) for verdict in verdicts.records],
        warnings=[*verdicts.warnings, *warnings],
        commands=verdicts.commands | paired.commands,
        method=f"{verdicts.method} {measured} measured again side by side with {paired.base}.",
    )


def run_gate(
    tonight: Run,
    archive: RunArchive,
    stable: Run | None,
    entries: Sequence[Acceptance],
    confirmation: Confirmation | None,
    thresholds: Thresholds,
    window: int,
    strict: bool = False,
) -> Overview:
    views = views_up_to(tonight, archive, thresholds, window)
    sets = [_against_history(view, tonight, views) for view in views]
    bases = [sets[0].base]
    builds = [snapshot.version for snapshot in archive.snapshots]
    if stable:
        sets.append(of_comparison(_against_stable(stable, tonight, thresholds)))
        bases.append(sets[-1].base)
        builds.append(_build_of(stable))
    cases = {case_id: case for part in sets for case_id, case in part.cases.items()}
    accepted = AcceptedChanges(entries, cases, _build_of(tonight), builds)
    against_each = [accepted.apply(verdict) for part in sets for verdict in part.records]
    verdicts = VerdictSet(
        worst_of_each(against_each),
        cases,
        list(dict.fromkeys(warning for part in sets for warning in part.warnings)),
        "; and ".join(bases),
        describe_side(tonight),
        sets[0].method,
        {case_id: command for part in reversed(sets) for case_id, command in part.commands.items()},
        strict=strict,
        hardware=sets[0].hardware,
    )
    if confirmation:
        past = [shot.outcomes for view in views for shot in view.history.series.snapshots[-1 - window :]]
        past += [stable.outcomes] if stable else []
        past_code = {item for outcomes in past for outcome in outcomes.values() for item in outcome.code.items()}
        verdicts = _confirmed(verdicts, tonight, confirmation, thresholds, accepted, past_code)
    verdicts = replace(
        verdicts,
        commands={i: verdicts.commands[i] for i in ids_to_reproduce(verdicts.records)},
        remarks=[*where_to_start(verdicts.records), *sets[0].remarks],
    )

    def part_in(view: View, remarks: Sequence[str]) -> VerdictSet:
        """One machine's conclusion names only its own cases, and only its own change of state."""
        records = [verdict for verdict in verdicts.records if verdict.id in view.history.series.column]
        return replace(verdicts, records=records, remarks=[*where_to_start(records), *remarks])

    unused = accepted.unused([*against_each, *verdicts.records])
    # The last of `sets` may be that against the stable build, which has no view.
    judged_views = [
        replace(view, verdicts=part_in(view, part.remarks)) for view, part in zip(views, sets, strict=False)
    ]
    return Overview(verdicts, judged_views, [*archive.warnings, *unused])
