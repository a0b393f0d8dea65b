"""What is normal for each metric: its centre, its spread and the weight of its tail, learnt from the peers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

LEAST_SPREAD = 0.01  # a fleet tighter than this does not make smaller differences matter
# Student's t by 1 / degrees of freedom: its upper quartile, and two far quantiles as multiples of that.
_HEAVINESS = (1 / 20, 1 / 10, 1 / 6, 1 / 4, 1 / 3, 1 / 2)
_QUARTILE = (0.687, 0.700, 0.718, 0.741, 0.765, 0.816)
_FAR = {0.99: (3.68, 3.95, 4.38, 5.06, 5.94, 8.53), 0.999: (5.17, 5.92, 7.26, 9.68, 13.35, 27.34)}
_USUAL_HEAVINESS = 1 / 6
# What `_deviation` gives, as a geometric mean, for 3, 4, ... normal values with a standard deviation of 1.
_NORMAL_DEVIATION = (0.29, 0.57, 0.45, 0.62, 0.52, 0.64, 0.56, 0.65, 0.58, 0.65, 0.60, 0.66, 0.61, 0.66, 0.62)


@dataclass(frozen=True)
class Series:
    """One metric of one device, across the peers."""

    pool: Hashable  # the same metric on every device
    family: Hashable  # metrics that one fault would slow together
    device: Hashable  # None for the peer as a whole
    higher: bool
    usual_spread: float = 0.02  # assumed until the data say otherwise
    weight: float = 1.0  # its family's share of the false alarms
    resolution: float = 0.0  # of a value that was printed with few decimals


@dataclass(frozen=True, eq=False)
class Noise:
    """Losses follow Student's t."""

    losses: Floats  # series by peers: how much worse than expected, about 0.1 for 10%; NaN where unknown
    expected: Floats
    scale: Floats
    freedom: Floats


def learn(values: Floats, series: Sequence[Series], baseline: Floats | None = None) -> Noise:
    """`values` is series by peers, positive or NaN. Where a baseline is better than the centre, it is expected."""
    sign = np.array([-1 if each.higher else 1 for each in series], np.float32)
    with np.errstate(all="ignore"):
        losses = np.log(values).astype(np.float32, copy=False) * sign[:, None]
        counts = np.count_nonzero(~np.isnan(losses), axis=1)
        ordered = np.sort(losses, axis=1)
        # Of two, the better is the reference: hardware has no way to be too fast.
        centre = (_at(ordered, (counts - 1) // 2) + _at(ordered, np.where(counts > 2, counts // 2, 0))) / 2
        del ordered
        losses -= centre[:, None]
        deviation = _deviation(losses, counts)
        spread, freedom = _spreads(deviation, counts, series)
        freedom *= _assurance(losses, deviation, counts, spread)
        typical = _typical_peers(losses, spread)
        additive = (sign < 0) & _is_additive(losses, spread, sign < 0, typical)
        losses[additive] = -np.expm1(-losses[additive])
        heaviness = _heaviness(losses, spread, counts, typical, series)
        given = np.full_like(centre, np.nan) if baseline is None else np.log(baseline) * sign
        reference = np.fmin(np.where(counts > 1, centre, np.nan), given)
        if baseline is not None or (counts < 2).any():
            losses = (np.log(values) * sign[:, None] - reference[:, None]).astype(np.float32)
            losses[additive] = -np.expm1(-losses[additive])
        expected = np.exp(reference.astype(np.float64) * sign)
        scale = spread * 0.6745 / np.interp(heaviness, _HEAVINESS, _QUARTILE)
        # The centre is itself uncertain, and a baseline comes from another day.
        scale = np.maximum(scale, LEAST_SPREAD) * np.sqrt(1 + 1 / np.maximum(counts, 2))
        scale = np.fmax(scale, np.array([each.resolution for each in series]) / expected)
    # So is the spread, which makes the tail heavier.
    return Noise(losses, expected, scale.astype(np.float32), (1 / (heaviness + 0.5 / freedom)).astype(np.float32))


def grouped(labels: Iterable[Hashable]) -> dict[Any, list[int]]:
    """The positions of each label."""
    groups = defaultdict(list)
    for position, label in enumerate(labels):
        groups[label].append(position)
    return dict(groups)


def _at(ordered: Floats, places: NDArray[np.intp]) -> Floats:
    return np.take_along_axis(ordered, np.clip(places, 0, ordered.shape[1] - 1)[:, None], axis=1)[:, 0]


def _deviation(losses: Floats, counts: NDArray[np.intp]) -> Floats:
    """The median absolute deviation, as a standard deviation. Fewer than half the peers cannot inflate it."""
    middle = _at(np.sort(np.abs(losses), axis=1), counts // 2)
    normal = np.array([*_NORMAL_DEVIATION, 0.6745])[np.clip(counts - 3, 0, len(_NORMAL_DEVIATION))]
    return np.where(counts > 2, middle / normal, np.nan)


def _spreads(deviation: Floats, counts: NDArray[np.intp], series: Sequence[Series]) -> tuple[Floats, Floats]:
    """Each spread leans on the metric's other devices, and those on the family, as far as its own data are few."""
    own = np.where(counts > 2, 0.37 * (counts - 1), 0)  # the efficiency of a median absolute deviation
    logs = np.log(np.fmax(deviation, LEAST_SPREAD / 2))
    prior = np.log([each.usual_spread for each in series])
    for members in grouped(each.family for each in series).values():
        if len(known := logs[members][own[members] > 0]) > 1:
            prior[members] = np.maximum(prior[members], np.sort(known)[len(known) * 2 // 3])
    pool = np.empty(len(series), np.intp)
    for number, members in enumerate(grouped(each.pool for each in series).values()):
        pool[members] = number
    pooled_freedom = np.bincount(pool, own)[pool]
    pooled = (np.bincount(pool, own * logs)[pool] + 2 * prior) / (pooled_freedom + 2)
    return np.exp((own * logs + 8 * pooled) / (own + 8)), np.minimum(pooled_freedom + 3, own + 12)


def _assurance(losses: Floats, deviation: Floats, counts: NDArray[np.intp], spread: Floats) -> Floats:
    """Where nearly all other metrics are tighter than a spread, it is unlikely to be too small."""
    pairs = counts == 2
    seen = np.concatenate([deviation[counts > 2], np.fmax.reduce(losses[pairs], axis=1)])
    if len(seen) < 4:
        return np.ones_like(spread)
    noisy = max(float(np.sort(seen)[len(seen) * 2 // 3]), LEAST_SPREAD / 2)
    return np.asarray(np.clip(1.2 * spread / noisy, 1, 2.2) ** 3)


def _typical_peers(losses: Floats, spread: Floats) -> NDArray[np.intp]:
    """Without the tenth that is odd in the most metrics, so that faults are not learnt as noise."""
    odd = np.count_nonzero(np.abs(losses) > 4 * spread[:, None].astype(np.float32), axis=0)
    usual = np.flatnonzero(odd <= max(1, np.sort(odd)[(len(odd) - 1) * 9 // 10]))
    return usual[:: len(usual) // 1500 + 1]  # more would not change the estimates


def _is_additive(losses: Floats, spread: Floats, higher: NDArray[np.bool_], typical: NDArray[np.intp]) -> bool:
    """Whether noise is added to rates instead of multiplying them. If so, logarithms would exaggerate their dips."""
    wide = losses[higher & (spread > 0.03)][:, typical]
    wide = wide[~np.isnan(wide)]
    if len(wide) < 2000:
        return False
    best, worst = np.quantile(wide, [0.005, 0.995])
    return bool(abs(np.expm1(-worst) + np.expm1(-best)) < abs(worst + best))


def _heaviness(
    losses: Floats, spread: Floats, counts: NDArray[np.intp], typical: NDArray[np.intp], series: Sequence[Series]
) -> Floats:
    """1 / degrees of freedom: from the series' own family where that has enough values, else from them all."""
    scores: Floats = np.divide(losses[:, typical], spread[:, None], dtype=np.float32)
    scores[counts < 3] = np.nan
    everything = np.sort(scores[~np.isnan(scores)])
    near = _fit(everything, len(series), 0.99, _USUAL_HEAVINESS)
    # Rare spikes show only further out, where a single family's faults would be mistaken for them.
    spikes = max(0, _fit(everything, len(series), 0.999, near) - near) if len(series) >= 100 else 0
    heaviness = np.full(len(series), near)
    for members in grouped(each.family for each in series).values():
        if len(members) >= 8:
            own = scores[members]
            heaviness[members] = _fit(np.sort(own[~np.isnan(own)]), len(members), 0.99, near)
    return np.asarray(np.minimum(heaviness + spikes, _HEAVINESS[-1]))


def _fit(ordered: Floats, series: int, level: float, prior: float) -> float:
    """From one far quantile of the scores, as far as there are enough beyond it."""
    if (beyond := len(ordered) * (1 - level)) < 10:
        return prior
    fitted = float(np.interp(ordered[int(level * len(ordered))] / 0.6745, _FAR[level], _HEAVINESS))
    # A few series cannot tell a heavy tail from a few faults.
    trust = beyond / (beyond + 20) * series / (series + 4)
    return trust * fitted + (1 - trust) * prior
