"""The subjects of a group take turns, and each turn gives samples."""

import statistics
from collections.abc import Sequence
from typing import Any

from bagbench.engine.engine import Engine
from bagbench.engine.groups import Group, Subject
from bagbench.engine.protocol import CloseSamples, Closing, Samples, TakeSamples
from bagbench.engine.schedule import Turn, TurnPlan, beside_references, family_in_turns, variants_in_turns
from bagbench.model.metric import EXACT_METRICS, TIMED_METRICS, WALL
from bagbench.model.samples import Replicate

_LEAST_KERNEL_SECONDS = 0.5e-6  # No kernel is that short, so a call with less device time has launched none.


def _rounded(value: float) -> float:
    """Six digits are far finer than any clock here, and halve the size of a stored run."""
    return float(f"{value:.6g}")


def to_replicate(process: int, replies: list[Samples], closing: Closing, gpu: dict[str, Any]) -> Replicate:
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
    return Replicate(
        process,
        list(map(_rounded, samples)),
        {"calls": _rounded(calls), "gathers": _rounded(closing.gathers)},
        cuda,
        preempted=round(sum(reply.preempted for reply in replies) / sum(reply.seconds for reply in replies), 3),
        unevenness=closing.unevenness and round(closing.unevenness, 3),
        metrics=metrics,
    )


def _samples(engine: Engine, turn: Turn, calls: int) -> Samples | None:
    """Samples that were taken across a Ctrl-Z would hold the pause, so they are taken again."""
    subject = turn.subject
    slowdown = subject.pool.variant.slowdowns.get(subject.case.id, 0.0)
    request = TakeSamples(calls, turn.rewarms, slowdown, turn.primes_yardstick)
    while True:
        reply = engine.ask(subject, request)
        if not (reply and subject.worker.suspended_seconds):
            return reply


def _add_replicate(engine: Engine, subject: Subject, plan: TurnPlan, replies: list[Samples]) -> None:
    case, outcome = subject.case, subject.outcome
    gpu = {**outcome.exact, **subject.pool.read_gpu(case["device"])} if case.on_cuda else {}
    if closing := engine.ask(subject, CloseSamples(plan.single_calls)):
        outcome.replicates.append(to_replicate(engine.passes, replies, closing, gpu))
        outcome.status, outcome.reason = "measured", ""
        outcome.calls_per_sample = plan.calls // (1 + case.on_cuda)


def take_turns(engine: Engine, group: Group, subjects: list[Subject], turns: int | None) -> None:
    """Time the subjects in turns, and add a replicate to each one's outcome."""
    start = engine.charged_time()
    if engine.has_references:
        schedule = beside_references(subjects, engine.settings, engine.random)
    elif len(engine.pools) > 1:
        schedule = variants_in_turns(subjects, engine.settings, turns, engine.random)
    else:
        schedule = family_in_turns(subjects, engine.settings, engine.passes, engine.random)
    plans = schedule.plans
    replies: dict[Subject, list[Samples]] = {subject: [] for subject in subjects}

    def close(finished: Sequence[Subject]) -> None:
        for subject in (subject for subject in finished if subject in replies):
            _add_replicate(engine, subject, plans[subject], replies.pop(subject))

    for turn in schedule.turns:
        if (subject := turn.subject) in replies:
            if reply := _samples(engine, turn, plans[subject].calls):
                replies[subject].append(reply)
            else:
                del replies[subject]
        close(turn.finishes)
    cost = engine.costs[group.id]
    cost.turns = engine.charged_time() - start
    cost.one_turn = cost.turns * len(subjects) / len(schedule.turns)
    close(subjects)
