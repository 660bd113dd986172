"""Finds the cases of a history in which only some calls became slow, or ceased to be. Medians hide that.

A neighbour's bursts also make slow samples, but in all cases of a run. A build makes them in the same case, in process
after process.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

from bagbench.stats.groups import Floats
from bagbench.stats.intervals import ERROR_RATE
from bagbench.stats.slow_calls import MORE_THAN_ONE_STALL
from bagbench.stats.stored import STALL_DRIFT

# A process is uneven when its mean lies this far above its median. Among three samples, one must be 60% slower.
UNEVEN_RATIO = 1.2
# A neighbour strikes some cases more often than others, so the rate to beat is this many times the one that was seen.
_MARGIN = 2.0  # A choice.
_FEWEST_TO_SHOW_STALLS = 10  # With fewer, the worst tenth would be a single case.


def usual_stall(excesses: Floats) -> float:
    """Estimate how far stalls commonly lift a mean on this machine, from the excesses of many cases and runs."""
    return max(float(np.quantile(excesses, 0.9)), 0.0) if len(excesses) >= _FEWEST_TO_SHOW_STALLS else 0.0


def is_suspicious(gap: Floats, error: Floats) -> NDArray[np.bool_]:
    """Tell whether one run's mean rose by more than one stalled process would explain."""
    return np.asarray(gap > MORE_THAN_ONE_STALL * np.hypot(error, STALL_DRIFT))


def _rises(uneven: Floats, processes: Floats) -> NDArray[np.bool_]:
    """Tell whether, from some run on, more of a case's processes are uneven than its past or other cases explain."""
    runs, cases = uneven.shape
    past, past_total = (np.cumsum(counts, axis=0)[:-1] for counts in (uneven, processes))
    since = uneven.sum(axis=0) - past
    since_total = processes.sum(axis=0) - past_total
    others, others_total = (counts.sum(axis=1, keepdims=True) - counts for counts in (since, since_total))
    usual = np.maximum((past + 1) / (past_total + 2), others / np.maximum(others_total, 1))
    # The p-value is the upper tail of the binomial law.
    p_values = betainc(np.maximum(since, 1), since_total - since + 1, np.minimum(_MARGIN * usual, 1))
    possible_starts = np.arange(runs - 1, 0, -1)[:, None]
    return np.asarray(((since > 0) & (p_values < ERROR_RATE / 4 / max(cases, 1) / possible_starts)).any(axis=0))


def changed_in_evenness(uneven: Floats, processes: Floats) -> NDArray[np.bool_]:
    """Mark the cases whose share of uneven processes changed. Both arrays hold counts, with a row for each run."""
    return _rises(uneven, processes) | _rises(uneven[::-1], processes[::-1])
