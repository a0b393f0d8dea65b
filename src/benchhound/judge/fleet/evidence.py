"""Which peers are slow: the odds of a slowdown against noise, for each metric and for metrics that move together.

With heavy tails one odd value proves little, while several related ones prove much. The odds are a Bayes factor,
averaged over sizes of slowdown. Noise rarely reaches high odds, so a bar that grows with the number of tests
bounds the false alarms.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from benchhound.judge.fleet.noise import Floats, Noise, Series, grouped

LEAST_LOSS = 0.05  # healthy GPUs of one node differ by this much
_SLOWDOWNS = np.array([0.07, 0.1, 0.15, 0.22, 0.33, 0.5, 0.7, 1.2, 2.5], np.float32)[:, None, None]
_UNEVENNESS = 0.18  # a fault slows its metrics by amounts that differ by about this share
# The bars, for one test. Set by simulation, so that together they flag about 2 healthy peers in 1,000.
_ODDS_ALONE, _ODDS_TOGETHER = 100, 3.5
_AS_ONE = 8
FEW, _LEAST_LOSS_AMONG_FEW = 16, 0.07  # so few peers may lie close together by chance
_LEAST_WEIGHT = 12  # a file with few families does not get lower bars than this gives
_MARGINAL = math.log(20)  # odds this much below the bar deserve a second measurement


@dataclass(frozen=True)
class Suspect:
    peer: int
    family: Hashable
    device: Hashable  # None if it is most of the family's devices
    series: list[int]  # those that are slow, the most telling first
    margin: float  # the logarithm of the odds over the bar

    @property
    def clear(self) -> bool:
        return self.margin >= 0


@dataclass(eq=False)
class _Test:
    """Sums over some series, for every peer."""

    series: list[int]
    odds: Floats  # logarithms, for each kind of slowdown
    scores: Floats  # clipped, to learn from them how far the series move together
    variance: float  # what that of `scores` would be if they did not

    def __add__(self, other: _Test) -> _Test:
        return _Test(
            self.series + other.series,
            self.odds + other.odds,
            self.scores + other.scores,
            self.variance + other.variance,
        )


def suspects(noise: Noise, series: Sequence[Series]) -> list[Suspect]:
    """Clear and marginal ones. A peer may appear several times."""
    units = grouped((each.family, each.device) for each in series)
    sizes = Counter(each.family for each in series)
    devices = Counter(family for family, _ in units)
    families = Counter(device for _, device in units if device is not None)
    # False alarms are shared out by family, not by metric, so that 300 disk metrics do not drown 2 of PCIe.
    weights = {each.family: each.weight for each in series}
    total = max(sum(weights.values()), _LEAST_WEIGHT)
    bars = {family: math.log(_ODDS_TOGETHER * total / weight) for family, weight in weights.items()}
    found: list[Suspect] = []
    wider: dict[tuple[Hashable, Hashable], _Test] = {}
    for (family, device), members in units.items():
        test, alone = _weigh(noise, members)
        margins = alone - math.log(_ODDS_ALONE * sum(weights.values()) / weights[family] * sizes[family])
        for place, peer in zip(*np.nonzero(margins > -_MARGINAL), strict=True):
            if noise.losses[members[place], peer] >= _least_loss(noise):
                found.append(Suspect(int(peer), family, device, [members[place]], float(margins[place, peer])))
        if len(members) > 1:
            found += _judge(noise, series, test, bars[family] + math.log(devices[family]), "device")
        for key in [(family, None)] * (devices[family] > 1) + [(None, device)] * (families[device] > 1):
            wider[key] = wider[key] + test if key in wider else test
    for (family, device), test in wider.items():
        if device is None:
            found += _judge(noise, series, test, bars[family] + math.log(8), "node")
    # A peer that is slow on all its devices would look slow on each.
    explained = {each.peer for each in found if each.clear and each.device is None}
    for (_, device), test in wider.items():
        if device is not None:
            across = _judge(noise, series, test, math.log(_ODDS_TOGETHER * total * len(families)), "device")
            found += [each for each in across if each.peer not in explained]
    return found


def _least_loss(noise: Noise) -> float:
    return LEAST_LOSS if noise.losses.shape[1] >= FEW else _LEAST_LOSS_AMONG_FEW


def _weigh(noise: Noise, members: list[int]) -> tuple[_Test, Floats]:
    """The test of these series together, and the log odds of each alone."""
    peers = noise.losses.shape[1]
    odds = np.zeros((2 * len(_SLOWDOWNS), peers), np.float32)
    alone = np.empty((len(members), peers), np.float32)
    scores, variance = np.zeros(peers, np.float32), 0.0
    step = max(1, 16_000 // peers)  # blocks that stay in the processor's cache
    for start in range(0, len(members), step):
        block = members[start : start + step]
        known = ~np.isnan(noise.losses[block])
        scale, freedom = noise.scale[block, None], noise.freedom[block, None]
        # A very fast value fits noise as badly as a very slow one, but must not count towards a slowdown.
        losses = np.where(known, np.maximum(noise.losses[block], -2 * scale), 0)
        slowed = np.hypot(scale, _UNEVENNESS * _SLOWDOWNS)
        each = np.log((freedom + (losses / scale) ** 2) / (freedom + ((losses - _SLOWDOWNS) / slowed) ** 2))
        each = (each * ((freedom + 1) / 2) + np.log(scale / slowed)) * known
        ratio = np.exp(np.clip(each, -30, 60))
        # A fault slows all the metrics of a family, or about half of them, such as the large messages.
        odds += np.concatenate([each.sum(axis=1), np.log(0.5 + 0.5 * ratio).sum(axis=1)])
        alone[start : start + step] = np.log(ratio.mean(axis=0))
        clipped = np.clip(losses / scale, -2, 2)
        scores += clipped.sum(axis=0)
        variance += float(clipped.var(axis=1).sum())
    return _Test(members, odds, scores, variance), alone


def _judge(noise: Noise, series: Sequence[Series], test: _Test, bar: float, scope: str) -> Iterator[Suspect]:
    redundancy = _redundancy(test)
    # Series that move as one are one series, which noise carries far more easily than it does two.
    bar += math.log(_AS_ONE) * (len(test.scores) >= FEW) * min(max((1.7 - len(test.series) / redundancy) / 0.7, 0), 1)
    odds = test.odds / np.float32(redundancy)
    best = odds.max(axis=0)
    margins = best + np.log(np.exp(np.maximum(odds - best, -30)).mean(axis=0)) - bar
    members = np.array(test.series)
    for peer in np.flatnonzero(margins > -_MARGINAL):
        losses = noise.losses[members, peer]
        scores = losses / noise.scale[members]
        telling = (scores > 2) & (losses > LEAST_LOSS / 2)
        if not telling.any() or np.median(losses[telling]) < _least_loss(noise):
            continue
        slow = [int(members[place]) for place in np.argsort(-scores, kind="stable") if telling[place]]
        first = series[slow[0]]
        if scope == "device":
            yield Suspect(int(peer), first.family, first.device, slow, float(margins[peer]))
        elif _is_on_most_devices([series[each].device for each in test.series], scores):
            yield Suspect(int(peer), first.family, None, slow, float(margins[peer]))


def _redundancy(test: _Test) -> float:
    """How many of the series say as much as one: bus bandwidth, algorithm bandwidth and time are one measurement."""
    peers, size = len(test.scores), len(test.series)
    deviation = 1.4826 * float(np.median(np.abs(test.scores - np.median(test.scores))))
    seen = min(max(deviation**2 / max(test.variance, 1e-9) * (1 + 2 / math.sqrt(peers)), 1), size)
    # Few peers cannot show it, so they get the middle way between all alike and all independent.
    doubt = min(1, (6 / peers) ** 2)
    return float(seen ** (1 - doubt) * size ** (doubt / 2))


def _is_on_most_devices(devices: list[Hashable], scores: Floats) -> bool:
    by_device = defaultdict(list)
    for device, score in zip(devices, np.clip(np.nan_to_num(scores), -3, 3), strict=True):
        by_device[device].append(score)
    return sum(sum(own) > 0.75 * len(own) for own in by_device.values()) > 0.7 * len(by_device)
