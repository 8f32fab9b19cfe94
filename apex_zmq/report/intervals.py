"""The interquartile mean and percentile bootstrap intervals (Agarwal et al., 2021)."""

from collections.abc import Callable

import numpy as np
from scipy import stats

CONFIDENCE = 0.95


def iqm(scores: np.ndarray, axis: int = 0) -> np.ndarray:
    """Returns the mean of the runs that are left without the best and the worst quarter."""
    return stats.trim_mean(scores, 0.25, axis=axis)


def interval(
    scores: np.ndarray, statistic: Callable[..., np.ndarray] = iqm, resamples: int = 10_000
) -> np.ndarray | None:
    """Returns the [2, ...] bounds for [runs, ...] scores, or None for a single run.

    Whole runs are resampled, with a fixed seed, so the same runs always give the same interval.
    """
    if len(scores) < 2:
        return None
    found = stats.bootstrap(
        (scores,),
        statistic,
        n_resamples=resamples,
        batch=500,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return np.array(found.confidence_interval)
