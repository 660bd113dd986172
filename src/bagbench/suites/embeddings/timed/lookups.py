"""Every operator on tables holds a case's tensors and timed calls in this form, so one check serves them all."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

from bagbench.model.operator import Call
from bagbench.suites.embeddings.inputs.lookup import Lookup
from bagbench.suites.embeddings.tables import Spec


class Scale(NamedTuple):
    """The weights that scale one table's lookups. `values` holds what they began as."""

    tensor: torch.Tensor
    values: NDArray[Any]
    # `entries` selects the weights for a batch's ids. With None, each lookup has its own.
    entries: Callable[[Any], Any] | None = None
    is_updated: bool = False


class Lookups:
    """Each list has an entry for each table, except that `scales` is empty where nothing is weighted."""

    inputs: Sequence[Lookup]
    tables: Sequence[torch.Tensor]
    grad_output: Any  # The output's gradient has the form of a forward call's result.
    scales: Sequence[Scale] = ()
    layer: Any = None  # The tables belong to this Layer, if they have one.
    optimizers: Sequence[torch.optim.Optimizer] = ()
    other_arrays: Sequence[NDArray[Any]] = ()  # Inputs that are not in `inputs`, and go into the digest too.

    def __init__(self, case: Spec) -> None:
        self.case = case
        if case["deterministic"]:
            torch.use_deterministic_algorithms(True)  # The worker undoes this when it lets go of the case.

    @property
    def learned(self) -> list[torch.Tensor]:
        return [tensor for tensor in (*self.tables, *(scale.tensor for scale in self.scales)) if tensor.requires_grad]

    def backward_of(self, forward: Call) -> Call:
        # Unlike .backward(), this accumulates nothing from call to call.
        backward = partial(torch.autograd.grad, forward(), self.learned, self.grad_output, retain_graph=True)
        case = self.case
        if case.get("coalesce"):
            return lambda: coalesced(*backward())
        return backward

    def _output_and_gradients(self, forward: Call) -> tuple[Any, Sequence[torch.Tensor]]:
        """Do the work of a step, without its update."""
        output: Any = forward()
        gradients = torch.autograd.grad(output, self.learned, self.grad_output)
        return output, coalesced(*gradients) if self.case.get("coalesce") else gradients

    def call_with_results(self, forward: Call) -> Call:
        """Return a call of the case's phase that returns all that it computes. A step's leaves out the update."""
        if self.case["phase"] == "backward":
            return self.backward_of(forward)
        if self.case["phase"] == "step":
            return partial(self._output_and_gradients, forward)
        return forward

    def renew_graphs(self) -> None:
        """Autograd refuses a graph whose inputs have changed since it was built."""
        if self.case["phase"] == "backward":
            self.calls[:] = map(self.backward_of, self.forwards)

    def steps(self) -> list[Call]:
        """Return a step on each batch, and then one that undoes it, so that the values stay in range."""
        raise NotImplementedError("this operator has no step")

    def timing(self, bind: Callable[[Any], Iterable[Call]], kernel: Any) -> "Lookups":
        """Make the calls of the case's phase. `bind` takes a kernel, and returns its forward call for each batch."""
        case = self.case
        self.bind = bind
        self.forwards = list(bind(kernel))
        if "impl_function" in case and case["phase"] != "forward":
            require_gradient(self.forwards[0]())
        if case["phase"] == "forward":
            self.calls = list(self.forwards)
        elif case["phase"] == "backward":
            self.calls = list(map(self.backward_of, self.forwards))
        else:
            self.calls = self.steps()
        return self


def coalesced(of_table: torch.Tensor, *others: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return of_table.coalesce() if of_table.is_sparse else of_table, *others


def require_gradient(output: Any) -> None:
    for tensor in output if isinstance(output, list) else [output]:
        if isinstance(tensor, torch.Tensor) and not tensor.requires_grad:
            raise NotImplementedError("its output has no gradient, so it supports only the forward phase")
