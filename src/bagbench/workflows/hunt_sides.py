"""Turns the words and sides of a hunt into the spaces of the new side, and into the base's case for each point."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from bagbench.engine import capacity, host
from bagbench.engine.inspection import WorkerInspector
from bagbench.errors import InputError
from bagbench.model.benchmark import Benchmark
from bagbench.model.case import Case
from bagbench.model.parameters import Point
from bagbench.model.variant import Variant
from bagbench.search.space import CaseSpace
from bagbench.sweeps.overrides import SideOverrides
from bagbench.sweeps.points import CaseMaker
from bagbench.workflows.examining import MOST_BYTES, Held, held_values, with_operators

# Both are choices. Two sides hold a case at the same time, and a confirmation's workers start beside them.
_SHARE_OF_FREE_MEMORY = 1 / 8
_CACHES_IN_A_CASE = 24


def _axis_of(word: str) -> str:
    axis, sign, _ = word.partition("=")
    return axis.strip().lower() if sign else "op"


def _with_enough_cores(benchmark: Benchmark, held: Held) -> Held:
    """Without the cores for two threads, `threads` stays at 1."""
    cores = len(host.ranked_cores())
    threads = held.get("threads", benchmark.axes["threads"].space)
    reasons = [capacity.why_too_few_cores(int(str(count)), cores, host.cpu_quota(), {}) for count in threads]
    if "threads" in held and any(reasons):
        raise InputError(f"A case {next(filter(None, reasons))}. Give fewer threads.")
    return {**held, "threads": [1]} if any(reasons) else held


@dataclass(frozen=True)
class HuntedSpace:
    space: CaseSpace
    smaller_space: CaseSpace  # Failures are traced in this one.


class HuntSides:
    def __init__(
        self,
        words: Sequence[str],
        base: Variant,
        new: Variant,
        maker: CaseMaker,
        base_maker: CaseMaker,
        inspector: WorkerInspector,
    ) -> None:
        """An axis that only one side sets has its typed value, or else its default, on the other."""
        typed = {_axis_of(word): word for word in with_operators(words, [*base.overrides, *new.overrides])}
        SideOverrides("new", new.overrides, maker, inspector)  # Refuse a word that is not AXIS=VALUE.
        set_on_new = {_axis_of(word): word for word in new.overrides}
        set_on_base = {_axis_of(word): word for word in base.overrides}
        self._set_axes = set_on_new.keys() | set_on_base.keys()
        for axis in sorted(set_on_new.keys() & typed.keys() - set_on_base.keys()):
            value = typed[axis].rpartition("=")[2]
            if "," in value:
                raise InputError(
                    f"{axis} has several values beside --new-set. Choose one with --base-set {axis}=VALUE."
                )
            set_on_base[axis] = f"{axis}={value}"
        self._defaulted_on_base = set_on_new.keys() - set_on_base.keys()
        self._base_overrides = SideOverrides("base", list(set_on_base.values()), base_maker, inspector)
        unset_words = [word for word in with_operators(words) if _axis_of(word) not in set_on_new]
        grids = held_values([*unset_words, *new.overrides], maker, inspector)
        most_bytes = min(int(_SHARE_OF_FREE_MEMORY * host.free_memory()), _CACHES_IN_A_CASE * host.cache_bytes())
        self.spaces = [self._hunted(benchmark, held, maker, most_bytes) for benchmark, held in grids]
        self._by_op = {hunted.space.plain["op"]: hunted.space for hunted in self.spaces}
        for hunted in self.spaces:
            self._require_base_case(hunted.space)

    def _hunted(self, benchmark: Benchmark, held: Held, maker: CaseMaker, most_bytes: int) -> HuntedSpace:
        defaults = {axis: [benchmark.defaults[axis]] for axis in self._set_axes & benchmark.axes.keys()}
        held = _with_enough_cores(benchmark, {**defaults, **held})
        make = partial(maker.make, benchmark)
        return HuntedSpace(
            CaseSpace(benchmark, held, make, max(most_bytes, MOST_BYTES)), CaseSpace(benchmark, held, make, MOST_BYTES)
        )

    def _base_case_or_reason(self, point: Point) -> Case | str:
        space = self._by_op[point["op"]]
        defaults = {axis: space.benchmark.defaults[axis] for axis in self._defaulted_on_base & point.keys()}
        case = space.any_case(point | defaults)
        return self._base_overrides.apply(case) if self._set_axes else case

    def _require_base_case(self, space: CaseSpace) -> None:
        points = [space.plain, *space.boundary_points(space.plain, with_sizes=False)]
        results = list(map(self._base_case_or_reason, points))
        self._base_overrides.refuse_unknown_axes()
        if all(isinstance(result, str) for result in results):
            raise InputError(f"The base has no case of {space.plain_case.op}: {results[0]}. Change --base-set.")

    def base_case(self, point: Point) -> Case | None:
        result = self._base_case_or_reason(point)
        return None if isinstance(result, str) else result
