"""Says in a few words what the cases with one verdict have in common.

A description is a few traits, such as "sparse" and "dim from 128". They are chosen one by one, for the best F-score.
The cases that a description leaves out may then get one of their own.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bagbench.model.axis import PHASES
from bagbench.model.case import Case
from bagbench.model.suite import known_axes
from bagbench.model.verdict import Kind
from bagbench.units import format_seconds

Mask = NDArray[np.bool_]

_TIME = "base_seconds"
# The limits are all choices.
_TIME_CUTS = (1e-5, 1e-4, 1e-3, 1e-2)
_MOST_TRAITS = 3  # More would no longer be a few words.
_MOST_DESCRIPTIONS = 3
_MOST_VALUES = 16  # Trying more values of an axis costs time, and invites a fit by chance.
_LEAST_PRECISION = 0.75  # A description misleads unless most of the cases that it picks have the verdict.
_COST_OF_A_TRAIT = 0.04  # A trait must add this to the F-score, so that chance does not buy a longer description.


def _phrase_axes() -> list[str]:
    """Return the axes that read as one phrase: the adjectives, then the operator, then the phase."""
    return [*(name for name, axis in known_axes().items() if axis.words), "op", "phase"]


def _size_axes() -> list[str]:
    return [name for name, axis in known_axes().items() if axis.is_size]


@dataclass(frozen=True, eq=False)
class _Trait:
    axis: str
    words: str
    holds: Mask
    applies: Mask  # The cases that use the axis, whatever their value of it.


def _words(axis: str, value: object) -> str:
    if axis in known_axes() and value in known_axes()[axis].words:
        return known_axes()[axis].words[value]  # type: ignore[index]
    if isinstance(value, bool | np.bool_):
        return f"{'with' if value else 'without'} {axis}"
    return str(value) if axis == "op" or known_axes()[axis].needs_no_name else f"{axis} {value}"


def _without_unused_values(compared: pd.DataFrame, cases: Sequence[Case]) -> pd.DataFrame:
    """Blank the value of each axis that means nothing to its case, and so only stands at its default."""
    unused = [case.benchmark.unused_axes(case.to_dict()) for case in cases]
    blanked = compared.copy()
    for axis in set(compared.columns) & set().union(*unused):
        is_unused = np.array([axis in axes for axes in unused])
        blanked[axis] = compared[axis].astype(object).mask(is_unused)
    return blanked


def _on_values(axis: str, column: "pd.Series[Any]") -> Iterator[_Trait]:
    values = column.dropna().unique()
    if len(values) > _MOST_VALUES:
        return
    applies = column.notna().to_numpy(bool)
    for value in values:
        yield _Trait(axis, _words(axis, value), column.isin([value]).to_numpy(bool), applies)
    if axis == "phase":
        # Neighbouring phases share work. Any other pair would only invite a fit by chance.
        for pair in pairwise(PHASES):
            yield _Trait(axis, " or ".join(pair), column.isin(pair).to_numpy(bool), applies)


def _on_sizes(axis: str, column: "pd.Series[Any]") -> Iterator[_Trait]:
    sizes = pd.to_numeric(column, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    applies = ~np.isnan(sizes)
    steps = np.unique(sizes[applies])
    for step in steps[:: 1 + len(steps) // _MOST_VALUES]:
        yield _Trait(axis, f"{axis} up to {step:,.0f}", sizes <= step, applies)
        yield _Trait(axis, f"{axis} from {step:,.0f}", sizes >= step, applies)


def _possible_traits(cases: pd.DataFrame) -> Iterator[_Trait]:
    """Yield the plainest traits first, since the first of equals is taken."""
    for axis in dict.fromkeys([*_phrase_axes(), *known_axes()]):
        if axis in cases and axis not in _size_axes():
            yield from _on_values(axis, cases[axis])
    for axis in _size_axes():
        if axis in cases:
            yield from _on_sizes(axis, cases[axis])
    times = cases[_TIME].to_numpy(float)
    is_timed = ~np.isnan(times)
    for cut in _TIME_CUTS:
        yield _Trait(_TIME, f"calls under {format_seconds(cut)}", times < cut, is_timed)
        yield _Trait(_TIME, f"calls over {format_seconds(cut)}", times >= cut, is_timed)


def _best_description(traits: list[_Trait], wanted: Mask, unwanted: Mask) -> tuple[list[_Trait], Mask]:
    def score(holds: Mask) -> float:
        hits = (holds & wanted).sum()
        return float(2 * hits / (hits + (holds & unwanted).sum() + wanted.sum()))

    def sets_apart(trait: _Trait, among: Mask) -> bool:
        """The value must gain over merely having the axis, or the trait only stands in for an operator."""
        to_beat = max(score(among), score(among & trait.applies))
        return score(among & trait.holds) >= to_beat + _COST_OF_A_TRAIT

    def picked_by(description: list[_Trait]) -> Mask:
        picked = np.ones(len(wanted), dtype=bool)
        for trait in description:
            picked &= trait.holds
        return picked

    chosen: list[_Trait] = []
    while len(chosen) < _MOST_TRAITS:
        picked = picked_by(chosen)
        useful = [trait for trait in traits if sets_apart(trait, picked)]
        if not useful:
            break
        scores = [score(picked & trait.holds) for trait in useful]
        chosen.append(useful[int(np.argmax(scores))])
    # A later trait can make an earlier one needless.
    for trait in list(chosen):
        others = [other for other in chosen if other is not trait]
        if score(picked_by(others)) >= score(picked_by(chosen)):
            chosen = others
    return chosen, picked_by(chosen)


def _phrase(chosen: list[_Trait], members: pd.DataFrame) -> str:
    lead = " ".join(trait.words for axis in _phrase_axes() for trait in chosen if trait.axis == axis)
    parts = [lead, *(trait.words for trait in chosen if trait.axis not in _phrase_axes())]
    varies_in_size = any(members[axis].nunique() > 1 for axis in _size_axes() if axis in members)
    if varies_in_size and not any(trait.axis in (*_size_axes(), _TIME) for trait in chosen):
        parts.append("all sizes")
    return ", ".join(filter(None, parts))


def common_traits(compared: pd.DataFrame, cases: Mapping[str, Case], verdict: str) -> list[str]:
    """Describe what picks out the cases with this verdict. Inconclusive cases that lean the same way abstain."""
    has_verdict = (compared["verdict"] == verdict).to_numpy()
    if has_verdict.sum() < 2:
        return []
    change = np.log(compared["ratio"].to_numpy(float))
    if verdict != Kind.SLOWER.value:
        change = -change
    unwanted = ~has_verdict & (change <= np.log1p(compared["threshold"].to_numpy(float)))
    compared = _without_unused_values(compared, [cases[case_id] for case_id in compared["id"]])
    traits = list(_possible_traits(compared))
    descriptions: list[str] = []
    undescribed = has_verdict
    while undescribed.sum() >= 2 and len(descriptions) < _MOST_DESCRIPTIONS:
        chosen, picked = _best_description(traits, undescribed, unwanted)
        hits = (picked & undescribed).sum()
        misses = (picked & unwanted).sum()
        if not chosen or hits < 2 or hits / (hits + misses) < _LEAST_PRECISION:
            break
        members = picked & has_verdict
        descriptions.append(f"{_phrase(chosen, compared[members])} ({members.sum():,} of {picked.sum():,} such cases)")
        undescribed = undescribed & ~picked
    return descriptions
