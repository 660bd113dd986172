"""Decides which batches are checked, and how closely, before the timing and after it."""

import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from bagbench.model.least_work import LeastWork
from bagbench.model.operator import Operator, WrongResult
from bagbench.suites.embeddings.axes import ITEM_BYTES
from bagbench.suites.embeddings.checking import renorm
from bagbench.suites.embeddings.checking.batch import BatchCheck
from bagbench.suites.embeddings.checking.tables import Adagrad, Adam, CheckedTable, Input, Weights
from bagbench.suites.embeddings.checking.update import UpdateCheck
from bagbench.suites.embeddings.counts import layer_tables
from bagbench.suites.embeddings.inputs.lookup import digest
from bagbench.suites.embeddings.least_work import least_work
from bagbench.suites.embeddings.sizes import bucket_bytes_moved, bytes_moved
from bagbench.suites.embeddings.tables import Spec
from bagbench.suites.embeddings.timed.lookups import Lookups
from bagbench.suites.embeddings.timed.optimizers import set_rates
from bagbench.suites.embeddings.timed.rates import LEARNING_RATE, TIMED_RATE, WEIGHT_DECAY, epsilon_for
from bagbench.suites.embeddings.timed.tensors import note_change

# The first gradient is the table's unless it is frozen, and the second is its weights' if they are learned.
Gradients = tuple[torch.Tensor | None, torch.Tensor | None]

# Quick checks take as many batches as move these bytes, up to these counts, and at least one. They were chosen so
# that all checks together add under 4 s to the `default` sweep.
_BYTES_BEFORE = 2**24
_MOST_BEFORE = 16
_BYTES_AFTER = 2**18
_MOST_AFTER = 3
_LONGEST_QUICK_CHECKS = 2.0  # After these seconds no further batch begins, or a slow kernel would look hung.
# From this many terms, the worst-case bound of a float32 checksum passes 4% of its usual size.
_MANY_TERMS = 2048


class CheckedLookups(Operator):
    def __init__(self, case: Spec, timed: Lookups) -> None:
        self.case = case
        self.timed = timed
        self.calls = timed.calls
        self._has_stale_graphs = False
        self._tables = layer_tables(case)
        self.has_table = case.get("pooled", True)  # BucketWeighted alone has only a vector.
        arrays = [array for inputs in timed.inputs for array in inputs.arrays()] if self.has_table else []
        self.digest = digest([*arrays, *timed.other_arrays])
        self.lookups = sum(inputs.ids.shape[1] for inputs in timed.inputs)
        self.bytes_moved = sum(itertools.starmap(self._bytes_moved, enumerate(self._tables)))

    def _split(self, output: Any) -> Sequence[torch.Tensor]:
        return self.timed.layer.split(output) if self.timed.layer else [output]

    def _bytes_moved(self, number: int, table: Spec) -> int:
        timed = self.timed
        tensor = self.timed.tables[number]
        if not self.has_table:
            return bucket_bytes_moved(table, timed.other_arrays[0].nbytes)
        item = ITEM_BYTES[timed.layer.output_dtype if timed.layer else table["dtype"]]
        learns_weights = bool(timed.scales) and timed.scales[number].tensor.requires_grad
        return bytes_moved(table, tensor.shape[1] * tensor.element_size(), item, bool(timed.scales), learns_weights)

    def least_work(self) -> LeastWork:
        return least_work(self.case, self.timed)

    def _accumulators(self) -> Sequence[torch.Tensor]:
        if self.timed.layer:
            return list(self.timed.layer.accumulators())
        states = [state for optimizer in self.timed.optimizers for state in optimizer.state.values()]
        return [state["sum"] for state in states if "sum" in state]

    def _checked_table(self, number: int, grad_output: torch.Tensor, accumulator: torch.Tensor | None) -> CheckedTable:
        case = self.case
        timed = self.timed
        layer = self.timed.layer
        table = timed.tables[number]
        inputs = timed.inputs[number]
        padding = case.get("padding_idx")
        is_stepped = case["phase"] == "step" and not case.get("frozen")
        epsilon = layer.spec.epsilon if layer else epsilon_for(case["dtype"])
        mode = self._tables[number].get("mode", "sum")
        scale = timed.scales[number] if timed.scales else None
        has_shape = case.get("ids_shape") is not None
        has_adam = is_stepped and case.get("optimizer") in ("adam", "adamw")
        weight_decay = WEIGHT_DECAY if case.get("optimizer") == "adamw" else 0.0
        if has_adam and not timed.optimizers[-1].state:
            self.calls[0]()  # Adam makes its state in its first step.
        return CheckedTable(
            Input(table, layer.tiles[number] if layer else inputs.table_tile, is_stepped or bool(case.get("max_norm"))),
            Input(grad_output.view(-1, case["dim"]) if has_shape else grad_output, inputs.grad_tile),
            inputs.ids,
            inputs.lengths,
            mode if "bags" in case and self.has_table else "copy",
            case["sparse"],
            None if padding is None else padding % len(table),
            Weights(scale.tensor, scale.values, scale.is_updated, scale.entries) if scale else None,
            None if accumulator is None else Adagrad(accumulator, case["optimizer"] == "rwsadagrad", epsilon),
            layer and layer.unpack,
            adam=Adam(timed.optimizers[-1].state[table], epsilon, weight_decay) if has_adam else None,
            scales_by_frequency=case.get("scale_grad_by_freq", False),
            max_norm=case.get("max_norm"),
            coalesces=case.get("coalesce", False),
            is_fused=case.get("fused", False),
            output_shape=tuple(grad_output.shape) if has_shape else None,
        )

    def checked_tables(self) -> list[CheckedTable]:
        accumulators = self._accumulators() if self.case["phase"] == "step" else []
        return [
            self._checked_table(number, grad_output, accumulators[number] if accumulators else None)
            for number, grad_output in enumerate(self._split(self.timed.grad_output))
        ]

    def outputs(self, batch: int) -> Sequence[torch.Tensor]:
        """Return each table's output. In the forward phase it comes from the timed call."""
        return self._split((self.calls if self.case["phase"] == "forward" else self.timed.forwards)[batch]())

    def gradients(self, batch: int, timed: bool) -> Sequence[Gradients]:
        """Return the gradients from the timed call, or from a new graph on the inputs as they are now."""
        if timed and self._has_stale_graphs:
            self.renew_graphs()
        gradients: Any = (self.calls[batch] if timed else self.timed.backward_of(self.timed.forwards[batch]))()
        return self._by_table(gradients)

    def _by_table(self, gradients: Any) -> Sequence[Gradients]:
        count = 0 if self.case.get("frozen") else len(self.timed.tables)
        return list(itertools.zip_longest(gradients[:count], gradients[count:]))

    def require_results(self, batch: int, output: Any = None, gradients: Any = None) -> None:
        """Give a quick check to what a call returned on the inputs as they are now."""
        round_ = _CheckRound(self, np.random.default_rng())
        with ExitStack() as undo:
            checks = round_.checks(batch, False, undo)
            if gradients is None or output is not None:
                round_.compare_outputs(checks, batch, self._split(output))
            if gradients is not None:
                round_.compare_gradients(checks, batch, self._by_table(gradients))

    def note_changed_inputs(self) -> None:
        """Only a user's kernel may keep a copy of its inputs. Counting a change costs the graphs of backward."""
        if "impl_function" in self.case:
            for tensor in (*self.timed.tables, *(scale.tensor for scale in self.timed.scales)):
                note_change(tensor)
            self._has_stale_graphs = True

    def renew_graphs(self) -> None:
        self.timed.renew_graphs()
        self._has_stale_graphs = False

    def step(self, batch: int, reverse: bool) -> None:
        """Run a timed step at the check's learning rate. The second half of the calls steps in reverse."""
        with ExitStack() as undo:
            layer = self.timed.layer
            set_rate = layer.set_rate if layer else partial(set_rates, self.timed.optimizers)
            set_rate(LEARNING_RATE)  # At an optimizer's timed rate, rounding would hide the update.
            undo.callback(set_rate, TIMED_RATE)
            first_call = len(self.calls) // 2 if reverse else 0
            self.calls[first_call + batch]()

    @property
    def hides_step_gradients(self) -> bool:
        """Tell whether a step hides gradients.

        One table's update drops the weights' gradient, and does not show whether the table's is sparse.
        """
        return not self.timed.layer

    @property
    def _only_reads_one_table(self) -> bool:
        """A forward call under max_norm writes to its table."""
        is_forward = self.case["phase"] == "forward"
        return is_forward and self.has_table and not self.timed.layer and not self.case.get("max_norm")

    def share_inputs(self, other: Operator) -> bool:
        if not isinstance(other, CheckedLookups) or other.digest != self.digest:
            return False
        if not (self._only_reads_one_table and other._only_reads_one_table):
            return False
        (table,) = self.timed.tables
        (twin,) = other.timed.tables
        forms = {(tensor.shape, tensor.stride(), tensor.dtype, tensor.device) for tensor in (table, twin)}
        if len(forms) > 1:
            return False
        table.data = twin.data
        return True

    def check(self) -> None:
        # A fixed seed gives the same kernel the same outcome.
        run = _CheckRound(self, np.random.default_rng(0))
        is_loose = run.real(0, thorough=True)
        # A lone batch comes again, since the timed calls repeat it, and reuse its graph.
        batches = run.later_batches(_BYTES_BEFORE, _MOST_BEFORE)
        deadline = time.monotonic() + _LONGEST_QUICK_CHECKS
        for batch in batches:
            run.real(batch)
            if time.monotonic() > deadline:
                break
        # Even where the real values are sharp, they never change, so a kernel could remember its results. A probe
        # exposes that, and a kernel that ignores weights which start at 1.
        could_hide = not run.trains or run.batches == 1 or any(t.weights and t.weights.entries for t in run.tables)
        if is_loose or could_hide:
            run.probes(batches[0], thorough=is_loose)
        run.require_intact()

    def recheck(self) -> None:
        # Each process draws its own batches, so that together they cover more.
        run = _CheckRound(self, np.random.default_rng())
        run.require_intact()
        batches = run.later_batches(_BYTES_AFTER, _MOST_AFTER)
        is_loose = [run.real(batch) for batch in batches]
        if any(is_loose):
            run.probes(batches[0])


class _CheckRound:
    def __init__(self, operator: CheckedLookups, random: np.random.Generator) -> None:
        self.operator = operator
        self.random = random
        self.tables = operator.checked_tables()
        self.phase = operator.case["phase"]
        self.batches = len(self.tables[0].ids)
        self.trains = self.phase != "forward"

    @contextmanager
    def _naming(self, number: int, batch: int | None = None, is_probe: bool = False) -> Iterator[None]:
        """Say where a result was wrong."""
        try:
            yield
        except WrongResult as error:
            places = [f"table {number}"] if len(self.tables) > 1 else []
            places += [] if batch is None else [f"batch {batch + 1} of {self.batches}"]
            places += ["on values whose sums are exact"] if is_probe else []
            raise type(error)(f"{error} ({', '.join(places)})" if places else str(error)) from None

    def require_intact(self) -> None:
        for number, table in enumerate(self.tables):
            with self._naming(number):
                table.require_intact(self.random)

    def later_batches(self, most_bytes: int, most: int) -> list[int]:
        """Return batches after the first, in random order, or the first if it is the only one."""
        count = min(max(most_bytes // (self.operator.bytes_moved or 1), 1), most, self.batches - 1)
        return [1 + int(batch) for batch in self.random.permutation(self.batches - 1)[:count]] or [0]

    def checks(self, batch: int, thorough: bool, undo: ExitStack) -> list[BatchCheck]:
        return [BatchCheck(table, batch, thorough, self.random, undo) for table in self.tables]

    @contextmanager
    def _undoing(self, changes_inputs: bool) -> Iterator[ExitStack]:
        with ExitStack() as undo:
            yield undo
        if changes_inputs:
            self.operator.note_changed_inputs()

    def real(self, batch: int, thorough: bool = False) -> bool:
        """Check the timed calls on the real values, and return whether rounding could have hidden a wrong result."""
        with self._undoing(self.phase == "step" or bool(self.tables[0].max_norm)) as undo:
            checks = self.checks(batch, thorough, undo)
            self._compare(checks, batch, reverse=not thorough and bool(self.random.integers(2)))
            return any(self._is_loose(check) for check in checks)

    def _is_loose(self, check: BatchCheck) -> bool:
        if check.table.dtype != torch.float32:
            return check.table.dtype != torch.float64
        return max(*check.hottest(self.trains), int(check.table.lengths.max())) >= _MANY_TERMS

    def probes(self, batch: int, thorough: bool = False) -> None:
        """Check the same code on values whose sums are exact: first dense ones, then thinner ones for hot rows."""
        number = 0
        count = 1
        while number < count:
            with self._undoing(changes_inputs=True) as undo:
                checks = self.checks(batch, thorough, undo)
                for check in checks:
                    densities = check.probe_densities(self.trains)
                    check.start_probe(densities[min(number, len(densities) - 1)], self.trains)
                    count = max(count, len(densities))
                self._compare(checks, batch, reverse=False, with_output=number == 0)
            number += 1

    def _compare(self, checks: list[BatchCheck], batch: int, reverse: bool, with_output: bool = True) -> None:
        operator = self.operator
        thorough = checks[0].thorough
        is_probe = checks[0].is_probe
        if (first := checks[0]).table.max_norm:
            if not is_probe:
                renorm.lengthen_rows(first)
                operator.note_changed_inputs()
                (output,) = operator.outputs(batch)
                with self._naming(0, batch):
                    renorm.require_renormed(first)
                    first.output(output)
            renorm.shorten_rows(first)
        if is_probe or first.table.max_norm:
            operator.note_changed_inputs()
        if with_output and (thorough or self.phase != "backward"):
            self.compare_outputs(checks, batch, operator.outputs(batch))
        if self.phase == "backward" or (self.phase == "step" and thorough and operator.hides_step_gradients):
            # A timed graph holds the maxima of the rows that it was built on.
            has_other_rows = is_probe or (first.table.max_norm and first.table.mode == "max")
            is_timed = self.phase == "backward" and not has_other_rows
            self.compare_gradients(checks, batch, operator.gradients(batch, is_timed))
        if self.phase == "step":
            updates = [UpdateCheck(check, reverse, operator.case.get("frozen", False)) for check in checks]
            operator.step(batch, reverse)
            for number, update in enumerate(updates):
                with self._naming(number, batch, is_probe):
                    update.finish()

    def compare_outputs(self, checks: list[BatchCheck], batch: int, outputs: Sequence[torch.Tensor]) -> None:
        for number, (check, output) in enumerate(zip(checks, outputs, strict=True)):
            with self._naming(number, batch, check.is_probe):
                check.output(output)

    def compare_gradients(self, checks: list[BatchCheck], batch: int, gradients: Sequence[Gradients]) -> None:
        for number, (check, (of_table, of_weights)) in enumerate(zip(checks, gradients, strict=True)):
            with self._naming(number, batch, check.is_probe):
                if of_table is not None:
                    check.table_gradient(of_table)
                if of_weights is not None:
                    check.weight_gradient(of_weights)
