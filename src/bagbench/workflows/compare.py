"""Compare two stored runs."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from bagbench.formats.reader import PathLike, read_newest
from bagbench.formats.renames import under_new_names
from bagbench.judge.comparison import Comparison
from bagbench.judge.thresholds import DEFAULT_THRESHOLD, FOREIGN_THRESHOLD, Thresholds, ThresholdSpec


def compare_files(base: PathLike, new: PathLike, thresholds: Thresholds) -> Comparison:
    before = read_newest(Path(base))
    after = read_newest(Path(new))
    return Comparison(under_new_names(before, after), after, thresholds)


def compare_runs(
    base: PathLike,
    new: PathLike,
    threshold: ThresholdSpec = DEFAULT_THRESHOLD,
    *,
    foreign_threshold: float | str = FOREIGN_THRESHOLD,
    metric_thresholds: Mapping[str, float | str] | None = None,
) -> pd.DataFrame:
    """Return the verdicts, with a row for each case in either run. `attrs["warnings"]` lists what weakens them.

    `base` and `new` are files, or folders that stand for their newest run. `threshold` is a share, or a mapping from
    -k expressions to shares, in which "" stands for every other case. `metric_thresholds` maps a metric's
    name to its share.
    """
    comparison = compare_files(base, new, Thresholds(threshold, foreign_threshold, metric_thresholds))
    comparison.frame.attrs["warnings"] = comparison.warnings
    return comparison.frame
