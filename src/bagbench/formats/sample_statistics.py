"""Computes the `stats` of a stored benchmark, by pytest-benchmark's definitions, so that its tools show our runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_TUKEYS_FENCE = 1.5  # A sample is an outlier if it lies this many interquartile ranges beyond a quartile.


def sample_statistics(seconds: Sequence[float]) -> dict[str, Any]:
    samples = np.array(seconds, dtype=float)
    mean = float(samples.mean())
    deviation = float(samples.std(ddof=1)) if len(samples) > 1 else 0
    stddev_outliers = int(np.count_nonzero((samples < mean - deviation) | (samples > mean + deviation)))

    # pytest-benchmark's rules for odd and even counts come to Hazen's quartiles.
    first_quartile, third_quartile = np.quantile(samples, [0.25, 0.75], method="hazen").tolist()
    interquartile_range = third_quartile - first_quartile
    reach = _TUKEYS_FENCE * interquartile_range
    within_fences = samples[(samples >= first_quartile - reach) & (samples <= third_quartile + reach)]
    iqr_outliers = len(samples) - len(within_fences)
    return {
        "min": float(samples.min()),
        "max": float(samples.max()),
        "mean": mean,
        "stddev": deviation,
        "rounds": len(samples),
        "median": float(np.median(samples)),
        "iqr": interquartile_range,
        "q1": first_quartile,
        "q3": third_quartile,
        "iqr_outliers": iqr_outliers,
        "stddev_outliers": stddev_outliers,
        "outliers": f"{stddev_outliers};{iqr_outliers}",
        "ld15iqr": float(within_fences.min()),
        "hd15iqr": float(within_fences.max()),
        "ops": 1 / mean if mean else 0,
        "total": float(samples.sum()),
    }
