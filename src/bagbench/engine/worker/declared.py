"""Makes an operator of what a user's benchmark returns: a bare call or a Workload."""

import inspect
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from bagbench.model.operator import Operator, Workload, WrongForm, WrongResult

# Each is a few roundings for the 16-bit types, and about the square root of the precision for the wider ones. That
# allows for long sums in any order.
_TOLERANCES = {torch.float64: 1e-8, torch.float32: 3e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def _pairs(actual: Any, expected: Any, what: str) -> Iterator[tuple[Any, Any, str]]:
    """Yield the tensors and numbers in two results, each pair with its name."""
    if isinstance(expected, Mapping | list | tuple):
        keys = list(expected) if isinstance(expected, Mapping) else range(len(expected))
        if isinstance(expected, Mapping):
            is_alike = isinstance(actual, Mapping) and actual.keys() == expected.keys()
        else:
            is_alike = isinstance(actual, list | tuple) and len(actual) == len(expected)
        if not is_alike:
            kind = type(expected).__name__
            raise WrongForm(f"{what} is {type(actual).__name__}, but the reference is a {kind} of {len(expected)}")
        for key in keys:
            yield from _pairs(actual[key], expected[key], f"{what}[{key!r}]")
    else:
        yield actual, expected, what


def _dense(value: object, what: str) -> torch.Tensor:
    if isinstance(value, np.ndarray | np.generic | numbers.Number):
        value = torch.from_numpy(np.array(value))
    if not isinstance(value, torch.Tensor):
        raise WrongForm(f"{what} is {type(value).__name__}, but only tensors, arrays and numbers can be compared")
    return value.detach().to_dense().cpu()


def _usual_tolerance(dtype: torch.dtype) -> float:
    """The 8-bit types get one rounding."""
    return _TOLERANCES.get(dtype, torch.finfo(dtype).eps) if dtype.is_floating_point else 0.0


def _require_close(actual: torch.Tensor, expected: torch.Tensor, tolerance: float | None, what: str) -> None:
    if actual.shape != expected.shape:
        raise WrongForm(f"{what} has the shape {tuple(actual.shape)}, but the reference has {tuple(expected.shape)}")
    if tolerance is None:
        tolerance = max(_usual_tolerance(tensor.real.dtype) for tensor in (actual, expected))
    if tolerance or actual.dtype != expected.dtype:
        wide = torch.complex128 if actual.is_complex() or expected.is_complex() else torch.float64
        actual = actual.to(wide)
        expected = expected.to(wide)
    # A sum that nearly cancels has the error of its terms, for which the typical value stands in.
    sizes = expected[expected.isfinite() & (expected != 0)].abs() if tolerance else expected.new_empty(0)
    typical = float(sizes.median()) if len(sizes) else 0.0
    is_wrong = ~torch.isclose(actual, expected, tolerance, tolerance * typical) if tolerance else actual != expected
    is_wrong &= ~(actual.isnan() & expected.isnan())
    if count := int(is_wrong.sum()):
        first = tuple(is_wrong.nonzero()[0].tolist())
        raise WrongResult(
            f"{count:,} of {actual.numel():,} values in {what} differ from the reference by more than {tolerance:g} "
            f"of its size: at {list(first)} it is {actual[first].item():.6g}, not {expected[first].item():.6g}"
        )


class DeclaredOperator(Operator):
    def __init__(self, returned: object) -> None:
        self.workload = workload = returned if isinstance(returned, Workload) else Workload(returned)  # type: ignore[arg-type]
        if not callable(workload.call):
            raise WrongForm(
                f"it returns {type(workload.call).__name__} in place of the call to time. Return a function, "
                "as in `return lambda: work(inputs)`"
            )
        for name in ("reference", "reset"):
            if not (getattr(workload, name) is None or callable(getattr(workload, name))):
                raise WrongForm(f"its {name} is not a function. Write {name}=lambda: ...")
        for name in ("bytes", "tolerance"):
            value = getattr(workload, name)
            if not (value is None or (isinstance(value, numbers.Real) and 0 <= float(value) < np.inf)):
                raise WrongForm(f"its {name} is {value!r}, but must be a number that is not negative")
        if inspect.isgeneratorfunction(workload.call) or inspect.iscoroutinefunction(workload.call):
            raise WrongForm("its call has `yield` or `async`, so calling it does no work. Return a plain function")
        self.calls = [workload.call]
        self.reset = workload.reset
        self.is_checked = workload.reference is not None
        self.bytes_moved = None if workload.bytes is None else int(workload.bytes)

    def first_call(self) -> None:
        """A call that overwrites its inputs may hide its own fault from every later check."""
        self.check()
        if self.reset:
            self.reset()

    def check(self) -> None:
        """The reference goes first and is copied, so that it sees the inputs of a call that changes them."""
        reference = self.workload.reference
        if self.reset:
            self.reset()
        if reference is None:
            self.workload.call()
            return
        expected = _copied(reference())
        for actual, wanted, what in _pairs(self.workload.call(), expected, "the output"):
            _require_close(_dense(actual, what), _dense(wanted, "the reference"), self.workload.tolerance, what)

    def recheck(self) -> None:
        if self.is_checked:
            self.check()


def _copied(result: Any) -> Any:
    if isinstance(result, Mapping):
        return {key: _copied(value) for key, value in result.items()}
    if isinstance(result, list | tuple):
        return list(map(_copied, result))
    return _dense(result, "the reference").clone()
