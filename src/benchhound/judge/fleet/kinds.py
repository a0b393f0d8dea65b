"""Groups like hardware in a file that names none, by what the numbers show."""

from __future__ import annotations

import math
import warnings

import numpy as np
from numpy.typing import NDArray

from benchhound.judge.fleet.metrics import Measure
from benchhound.judge.fleet.noise import Floats, grouped
from benchhound.judge.fleet.parts import COMPUTE, LAUNCH, MEMORY, MODEL

Rows = NDArray[np.intp]

_GAP = math.log(1.3)  # between two models, in the part that shows it most
_ECHO = math.log(1.12)  # in a second part


def kinds(measures: list[Measure], values: Floats) -> list[Rows]:
    """The rows of each kind of node. A few nodes that differ are faults, not a kind."""
    speeds = _speeds(measures, values)
    return [kind for rows in _by_gpu_count(measures, values) for kind in _by_speed(speeds, rows)]


def _is_many(count: int, total: int) -> bool:
    return count >= max(3, total / 10)


def _by_gpu_count(measures: list[Measure], values: Floats) -> list[Rows]:
    counts = np.zeros(values.shape[1], np.intp)
    for device, places in grouped(each.device for each in measures).items():
        if device and device.kind == "GPU":
            counts += ~np.isnan(values[places]).all(axis=0)
    sizes, nodes = np.unique(counts, return_counts=True)
    usual = sizes[np.argmax(nodes)]
    # Nobody builds a node with seven GPUs, however many have come to that.
    usual += usual in (7, 15) and usual + 1 in sizes
    built = [size for size, many in zip(sizes, nodes, strict=True) if size in (1, 2, 4, 8, 16) and many >= 3]
    built = [size for size in built if size > usual or _is_many(int(np.sum(counts == size)), len(counts))]
    labels = np.where(np.isin(counts, built), counts, usual)
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _speeds(measures: list[Measure], values: Floats) -> dict[str, Floats]:
    """For each part, every node's log speed against the whole file's."""
    speeds = {}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)  # a node may lack them all
        for part, places in grouped(each.part if each.better else None for each in measures).items():
            if part and part is not LAUNCH:
                places = places[:: len(places) // 24 + 1]
                sign = np.array([1 if measures[place].better == "higher" else -1 for place in places])
                logs = np.log(np.where(values[places] > 0, values[places], np.nan)) * sign[:, None]
                speeds[part.cause] = np.nanmedian(logs - np.nanmedian(logs, axis=1, keepdims=True), axis=0)
    return speeds


def _by_speed(speeds: dict[str, Floats], rows: Rows) -> list[Rows]:
    """Another model differs widely in two parts at once. A fault, such as a power cap, mostly shows in one."""
    for cause in (COMPUTE.cause, MEMORY.cause, MODEL.cause):
        if cause not in speeds:
            continue
        own = speeds[cause][rows]
        ordered = np.sort(own[~np.isnan(own)])
        # Across a few neighbours, so that a faulty node between two kinds does not join them.
        reach = 1 + len(ordered) // 200
        gaps = ordered[reach:] - ordered[:-reach]
        for place in sorted(np.flatnonzero(gaps > _GAP), key=lambda place: -gaps[place]):
            cut = (ordered[place] + ordered[place + reach]) / 2
            slow, fast = own < cut, own >= cut
            if _is_many(int(slow.sum()), len(rows)) and fast.sum() >= 3 and _echoes(speeds, cause, rows, slow, fast):
                larger = slow if slow.sum() > fast.sum() else fast
                larger |= np.isnan(own)
                return _by_speed(speeds, rows[slow]) + _by_speed(speeds, rows[fast])
    return [rows]


def _echoes(
    speeds: dict[str, Floats], cause: str, rows: Rows, slow: NDArray[np.bool_], fast: NDArray[np.bool_]
) -> bool:
    # Slow compute makes models slow too, so neither is a second witness for the other.
    same = (COMPUTE.cause, MODEL.cause) if cause != MEMORY.cause else (cause,)
    for other, speed in speeds.items():
        below, above = (side[~np.isnan(side)] for side in (speed[rows[slow]], speed[rows[fast]]))
        if other not in same and len(below) and len(above) and np.median(above) - np.median(below) > _ECHO:
            return True
    return False
