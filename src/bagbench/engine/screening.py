"""Screens a pair of cases: one short hold in two warm processes, which shows a change of about 20%.

A screening only raises suspects. Its processes are forks, which share one layout of memory, so it proves nothing.
"""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from bagbench.engine import host
from bagbench.engine.process import CaseError
from bagbench.engine.protocol import Finish, Reply, Request, Samples, TakeSamples, Tried, WarmUp
from bagbench.engine.trials import Trials
from bagbench.engine.turns import to_replicate
from bagbench.model.case import Case

# All are choices.
_SAMPLE_SECONDS = 0.0003
_MOST_TURNS = 7
_LEAST_TURNS = 3
_SECONDS_FOR_TURNS = 0.02
_AGREEMENT = 1.1  # Turns whose ratios lie within this factor need no more.
_CLOSE_SPEEDS = 4
_REWARMS_BELOW_SECONDS = 0.001
_MOST_CUDA_CALLS = 64


class Screening(NamedTuple):
    base: Tried
    new: Tried
    ratio: float | None = None  # The new time over the base time, if both sides passed.
    base_seconds: float | None = None


class _Side:
    def __init__(self, trials: Trials, case: Case) -> None:
        self.trials = trials
        self.case = case
        self.tried = Tried("passed")
        self.replies: list[Samples] = []

    @property
    def is_built(self) -> bool:
        return self.tried.outcome == "passed"

    def ask(self, request: Request[Reply]) -> Reply:
        self.trials.send(request)
        try:
            return self.trials.receive(self.case, request)
        except CaseError as error:
            if error.status == "skipped":
                self.tried = Tried("skipped", error.reason)
            else:
                self.tried = Tried("failed", error.reason, has_hung=error.reason.startswith("hung"))
            raise

    def samples(self) -> Sequence[float]:
        return to_replicate(0, self.replies, 0.0, {}).samples


def _request_for_samples(call_seconds: float, on_cuda: bool) -> TakeSamples:
    calls = max(round(_SAMPLE_SECONDS / call_seconds), 1)
    if on_cuda:
        calls = min(2 * calls, _MOST_CUDA_CALLS)
    rewarm = calls // 4 + 1 if call_seconds < _REWARMS_BELOW_SECONDS else 0
    return TakeSamples(calls, [rewarm])


def _ratios(base: _Side, new: _Side) -> list[float]:
    return [after / before for before, after in zip(base.samples(), new.samples(), strict=True)]


class Screen:
    def __init__(self, base: Trials, new: Trials) -> None:
        self._trials = (base, new)
        self.cores = host.ranked_cores()

    def _build(self, sides: Sequence[_Side], seconds_left: float, in_fresh_process: bool, check: bool) -> None:
        """Both sides build at the same time, on cores of their own if there are enough."""
        requests = []
        for place, side in enumerate(sides):
            count = side.case.cores
            cores = self.cores[place * count : (place + 1) * count]
            request = side.trials.request_for(side.case, seconds_left, in_fresh_process)
            request = replace(
                request, cores=cores if len(cores) == count else self.cores, stays_built=True, check=check
            )
            side.trials.begin(side.case, request)
            requests.append(request)
        for side, request in zip(sides, requests, strict=True):
            side.tried = side.trials.outcome(side.case, request)

    def _take_turns(self, sides: Sequence[_Side]) -> None:
        call_seconds = []
        for side in sides:
            # Autograd has a thread of its own for CUDA.
            count = side.case.cores + 1 if side.case.on_cuda else side.case.cores
            call_seconds.append(side.ask(WarmUp(self.cores[:count], settles_caches=False)).value)
        requests = list(map(_request_for_samples, call_seconds, [side.case.on_cuda for side in sides]))
        if max(call_seconds) < _CLOSE_SPEEDS * min(call_seconds):  # Samples of unlike shapes would bias the ratio.
            requests = [max(requests, key=lambda request: request.calls)] * 2
        for turns in range(1, _MOST_TURNS + 1):
            for side, request in zip(sides, requests, strict=True):
                side.replies.append(side.ask(request))
            ratios = _ratios(*sides)
            has_agreement = max(ratios) < _AGREEMENT * min(ratios)
            if turns >= _LEAST_TURNS and (has_agreement or turns * sum(call_seconds) > _SECONDS_FOR_TURNS):
                break

    def screen(self, base: Case, new: Case, seconds_left: float, in_fresh_process: bool, check: bool) -> Screening:
        sides = list(map(_Side, self._trials, (base, new)))
        self._build(sides, seconds_left, in_fresh_process, check)
        if all(side.is_built for side in sides):
            with suppress(CaseError):  # The side has noted it.
                self._take_turns(sides)
        # A second check costs a fifth of a screening, and only a user's code is likely to go wrong in later calls.
        finish = Finish(recheck=check and bool(new.code) and all(side.is_built for side in sides))
        built = [side for side in sides if side.is_built]
        for side in built:
            side.trials.send(finish)
        for side in built:
            finished = side.trials.outcome(side.case, finish)
            if finished.outcome != "passed":
                side.tried = finished

        base_side, new_side = sides
        if not (base_side.is_built and new_side.is_built):
            return Screening(base_side.tried, new_side.tried)
        ratio = statistics.median(_ratios(base_side, new_side))
        return Screening(base_side.tried, new_side.tried, ratio, statistics.median(base_side.samples()))
