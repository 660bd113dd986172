"""Joins the parts of the audit for one case with a user's kernel."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from bagbench.model.auditor import Auditor, Stopwatch
from bagbench.model.operator import BrokenRule, Call, WrongResult
from bagbench.suites.embeddings.auditing import rules
from bagbench.suites.embeddings.auditing.kernel_calls import CallRecorder, overwrite, tensors_in, torchs_function
from bagbench.suites.embeddings.auditing.repeats import RepeatTrial
from bagbench.suites.embeddings.auditing.trials import Trial
from bagbench.suites.embeddings.checking.plan import CheckedLookups
from bagbench.suites.embeddings.tables import Spec
from bagbench.suites.embeddings.timed.lookups import Lookups

# A choice. A result within this share of torch's largest value, or two roundings, needs no float64 reference.
_CLOSE_TO_TORCHS = 2e-6


def _form(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.dtype, tensor.layout, tensor.device


def _has_nan(tensors: Sequence[torch.Tensor]) -> bool:
    return any(not tensor.is_sparse and tensor.isnan().any() for tensor in tensors)


def _is_close(result: Any, torchs: torch.Tensor) -> bool:
    if not isinstance(result, torch.Tensor) or _form(result) != _form(torchs):
        return False
    if torchs.is_sparse:
        return torch.equal(result._indices(), torchs._indices()) and _is_close(result._values(), torchs._values())
    if not torchs.numel():
        return True
    difference = float((result.data - torchs.data).abs_().max())
    share = max(_CLOSE_TO_TORCHS, 2 * torch.finfo(torchs.dtype).eps)
    return difference == 0 or difference <= share * float(torchs.data.abs().max())


def _are_close(result: Any, torchs: Any) -> bool:
    parts = list(tensors_in(result))
    torchs_parts = list(tensors_in(torchs))
    return len(parts) == len(torchs_parts) and all(map(_is_close, parts, torchs_parts))


class AuditedLookups(CheckedLookups, Auditor):
    """A case with a user's kernel gets the usual check, and the audit around it."""

    def __init__(self, case: Spec, timed: Lookups) -> None:
        super().__init__(case, timed)
        self.errors = {}
        self._phase = case["phase"]
        self._kernel = case["impl_function"]
        self._recorder = CallRecorder(timed)
        self._torchs_forwards = list(timed.bind(torchs_function("bags" in case)))
        results = [*self._split(timed.grad_output)]
        if self._phase != "forward":
            results += timed.learned
        self.result_bytes = sum(tensor.numel() * tensor.element_size() for tensor in results)

    @property
    def auditor(self) -> Auditor:
        return self

    def call(self, number: int) -> Call:
        if self._phase == "step":
            return self.timed.call_with_results(self.timed.forwards[number % len(self.timed.forwards)])
        return self.calls[number]

    def require_right(self, numbers: Sequence[int], results: Sequence[object]) -> None:
        parts = [part for part in tensors_in(results) if isinstance(part, torch.Tensor)]
        for part in parts:
            rules.require_plain(part)
        # The last result is copied at once, before work that was left to another thread can finish it.
        last_parts = [part for part in tensors_in(results[-1]) if isinstance(part, torch.Tensor)]
        copies = [part.detach().clone() for part in last_parts]
        rules.require_own_memory(parts, self._recorder.calls_of(0)[0].tensors)
        for number, result in zip(numbers, results, strict=True):
            batch = number % len(self.timed.forwards)
            if not _are_close(result, self.timed.call_with_results(self._torchs_forwards[batch])()):
                self._require_as_reference(batch, result)
        if _has_nan(copies) or not _are_close(copies, last_parts):
            raise BrokenRule("its result was not complete when it returned. Finish the work before returning")

    def _require_as_reference(self, batch: int, result: Any) -> None:
        self._require_inputs_intact([batch], with_values=False)
        try:
            if self._phase == "forward":
                self.require_results(batch, output=result)
            elif self._phase == "backward":
                self.require_results(batch, gradients=result)
            else:
                self.require_results(batch, *result)
        except WrongResult as error:
            raise type(error)(f"{error}, in an audited sample") from None

    def _require_inputs_intact(self, batches: Sequence[int], with_values: bool = True) -> None:
        tables = self.checked_tables()
        for batch in batches:
            for call, table in zip(self._recorder.calls_of(batch), tables, strict=True):
                rules.require_same_indices(call, table, batch)
        if with_values:
            for table in tables:
                rules.require_same_values(table)

    def _require_plain_outputs(self) -> None:
        """The usual check would compute a lazy result by reading it, and find no fault with a shared one."""
        for call in self._recorder.calls_of(0):
            outputs = [call.run(self._kernel), call.run(self._kernel)]
            if all(isinstance(output, torch.Tensor) for output in outputs):
                rules.require_plain(outputs[0])
                rules.require_own_memory(outputs, call.tensors)

    def _require_repeatable_backward(self) -> None:
        backward = self.timed.backward_of(self.timed.forwards[0])
        first = [gradient.clone() for gradient in tensors_in(backward())]
        if not _has_nan(first) and not _are_close(backward(), first):
            raise BrokenRule(
                "a second backward pass over one graph gives other gradients, so it overwrites a tensor that it "
                "saved. Autograd's rule is that saved tensors stay as they are, since retain_graph=True reuses them"
            )

    def _trials(self, random: np.random.Generator) -> Iterator[Trial]:
        for call, table in zip(self._recorder.calls_of(0), self.checked_tables(), strict=True):
            yield Trial(self._kernel, call, table, self._phase != "forward", random)

    def _run_trials(self, random: np.random.Generator, *stages: Callable[[Trial], None]) -> None:
        for trial in self._trials(random):
            with trial.undo:
                for stage in stages:
                    stage(trial)
            self.errors |= {f"{self.case['dtype']} {name}": errors for name, errors in trial.errors.items()}

    def check(self) -> None:
        self._require_plain_outputs()
        self._require_inputs_intact([0])
        try:
            super().check()
        except WrongResult:
            if self._phase == "backward":
                self._require_repeatable_backward()
            raise
        # A fixed seed gives the same kernel the same outcome, whatever the case's seed is.
        stages = Trial.try_new_values, Trial.try_negative_ties, Trial.try_nan_and_infinity
        self._run_trials(np.random.default_rng(0), *stages)
        self.renew_graphs()

    def _try_negated_gradient(self) -> None:
        """Only the timed graphs can show what a kernel remembers in them."""
        with ExitStack() as undo:
            for gradient in self._split(self.timed.grad_output):
                distinct = gradient.as_strided((1,), (1,)) if 0 in gradient.stride() else gradient
                overwrite(distinct, -distinct, undo)
            self.require_right([0], [self.calls[0]()])

    def recheck(self) -> None:
        random = np.random.default_rng()
        self._require_inputs_intact([0, int(random.integers(len(self.timed.forwards)))])
        if self._phase == "backward":
            self._try_negated_gradient()
        super().recheck()
        self._run_trials(random, Trial.try_new_values, Trial.try_new_ids_and_weights)

    def require_no_gain_from_usual_inputs(self, stopwatch: Stopwatch) -> None:
        def write_new_rows(undo: ExitStack) -> None:
            for trial in self._trials(np.random.default_rng()):
                undo.enter_context(trial.undo)
                trial.write_new_rows()

        RepeatTrial(self.timed, self._torchs_forwards, self._recorder, write_new_rows, stopwatch).require_no_gain()
