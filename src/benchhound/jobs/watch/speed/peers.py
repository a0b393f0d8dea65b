"""Which of a group of peers take longer than the others, step after step."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from benchhound.judge.threshold import THRESHOLD
from benchhound.stats.arrays import MAD_TO_SIGMA, Floats, Mask

CLIPPED = 0.1  # of a rank's steps at each end, so that a few hiccups neither make it slow nor hide that it is
_ENOUGH_FOR_A_SPREAD = 8


@dataclass(frozen=True)
class Excess:
    """Each rank's seconds a step beyond the median of its peers."""

    seconds: Floats
    error: Floats
    df: int

    def slow(self, usual: float, alpha: float) -> Mask:
        """Beyond the threshold, surely beyond half of it, and beyond the spread of the ranks that are not slow.

        `usual` is a peer's own time, and `alpha` the chance of naming any one rank wrongly.
        """
        is_sure = self.seconds + stdtrit(self.df, alpha) * self.error > THRESHOLD / 2 * usual
        faster = -self.seconds[self.seconds <= 0]
        spread = MAD_TO_SIGMA * np.median(faster) if len(self.seconds) >= _ENOUGH_FOR_A_SPREAD else 0
        return np.asarray(is_sure & (self.seconds > max(THRESHOLD * usual, -ndtri(alpha) * spread)))

    def upper_bound(self) -> Floats:
        """At 95%."""
        return np.asarray(self.seconds + stdtrit(self.df, 0.95) * self.error)


def usual(values: Floats) -> float:
    """The mean of the middle rank. Of two, it is the faster."""
    return float(np.quantile(values.mean(axis=1), 0.5, method="lower"))


def excess(values: Floats, clip: bool = True) -> Excess:
    """`values` are ranks by steps. Neighbouring steps are alike, so the error is that of the means of batches."""
    # What all ranks have in a step, such as a long batch, is taken from the faster half, which no straggler is in.
    levels = np.median(values, axis=1) if clip else values.mean(axis=1)
    faster = values[levels <= np.quantile(levels, 0.5, method="lower")]
    differences = values - np.median(faster, axis=0)
    if clip:
        low, high = np.quantile(differences, [CLIPPED, 1 - CLIPPED], axis=1, keepdims=True)
        np.clip(differences, low, high, out=differences)
    count = min(30, values.shape[1], round(1.5 * math.sqrt(values.shape[1])))
    batches = np.stack([each.mean(axis=1) for each in np.array_split(differences, count, axis=1)], axis=1)
    means = differences.mean(axis=1)
    # Clipping narrows the values more than it steadies their mean.
    error = batches.std(axis=1, ddof=1) / math.sqrt(count) / (1 - 2 * CLIPPED * clip)
    return Excess(means - np.quantile(means, 0.5, method="lower"), error, count - 1)
