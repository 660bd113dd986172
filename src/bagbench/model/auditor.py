"""An auditor holds a user's kernel to the work that it is timed for. docs/kernels.md describes the audit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

Call = Callable[[], object]
Stopwatch = Callable[[Sequence[Call]], float]  # A stopwatch makes the calls, and returns the seconds of one.


class Auditor(ABC):
    result_bytes: int  # The most bytes that the result of one call takes.
    # The relative errors against float64, of the kernel and of torch's function. A key is like "float32 output".
    errors: dict[str, tuple[float, float]]

    @abstractmethod
    def call(self, number: int) -> Call:
        """Return the timed call with this number, in a form that returns all that the kernel computed."""

    @abstractmethod
    def require_right(self, numbers: Sequence[int], results: Sequence[object]) -> None:
        """Raise WrongResult unless these calls, which have only just ended, gave the right results."""

    @abstractmethod
    def require_no_gain_from_usual_inputs(self, stopwatch: Stopwatch) -> None:
        """Raise BrokenRule if the kernel is much faster on the case's own inputs than on new ones like them."""
