"""Lays out the ratio along one axis as a small chart. The page's template draws it as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from bagbench.model.finding import Curve
from bagbench.model.values import Value
from bagbench.search.conditions import spelled
from bagbench.units import format_ratio

_MOST_TICKS = 5


class Dot(NamedTuple):
    x: float
    y: float
    is_inside: bool  # The finding's condition holds at this value.
    words: str


class Tick(NamedTuple):
    position: float
    words: str


def _spread(value: float, values: Sequence[float], first: float, last: float) -> float:
    return round(first + (last - first) * (value - min(values)) / (max(values) - min(values)), 1)


def _size_ticks(sizes: Sequence[int]) -> list[int]:
    powers = [2**exponent for exponent in range(max(sizes).bit_length()) if 2**exponent >= min(sizes)]
    if len(powers) < 2:
        return [min(sizes), max(sizes)]
    return powers[:: math.ceil(len(powers) / _MOST_TICKS)]


def _ratio_ticks(ratios: Sequence[float]) -> list[float]:
    """Label the ends and no change, but no end that would overlap the label of no change."""
    span = math.log(max(ratios) / min(ratios))
    return [1.0, *(end for end in (min(ratios), max(ratios)) if abs(math.log(end)) > span / 8)]


@dataclass(frozen=True)
class RatioChart:
    """Ratios, and sizes that are all positive, lie on logarithmic scales."""

    width: ClassVar[int] = 340
    height: ClassVar[int] = 170
    left: ClassVar[int] = 52
    bottom: ClassVar[int] = 142

    axis: str
    dots: Sequence[Dot]
    x_ticks: Sequence[Tick]
    y_ticks: Sequence[Tick]  # The first is that of no change.

    @classmethod
    def of(cls, curve: Curve) -> "RatioChart":
        values = list(curve.ratios)
        sizes = [value for value in values if type(value) is int and value > 0]
        places: dict[Value, float]
        if len(sizes) == len(values):
            places = {value: math.log(value) for value in sizes}
            labelled = {f"{size:,}": math.log(size) for size in _size_ticks(sizes)}
            span = list(places.values())
        else:
            places = {value: place for place, value in enumerate(values)}
            labelled = {spelled(value): place for value, place in places.items()}
            span = [-0.3, len(values) - 0.7]
        ratios = [1.0, *curve.ratios.values()]
        heights = [math.log(1.05), *map(math.log, ratios)]

        def x_of(place: float) -> float:
            return _spread(place, span, cls.left + 12, cls.width - 28)

        def y_of(ratio: float) -> float:
            return _spread(math.log(ratio), heights, cls.bottom - 10, 12)

        dots = [
            Dot(x_of(places[value]), y_of(ratio), value in curve.inside, f"{spelled(value)}: {format_ratio(ratio)}")
            for value, ratio in curve.ratios.items()
        ]
        x_ticks = [Tick(x_of(place), words) for words, place in labelled.items()]
        return cls(
            curve.axis, dots, x_ticks, [Tick(y_of(ratio), format_ratio(ratio)) for ratio in _ratio_ticks(ratios)]
        )
