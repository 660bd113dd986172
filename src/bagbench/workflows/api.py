"""`bagbench.run`, `bagbench.ab` and `bagbench.hunt`, which measure from Python as the commands of those names do."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from bagbench.engine.builds import check_build, reference_variants, variant_for
from bagbench.engine.inspection import WorkerInspector
from bagbench.errors import InputError
from bagbench.formats import findings
from bagbench.formats.frame import to_frame
from bagbench.formats.reader import PathLike
from bagbench.judge.thresholds import DEFAULT_THRESHOLD, Thresholds, ThresholdSpec
from bagbench.limits import MOST_PROCESSES, require_budget
from bagbench.model.run import Run
from bagbench.model.settings import HUNT_BUDGET
from bagbench.model.sweep import Sweep
from bagbench.model.values import whole_number
from bagbench.model.variant import Variant
from bagbench.render.progress import warn
from bagbench.sweeps.files import load_sweep
from bagbench.sweeps.overrides import with_overrides
from bagbench.sweeps.selection import own_axes_of, select
from bagbench.sweeps.words import source_of, words_of
from bagbench.units import read_least_ratio
from bagbench.workflows.ab import measure_pair
from bagbench.workflows.hunt import HuntRequest, run_hunt
from bagbench.workflows.run import require_something_measured, run_sweep
from bagbench.workflows.run_request import RESULTS_FOLDER, ChosenSettings, RunRequest

Side = PathLike | Mapping[str, Any] | None


def _load_sweep(sweep: PathLike | None, axes: Mapping[str, Any], inspector: WorkerInspector) -> Sweep:
    if sweep is None:
        source = source_of(words_of(axes)) if axes else "default"
        return load_sweep(source, inspector=inspector)
    loaded = load_sweep(os.fspath(sweep), inspector=inspector)
    selected = select(loaded, where=[" ".join(words_of(axes))])
    if "device" not in axes:
        return selected
    named_devices = {case["device"] for case in selected.cases}
    return replace(selected, required_devices=selected.required_devices | named_devices)


def _warn_of_untimed(run: Run) -> None:
    """Name the failed cases. If nothing was measured, name every case, since the error refers to their reasons."""
    untimed = run.having("failed") if run.having("measured") else run.outcomes.values()
    warn([f"{outcome.case.id} is {outcome.status}: {outcome.reason}" for outcome in untimed])


def run(
    sweep: PathLike | None = None, *, processes: int | None = None, reference: PathLike | None = None, **axes: Any
) -> pd.DataFrame:
    """Measure, store the run under results/, and return the rows that `load_results` would.

    Without `sweep`, the axes make one, as in `run(op=NAME, threads=[1, 2])`. With it, they select among its cases.
    `reference` is a fixed build to take turns with.
    """
    if processes is not None:
        try:
            processes = whole_number(1, MOST_PROCESSES)(processes)
        except InputError as error:
            raise InputError(f"processes: {error}") from None
    with WorkerInspector() as inspector:
        selected = _load_sweep(sweep, axes, inspector)
    reference_builds = [] if reference is None else [os.fspath(reference)]
    request = RunRequest(
        selected,
        ChosenSettings(processes=processes),
        references=reference_variants(reference_builds, None),
        folder=RESULTS_FOLDER,
    )
    finished = run_sweep(request)
    _warn_of_untimed(finished)
    require_something_measured(finished, selected)
    return to_frame([finished])


def _build(side: Side) -> str | None:
    return None if side is None or isinstance(side, Mapping) else os.fspath(side)


def _variant(name: str, side: Side, usual_build: PathLike | None = None) -> Variant:
    variant = variant_for(name, _build(side) or _build(usual_build))
    if not isinstance(side, Mapping):
        return variant
    overrides = words_of({axis: [value] for axis, value in side.items()})
    return replace(variant, overrides=tuple(overrides))


def ab(
    base: Side,
    new: Side,
    sweep: PathLike | None = None,
    *,
    threshold: ThresholdSpec = DEFAULT_THRESHOLD,
    budget: float | None = None,
    **axes: Any,
) -> pd.DataFrame:
    """Measure two variants side by side, store both runs under results/, and return what `compare_runs` would.

    A side is a build, a dict of axes for that side alone, or None for this interpreter. `sweep` and the axes are as
    for `run`, and `budget` is in seconds.
    """
    if budget is not None:
        require_budget(budget)
    for side in (base, new):
        if build := _build(side):
            check_build(build)
    with WorkerInspector(lambda: _variant("new", new)) as inspector:
        selected = _load_sweep(sweep, axes, inspector)
        thresholds = Thresholds(threshold, own_axes=own_axes_of(selected.cases))
        base_variant = _variant("base", base)
        new_variant = _variant("new", new)
        selected = with_overrides(selected, base_variant.overrides, new_variant.overrides, inspector)
    settings = ChosenSettings().completed(selected)
    comparison = measure_pair(selected, (base_variant, new_variant), settings, thresholds, budget, RESULTS_FOLDER)
    comparison.frame.attrs["warnings"] = [*selected.dropped_notes(), *comparison.warnings]
    return comparison.frame


def hunt(
    op: str | None = None,
    *,
    base: Side = None,
    new: Side = None,
    build: PathLike | None = None,
    budget: float = HUNT_BUDGET,
    seed: int = 0,
    threshold: float | str | None = None,
    **axes: Any,
) -> pd.DataFrame:
    """Search for the cases that are slower, faster or wrong, and return a row for each confirmed finding.

    `base` and `new` are sides as for `ab`. Without either, the hunt is for the cliffs of `build`. An axis that is given
    is held to those values. `budget` is in seconds, and `threshold` is a share, or a factor such as "2x". `attrs` has
    the other keys of the command's JSON.
    """
    require_budget(budget)
    if build is not None and (_build(base) or _build(new)):
        raise InputError("Give build for the cliffs of one build, or base and new for two, and not both.")
    least_ratio = None if threshold is None else read_least_ratio(threshold)
    words = tuple(words_of(axes if op is None else {"op": op, **axes}))
    base_variant = None if base is None and new is None else _variant("base", base, build)
    result = run_hunt(HuntRequest(words, _variant("new", new, build), base_variant, budget, seed, least_ratio))
    if result.was_interrupted:
        raise KeyboardInterrupt
    warn(result.warnings)
    return findings.to_frame(result)
