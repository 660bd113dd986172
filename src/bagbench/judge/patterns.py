"""Says in a few words what a set of cases has in common."""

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
from bagbench.units import format_seconds

Mask = NDArray[np.bool_]

_TIME = "base_seconds"
_TIME_CUTS = (1e-5, 1e-4, 1e-3, 1e-2)
_MOST_CONDITIONS, _MOST_PATTERNS = 3, 3  # More would no longer be a few words.
_MOST_VALUES = 16  # Trying more values of an axis costs time, and invites a fit by chance.
_LEAST_PRECISION = 0.75  # A description misleads unless most of the cases that it picks have the verdict.
_COST_OF_A_CONDITION = 0.04  # It is taken off the F-score, so that chance does not buy a longer description.


def _adjectives() -> list[str]:
    """These axes read as one phrase, with an adjective, then the operator, then the phase."""
    return [*(name for name, axis in known_axes().items() if axis.words), "op", "phase"]


def _sizes() -> list[str]:
    return [name for name, axis in known_axes().items() if axis.is_size]


@dataclass(frozen=True, eq=False)
class _Trait:
    axis: str
    words: str
    holds: Mask
    applies: Mask  # These cases use the axis, whatever their value of it.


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


def _conditions(cases: pd.DataFrame) -> Iterator[_Trait]:
    """Yield the plainest conditions first, since the first of equals is taken."""
    for axis in dict.fromkeys([*_adjectives(), *known_axes()]):
        if axis in cases and axis not in _sizes():
            yield from _on_values(axis, cases[axis])
    for axis in _sizes():
        if axis in cases:
            yield from _on_sizes(axis, cases[axis])
    times = cases[_TIME].to_numpy(float)
    is_timed = ~np.isnan(times)
    for cut in _TIME_CUTS:
        yield _Trait(_TIME, f"calls under {format_seconds(cut)}", times < cut, is_timed)
        yield _Trait(_TIME, f"calls over {format_seconds(cut)}", times >= cut, is_timed)


def _best_description(conditions: list[_Trait], wanted: Mask, unwanted: Mask) -> tuple[list[_Trait], Mask]:
    def score(holds: Mask) -> float:
        hits = (holds & wanted).sum()
        return float(2 * hits / (hits + (holds & unwanted).sum() + wanted.sum()))

    def sets_apart(condition: _Trait, among: Mask) -> bool:
        """The value must gain over merely having the axis, or the condition only stands in for an operator."""
        to_beat = max(score(among), score(among & condition.applies))
        return score(among & condition.holds) >= to_beat + _COST_OF_A_CONDITION

    def picked_by(description: list[_Trait]) -> Mask:
        picked = np.ones(len(wanted), dtype=bool)
        for condition in description:
            picked &= condition.holds
        return picked

    chosen: list[_Trait] = []
    while len(chosen) < _MOST_CONDITIONS:
        picked = picked_by(chosen)
        useful = [condition for condition in conditions if sets_apart(condition, picked)]
        if not useful:
            break
        scores = [score(picked & condition.holds) for condition in useful]
        chosen.append(useful[int(np.argmax(scores))])
    # A later condition can make an earlier one needless.
    for condition in list(chosen):
        others = [other for other in chosen if other is not condition]
        if score(picked_by(others)) >= score(picked_by(chosen)):
            chosen = others
    return chosen, picked_by(chosen)


def _phrase(chosen: list[_Trait], members: pd.DataFrame) -> str:
    lead = " ".join(condition.words for axis in _adjectives() for condition in chosen if condition.axis == axis)
    parts = [lead, *(condition.words for condition in chosen if condition.axis not in _adjectives())]
    varies_in_size = any(members[axis].nunique() > 1 for axis in _sizes() if axis in members)
    if varies_in_size and not any(condition.axis in (*_sizes(), _TIME) for condition in chosen):
        parts.append("all sizes")
    return ", ".join(filter(None, parts))


def common_traits(compared: pd.DataFrame, cases: Mapping[str, Case], verdict: str) -> list[str]:
    """Describe what picks out the cases with this verdict. Inconclusive cases that lean the same way abstain."""
    has_verdict = (compared["verdict"] == verdict).to_numpy()
    change = np.log(compared["ratio"].to_numpy(float)) * (1 if verdict == "slower" else -1)
    unwanted = ~has_verdict & (change <= np.log1p(compared["threshold"].to_numpy(float)))
    if has_verdict.sum() < 2:
        return []
    compared = _without_unused_values(compared, [cases[case_id] for case_id in compared["id"]])
    conditions = list(_conditions(compared))
    traits: list[str] = []
    wanted = has_verdict
    while wanted.sum() >= 2 and len(traits) < _MOST_PATTERNS:
        chosen, holds = _best_description(conditions, wanted, unwanted)
        hits = (holds & wanted).sum()
        if not chosen or hits < 2 or hits / (hits + (holds & unwanted).sum()) < _LEAST_PRECISION:
            break
        members = holds & has_verdict
        traits.append(f"{_phrase(chosen, compared[members])} ({members.sum():,} of {holds.sum():,} such cases)")
        wanted = wanted & ~holds
    return traits
