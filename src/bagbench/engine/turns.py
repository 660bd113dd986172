"""The subjects of a group take turns, and each turn gives samples."""

import statistics
from typing import Any

from bagbench.engine.groups import Group, Subject
from bagbench.engine.hold import Hold
from bagbench.engine.protocol import Audit, Samples, TakeSamples, TimeGathers, TimeLimit
from bagbench.engine.schedule import RANDOM, Quota, Turn, schedule
from bagbench.model.metric import EXACT_METRICS, TIMED_METRICS, WALL
from bagbench.model.samples import Replicate

_LEAST_KERNEL_SECONDS = 0.5e-6  # No kernel is that short, so a call with less device time has launched none.
# Both are choices. Short calls then have over a thousand results checked in two processes, for a tenth of a second.
_AUDITS = 3
_AUDIT_SECONDS = 0.025


def _rounded(value: float) -> float:
    """Six digits are far finer than any clock here, and halve the size of a stored run."""
    return float(f"{value:.6g}")


def to_replicate(process: int, replies: list[Samples], gathers: float, gpu: dict[str, Any]) -> Replicate:
    """Join one process's replies into a replicate. `gpu` holds the GPU's state and the exact metrics."""
    taken = [sample for reply in replies for sample in reply.samples]
    samples = [sample["seconds"] for sample in taken]
    metrics = {name: [_rounded(sample[name]) for sample in taken] for name in TIMED_METRICS if name in taken[0]}
    cuda: dict[str, Any] = {}
    if walls := metrics.get(WALL.name):
        no_device_work = statistics.median(samples) < _LEAST_KERNEL_SECONDS
        other_streams = statistics.mean(sample.get("other_streams", False) for sample in taken) > 0.5
        if no_device_work or other_streams:
            samples = walls
        else:
            samples = [max(seconds, _LEAST_KERNEL_SECONDS) for seconds in samples]
        cuda = {
            "wall": _rounded(statistics.median(walls)),
            "launch_gaps": statistics.mean(float(sample["launch_gaps"]) for sample in taken),
            "no_device_work": no_device_work,
            "other_streams": other_streams,
            **{name: gpu[name] for name in ("sm_mhz", "throttled_by", *EXACT_METRICS) if name in gpu},
        }
    calls = statistics.median(sample["yardstick"] for sample in taken)
    elapsed = sum(reply.elapsed for reply in replies)
    return Replicate(
        process,
        list(map(_rounded, samples)),
        {"calls": _rounded(calls), "gathers": _rounded(gathers)},
        cuda,
        preempted=round(sum(reply.preempted for reply in replies) / elapsed, 3),
        taken_off=round(sum(reply.taken_off for reply in replies) / elapsed, 3),
        metrics=metrics,
    )


def _samples(hold: Hold, turn: Turn) -> Samples | None:
    """Samples that were taken across a Ctrl-Z would hold the pause, so they are taken again."""
    subject = turn.subject
    slowdown = subject.pool.variant.slowdowns.get(subject.case.id, 0.0)
    request = TakeSamples(turn.calls, turn.rewarms, slowdown, turn.primes_yardstick)
    while True:
        reply = hold.ask(subject, request)
        if not (reply and subject.worker.suspended_seconds):
            return reply


def _add_replicate(hold: Hold, subject: Subject, calls: int, replies: list[Samples]) -> None:
    case = subject.case
    outcome = subject.outcome
    gpu = {**outcome.exact, **subject.pool.read_gpu(case["device"])} if case.on_cuda else {}
    if gathers := hold.ask(subject, TimeGathers()):
        outcome.replicates.append(to_replicate(hold.process, replies, gathers.value, gpu))
        outcome.status = "measured"
        outcome.reason = ""
        outcome.calls_per_sample = calls // 2 if case.on_cuda else calls


def _audit_places(turns: list[Turn]) -> set[int]:
    """Draw the turns before which their subject is audited. One long call already fills an audit's time."""
    places: set[int] = set()
    for subject in {turn.subject for turn in turns if turn.subject.is_audited}:
        of_subject = [place for place, turn in enumerate(turns) if turn.subject is subject]
        count = _AUDITS if subject.call_seconds < _AUDIT_SECONDS / 10 else 1
        places.update(RANDOM.sample(of_subject, min(count, len(of_subject))))
    return places


def _audit(hold: Hold, turn: Turn, earlier_turns: list[Turn]) -> None:
    """The latest turns are then taken again and dropped, so that the next sample finds the caches as it would have."""
    hold.audit(turn.subject, Audit(turn.calls + max(turn.rewarms), _AUDIT_SECONDS))
    for earlier in earlier_turns[-2:]:
        if earlier.subject.is_live and earlier.subject.call_seconds < _AUDIT_SECONDS:
            _samples(hold, earlier)


def _limit_seconds(hold: Hold, subject: Subject) -> float | None:
    """Give the subject's least work a turn. A case that lacks its limit in one process has none at all."""
    library = hold.plan.limit_library
    outcome = subject.outcome
    if library and not (subject.case.on_cuda or library.path):
        outcome.why_no_limit = library.why_missing
    if not library or outcome.why_no_limit or not subject.is_live:
        return None
    reply = hold.ask(subject, TimeLimit(library.path))
    if reply is None:
        return None
    if subject.worker.suspended_seconds:
        return _limit_seconds(hold, subject)
    outcome.why_no_limit = reply.why_none
    return reply.seconds


def _extend_limits(hold: Hold, subject: Subject, limits: list[float], replies: list[Samples]) -> None:
    """Give a limit to each sample that lacks one. A bandwidth bound is the same in every turn."""
    seconds = limits[0] if subject.case.on_cuda and limits else _limit_seconds(hold, subject)
    if seconds:
        sample_count = sum(len(reply.samples) for reply in replies)
        limits += [_rounded(seconds)] * (sample_count - len(limits))


def take_turns(hold: Hold, group: Group, quota: Quota) -> int:
    """Time the subjects in turns, add a replicate to each one's outcome, and return the most turns that one took."""
    turns = schedule(hold.live, hold.plan, quota)
    calls = {turn.subject: turn.calls for turn in turns}
    replies: dict[Subject, list[Samples]] = {subject: [] for subject in calls}
    limits: dict[Subject, list[float]] = {subject: [] for subject in calls}
    audit_places = _audit_places(turns)
    for place, turn in enumerate(turns):
        if place in audit_places:
            _audit(hold, turn, turns[:place])
        if turn.subject.is_live and (reply := _samples(hold, turn)):
            replies[turn.subject].append(reply)
        for subject in turn.finishes:
            if subject.is_live:
                _add_replicate(hold, subject, calls[subject], replies[subject])
        for subject in turn.limits_after:
            _extend_limits(hold, subject, limits[subject], replies[subject])
    for subject in filter(limits.get, hold.live):
        subject.outcome.replicates[-1].limits = limits[subject]
    return max(map(len, replies.values()))
