"""Confidence intervals of the mean and of the interquartile mean, made for a handful of runs.

With g of n runs cut at each end, h = n - 2g are left. The runs that are cut count as the nearest
that is left, which gives the Winsorized scores w. Then (Tukey and McLaughlin, 1963)

    error = sqrt(sum((w - mean(w))^2) / (h (h - 1)))
    bounds = centre -+ t * error, with Student's t for h - 1 degrees of freedom

For g = 0 that is Student's interval of the mean. Skewed scores make it miss on the side of their
long tail, so that side gets Johnson's (1978) correction, skew(w) (2 t^2 + 1) / (6 sqrt(n)) errors.
A percentile bootstrap is far too narrow for so few runs.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

CONFIDENCE = 0.95
MEAN, IQM = 0.0, 0.25  # the share of the runs that each estimate cuts at either end


class Estimate(NamedTuple):
    centre: np.ndarray  # [...]
    bounds: np.ndarray | None  # [2, ...]; a single run has none


def estimate(scores: np.ndarray, cut_share: float) -> Estimate:
    """Returns the trimmed mean of [runs, ...] scores over the runs, and its interval."""
    runs, ordered = len(scores), np.sort(scores, axis=0)
    cut = int(cut_share * runs)
    kept = ordered[cut : runs - cut]
    centre = kept.mean(axis=0)
    if runs < 2:
        return Estimate(centre, None)
    winsorized = ordered.clip(kept[0], kept[-1])
    deviations, spread = winsorized - winsorized.mean(axis=0), winsorized.std(axis=0)
    error = spread * np.sqrt(runs / (len(kept) * (len(kept) - 1)))
    t = stats.t.ppf((1 + CONFIDENCE) / 2, len(kept) - 1)
    skew = ((deviations / np.where(spread > 0, spread, 1)) ** 3).mean(axis=0)
    skew *= np.sqrt(runs * (runs - 1)) / max(runs - 2, 1)  # a small sample understates it
    lean = skew * (2 * t**2 + 1) / (6 * np.sqrt(runs))
    reach = np.array([np.minimum(lean, 0) - t, np.maximum(lean, 0) + t])
    return Estimate(centre, centre + reach * error)
