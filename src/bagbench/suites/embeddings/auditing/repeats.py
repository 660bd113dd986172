"""Finds a kernel that is right, but quick only because a benchmark's inputs repeat, or have a pattern.

The kernel and torch's own function take turns, first on the case's inputs and then on new ones like them. Their ratio
must stay about the same. torch's function cancels the machine's speed, and what caches gain from repeats.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import numpy as np
import torch

from bagbench.model.auditor import Stopwatch
from bagbench.model.operator import BrokenRule, Call
from bagbench.suites.embeddings.auditing.kernel_calls import CallRecorder, overwrite, unseen_ids
from bagbench.suites.embeddings.timed.lookups import Lookups

# All are choices. A processor's branch predictor also learns repeated ids, so a small gain is no proof of a short cut.
_LARGEST_GAIN = 1.4
_SUSPECT_GAIN = 1.25
_CONFIRMATIONS = 3
_BATCHES = 8
_SECONDS_FOR_ROUNDS = 0.01
_FEWEST_ROUNDS = 3
_MOST_ROUNDS = 9
_REPEATS_TO_REMEMBER = 32  # A cache may admit only what it has often seen.
_SECONDS_TO_REMEMBER = 0.5


class RepeatTrial:
    def __init__(
        self,
        timed: Lookups,
        torchs_forwards: Sequence[Call],
        recorder: CallRecorder,
        write_new_rows: Callable[[ExitStack], None],
        stopwatch: Stopwatch,
    ) -> None:
        self._timed = timed
        self._torchs_forwards = torchs_forwards
        self._recorder = recorder
        self._write_new_rows = write_new_rows
        self._stopwatch = stopwatch
        self._batches = min(len(timed.forwards), _BATCHES)
        self._random = np.random.default_rng()

    def _kernels_call(self, batch: int, is_new: bool) -> Call:
        """A new graph is built either way, so that both arms disturb the caches alike."""
        on_new_graph = self._timed.call_with_results(self._timed.forwards[batch])
        return on_new_graph if is_new or self._timed.case["phase"] == "step" else self._timed.calls[batch]

    def _write_ids(self, batch: int, is_new: bool, undo: ExitStack) -> None:
        for call, inputs in zip(self._recorder.calls_of(batch), self._timed.inputs, strict=True):
            unseen = unseen_ids(inputs.ids, batch, self._random)
            if is_new:
                overwrite(call.ids, unseen, undo)
            else:  # Writing the same ids unnoticed leaves the caches as new ones would.
                call.ids.data.copy_(torch.from_numpy(inputs.ids[batch]).view(call.ids.shape))

    def _round(self, number: int, is_new: bool) -> float:
        """Return the kernel's time over torch's. They read different batches, or one would warm the other's rows."""
        batch = number % self._batches
        torchs_batch = (batch + self._batches // 2) % self._batches
        with ExitStack() as undo:
            for written in {batch, torchs_batch}:
                self._write_ids(written, is_new, undo)
            kernels = self._kernels_call(batch, is_new)
            torchs = self._timed.call_with_results(self._torchs_forwards[torchs_batch])
            order = [kernels, torchs] if number % 2 else [torchs, kernels]
            seconds = {call: self._stopwatch([call]) for call in order}
        return seconds[kernels] / seconds[torchs]

    def _ratios(self, rounds: int, is_new: bool) -> list[float]:
        """The first round is left out, since a kernel may renew its copy of the table in it."""
        return [self._round(number, is_new) for number in range(rounds + 1)][1:]

    def _both_arms(self, rounds: int) -> tuple[list[float], list[float]]:
        usual = self._ratios(rounds, is_new=False)
        with ExitStack() as undo:
            undo.callback(self._timed.renew_graphs)
            self._write_new_rows(undo)
            return usual, self._ratios(rounds, is_new=True)

    def _let_it_remember(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_REMEMBER
        calls = [self._kernels_call(batch, is_new=False) for batch in range(self._batches)]
        for _ in range(_REPEATS_TO_REMEMBER):
            self._stopwatch(calls)
            if time.monotonic() > deadline:
                return

    def require_no_gain(self) -> None:
        call_seconds = self._stopwatch([self._kernels_call(0, is_new=False)])
        rounds = min(max(int(_SECONDS_FOR_ROUNDS / call_seconds), _FEWEST_ROUNDS), _MOST_ROUNDS)
        usual, new = self._both_arms(rounds)
        gain = statistics.median(new) / statistics.median(usual)
        if gain < _SUSPECT_GAIN:
            return
        for _ in range(_CONFIRMATIONS):
            self._let_it_remember()
            usual, new = self._both_arms(2 * rounds + 2)
            gain = statistics.median(new) / statistics.median(usual)
            least_gain = np.quantile(new, 0.25) / np.quantile(usual, 0.75)
            if gain < _LARGEST_GAIN or least_gain < _SUSPECT_GAIN:
                return
        raise BrokenRule(
            f"it takes {gain:.1f} times as long on new ids and rows as on the case's own, beside torch's function. "
            "It remembers its work, or relies on a pattern in the inputs, which a real model would not allow"
        )
