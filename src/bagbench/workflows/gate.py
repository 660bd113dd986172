"""The nightly gate judges tonight's run against its history and the stable build, and confirms side by side."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bagbench.errors import InputError, explain_failure
from bagbench.judge.acceptance import Acceptance, AcceptedChanges
from bagbench.judge.clearing import CodeVersions, why_not_cleared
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
from bagbench.model.run import Run
from bagbench.model.settings import Settings
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant
from bagbench.model.verdict import Kind, Verdict
from bagbench.render.headline import where_to_start
from bagbench.render.overview import Overview, View
from bagbench.render.verdict_sets import describe_side, ids_to_reproduce, of_comparison, of_history
from bagbench.units import format_change, plural
from bagbench.workflows.ab import measure_pair
from bagbench.workflows.report import RunArchive, views_up_to
from bagbench.workflows.suspects import sweep_of_suspects


@dataclass(frozen=True)
class Confirmation:
    """How suspects are measured again, side by side."""

    build_sides: Callable[[], tuple[Variant, Variant]]  # Building may install torch, so it waits for a suspect.
    budget: float | None
    folder: Path
    load_sweep: Callable[[], Sweep] | None = None  # Only a sweep that the user names may run their code.


def _build_of(run: Run) -> Build:
    return Build(run.environment.torch or run.id, run.environment.torch_commit, parse_time(run.started))


def _against_history(view: View, tonight: Run, views: list[View]) -> VerdictSet:
    """Judge against the history of one kind of machine. A merged run has a view for each kind that it ran on."""
    measured_elsewhere: set[str] = set()
    for other in views:
        if other is not view:
            for snapshot in other.history.series.snapshots[-1 - other.history.window : -1]:
                measured_elsewhere.update(snapshot.measured)
    verdicts = view.verdicts or of_history(view.history)
    records = []
    for verdict in verdicts.records:
        if verdict.id in tonight.outcomes and verdict.id not in view.history.last.outcomes:
            continue  # The case is not missing. It ran on another kind of machine, whose history judges it.
        records.append(away_from_its_past(verdict) if verdict.id in measured_elsewhere else verdict)
    return replace(verdicts, records=records)


def _against_stable(stable: Run, tonight: Run, thresholds: Thresholds) -> Comparison:
    """Tonight's own reference took turns with it, so those two are judged as the sides of an `ab` are."""
    if any(stable is reference for reference in tonight.references):
        stable = replace(stable, pairing=tonight.id, path=None, label="the reference")
        tonight = replace(tonight, pairing=tonight.id, references=())
    return Comparison(stable, tonight, thresholds)


def _past_code(views: list[View], stable: Run | None) -> CodeVersions:
    """Return every version of the user's functions that tonight's verdicts rest on."""
    outcomes = list(stable.outcomes.values()) if stable else []
    for view in views:
        for snapshot in view.history.series.snapshots[-1 - view.history.window :]:
            outcomes += snapshot.outcomes.values()
    return {version for outcome in outcomes for version in outcome.code.items()}


def _about_confirmation(first: Verdict, second: Verdict) -> Iterator[str]:
    if first.kind is Kind.SLOWER and first.ratio and clears(second):
        since = f" since {first.since}" if first.since else ""
        yield f"Not confirmed side by side: {first.id}, {format_change(first.ratio)} in stored runs{since}"
    elif second.ratio is None and second.kind is not Kind.FAILED:
        yield f"Could not be measured side by side: {first.id} ({second.note})"


def _left_unconfirmed(verdicts: VerdictSet, ids: Collection[str], warning: str) -> VerdictSet:
    records = [unconfirmed(verdict) if verdict.id in ids else verdict for verdict in verdicts.records]
    return replace(verdicts, records=records, warnings=[*verdicts.warnings, warning])


@dataclass(frozen=True)
class _Confirmer:
    """Measures the suspects again. A suspect's `first` verdict is from stored runs, and its `second` is from here."""

    tonight: Run
    how: Confirmation
    thresholds: Thresholds
    accepted: AcceptedChanges
    past_code: CodeVersions

    def confirm(self, verdicts: VerdictSet) -> VerdictSet:
        suspects = [verdict.id for verdict in verdicts.records if can_be_confirmed(verdict)]
        needing_code = {case_id for case_id in suspects if self.tonight.outcomes[case_id].case.code_names}
        if needing_code and not self.how.load_sweep:
            warning = (
                f"{plural(len(needing_code), 'suspect')} would run your own code, which a stored run may not start. "
                "Give --sweep to measure such cases again."
            )
            verdicts = _left_unconfirmed(verdicts, needing_code, warning)
            suspects = [case_id for case_id in suspects if case_id not in needing_code]
        if not suspects:
            return verdicts
        try:
            comparison = self._measure(suspects)
        except Exception as error:  # Whatever broke, the first verdicts are still to be reported.
            cause = explain_failure(error)[0]
            warning = f"The suspects could not be measured again, so their first verdicts stand: {cause}"
            return _left_unconfirmed(verdicts, suspects, warning)
        return self._with_second_verdicts(verdicts, comparison)

    def _measure(self, suspects: list[str]) -> Comparison:
        how = self.how
        settings = Settings(allocator=self.tonight.settings["allocator"], pin=self.tonight.settings["pin"])
        named_sweep = how.load_sweep() if how.load_sweep else None
        sweep = sweep_of_suspects(self.tonight, suspects, named_sweep)
        comparison = measure_pair(sweep, how.build_sides(), settings, self.thresholds, how.budget, how.folder)
        new_torch = comparison.new.environment.torch
        tonights_torch = self.tonight.environment.torch
        if new_torch != tonights_torch:
            raise InputError(f"--new is torch {new_torch}, but the run measured {tonights_torch}. Give that build.")
        return comparison

    def _with_second_verdicts(self, verdicts: VerdictSet, comparison: Comparison) -> VerdictSet:
        side_by_side = of_comparison(comparison)
        by_id = {verdict.id: verdict for verdict in verdicts.records}
        warnings = list(verdicts.warnings)
        not_cleared = []
        for second in side_by_side.records:
            first = by_id[second.id]
            would_clear = clears(second) or any(map(clears, second.metrics.values()))
            if would_clear and (why := why_not_cleared(first, second, self.tonight, comparison.new, self.past_code)):
                not_cleared.append(f"Not cleared side by side: {first.id}, because {why}.")
                continue
            warnings += _about_confirmation(first, second)
            by_id[first.id] = after_confirmation(first, self.accepted.apply(second, first))
        measured = [second for second in side_by_side.records if second.ratio is not None]
        method = f"{plural(len(measured), 'suspect')} measured again side by side with {side_by_side.base}."
        return replace(
            verdicts,
            records=list(by_id.values()),
            warnings=[*warnings, *not_cleared],
            commands=verdicts.commands | side_by_side.commands,
            method=f"{verdicts.method} {method}",
        )


def _with_final_verdicts(view: View, verdicts: VerdictSet, remarks: Sequence[str]) -> View:
    """One machine's conclusion names only its own cases, and only its own change of state."""
    records = [verdict for verdict in verdicts.records if verdict.id in view.history.series.column]
    return replace(view, verdicts=replace(verdicts, records=records, remarks=where_to_start(records, remarks)))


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
    """Each case keeps its worst verdict against any base, once accepted changes are allowed for."""
    views = views_up_to(tonight, archive, thresholds, window)
    against_histories = [_against_history(view, tonight, views) for view in views]
    leading = against_histories[0]  # The first view words the report.
    against_bases = list(against_histories)
    base_name = leading.base
    known_builds = [snapshot.version for snapshot in archive.snapshots]
    if stable:
        against_stable = of_comparison(_against_stable(stable, tonight, thresholds))
        against_bases.append(against_stable)
        base_name += f"; and {against_stable.base}"
        known_builds.append(_build_of(stable))

    cases = {case_id: case for part in against_bases for case_id, case in part.cases.items()}
    accepted = AcceptedChanges(entries, cases, _build_of(tonight), known_builds)
    first_verdicts = [accepted.apply(verdict) for part in against_bases for verdict in part.records]
    verdicts = VerdictSet(
        records=worst_of_each(first_verdicts),
        cases=cases,
        warnings=list(dict.fromkeys(warning for part in against_bases for warning in part.warnings)),
        base=base_name,
        new=describe_side(tonight),
        method=leading.method,
        commands={case_id: command for part in reversed(against_bases) for case_id, command in part.commands.items()},
        strict=strict,
        hardware=leading.hardware,
        step=tonight.step or (stable.step if stable else None),
        step_threshold=thresholds.step,
    )
    if confirmation:
        confirmer = _Confirmer(tonight, confirmation, thresholds, accepted, _past_code(views, stable))
        verdicts = confirmer.confirm(verdicts)
    verdicts = replace(
        verdicts,
        commands={case_id: verdicts.commands[case_id] for case_id in ids_to_reproduce(verdicts.records)},
        remarks=where_to_start(verdicts.records, leading.remarks),
    )

    judged_views = [
        _with_final_verdicts(view, verdicts, against_history.remarks)
        for view, against_history in zip(views, against_histories, strict=True)
    ]
    unused_entries = accepted.unused([*first_verdicts, *verdicts.records])
    return Overview(verdicts, judged_views, [*archive.warnings, *unused_entries])
