"""Gives verdicts on the cases that have no ratio, for a comparison and for a history alike."""

from bagbench.judge.notes import why_undecided
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.model.verdict import Kind, Reason, Verdict


def _are_comparable(base: Outcome | None, new: Outcome) -> bool:
    """Two cases that were paired on purpose may well differ in their inputs."""
    if not (base and base.status == new.status == "measured"):
        return False
    return base.case.id != new.case.id or new.has_inputs_of(base)


def comparable_ids(base: Run, new: Run) -> list[str]:
    """Return the ids of the cases that can have a ratio."""
    return [case_id for case_id in new.outcomes if _are_comparable(base.outcomes.get(case_id), new.outcomes[case_id])]


def _not_measured_now(base: Outcome, new: Outcome) -> tuple[Kind, Reason, str]:
    ran = base.status == "measured"
    if new.status == "pending" and (ran or base.status == "pending"):
        return Kind.INCONCLUSIVE, Reason.NOT_REACHED, "the new run ended before its turn"
    if not ran:
        kind = Kind.INCONCLUSIVE if new.status == "pending" else Kind.UNSUPPORTED
        return kind, Reason.NEVER_RAN, f"{new.status}: {new.reason}"
    reason = Reason.NOW_UNSUPPORTED if new.status == "unsupported" else Reason.NOW_SKIPPED
    return Kind.UNSUPPORTED, reason, f"ran in the base run, now {new.status}: {new.reason}"


def _classify(
    base: Outcome | None, new: Outcome | None, base_is_partial: bool, new_is_partial: bool, of_variants: bool
) -> tuple[Kind, Reason, str]:
    if new is None:
        if new_is_partial and base and base.status == "measured":
            return Kind.INCONCLUSIVE, Reason.NOT_REACHED, "the new run is partial, and lacks it"
        return Kind.REMOVED, Reason.ONLY_IN_BASE, "only in the base run"
    if new.status == "failed":
        again = "failed in the base run too; " if base and base.status == "failed" else ""
        return Kind.FAILED, Reason.FAILS, again + new.reason
    if base and base.status == "failed" and of_variants:  # Nothing was fixed, since the sides are different cases.
        return Kind.FAILED, Reason.FAILS, f"the base side failed: {base.reason}"
    for side in (new, base):
        if side and side.lacked_gpu:
            return Kind.INCONCLUSIVE, Reason.NOW_SKIPPED, f"skipped: {side.reason}"
    if base is None:
        if base_is_partial and new.status == "measured":
            return Kind.INCONCLUSIVE, Reason.BASE_NOT_REACHED, "the base run is partial, and lacks it"
        return Kind.ADDED, Reason.ONLY_IN_NEW, "only in the new run"
    if new.status != "measured":
        return _not_measured_now(base, new)
    if base.status == "pending":
        return Kind.INCONCLUSIVE, Reason.BASE_NOT_REACHED, "the base run ended before its turn"
    if base.status != "measured":
        return Kind.ADDED, Reason.ONLY_IN_NEW, f"{base.status} in the base run: {base.reason}"
    return Kind.INCONCLUSIVE, Reason.INPUTS_DIFFER, why_undecided(Reason.INPUTS_DIFFER)


def untimed_verdict(
    base: Outcome | None,
    new: Outcome | None,
    *,
    base_is_partial: bool = False,
    new_is_partial: bool = False,
    of_variants: bool = False,
) -> Verdict:
    """The outcomes are not comparable, and None stands for a run that does not list the case."""
    outcome = new or base
    assert outcome
    kind, reason, note = _classify(base, new, base_is_partial, new_is_partial, of_variants)
    return Verdict(outcome.case.id, kind, reason, note=note, foreign=outcome.is_foreign)
