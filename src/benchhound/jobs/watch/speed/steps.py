"""The steps that all ranks timed, as matrices of ranks by steps."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchhound.jobs.watch.directory import RankStatus
from benchhound.probe import layout
from benchhound.stats.arrays import Floats, Indices, Mask

_COLUMNS = layout.TIMES + layout.READINGS
ROW = np.dtype([("number", "<i8"), ("began", "<f8"), *((name, "<f4") for name in _COLUMNS)])
_MOST_CELLS = 10_000_000
_FIRST_STEP = 2  # in the one before, DDP rebuilds its buckets


@dataclass(frozen=True)
class StepTable:
    ranks: Sequence[RankStatus]  # those that have steps
    numbers: Indices  # of the steps that ended before each
    began: Floats
    columns: dict[str, Floats]  # by the names in `probe/layout.py`

    def __getitem__(self, name: str) -> Floats:
        return self.columns[name]

    @cached_property
    def is_on_the_cpu(self) -> bool:
        """Then the times are the host's. A host that feeds a GPU can lose time without holding it up."""
        return all(rank.gpu is None for rank in self.ranks)

    @cached_property
    def own(self) -> Floats:
        """The time that a rank did not spend waiting for others."""
        return np.maximum(self["seconds"] - self["wait"], 1e-9)

    @cached_property
    def seconds(self) -> Floats:
        """Of each step, for the job."""
        return np.asarray(np.median(self["seconds"], axis=0), np.float64)

    @cached_property
    def ordinary(self) -> Mask:
        """The steps without a checkpoint or an evaluation, which makes for more events than usual."""
        has_more = self["events"] > 2 * np.median(self["events"], axis=1, keepdims=True)
        found = np.asarray(~(has_more | (self["paused"] > 0)).any(axis=0))
        return found if 2 * found.sum() >= len(found) else np.ones_like(found)

    def mean(self, values: Floats, steps: Indices) -> Floats:
        """Along the last axis. Where only a sample was timed or kept, each step stands for those around it."""
        return np.asarray(np.average(values[..., steps], axis=-1, weights=np.gradient(self.numbers)[steps]))

    @cached_property
    def usual_seconds(self) -> float:
        return float(self.mean(self.seconds, np.flatnonzero(self.ordinary)))

    def spans(self, count: int) -> list[Indices]:
        """The ordinary steps in so many equal parts of the job, less any part that has none."""
        steps = np.flatnonzero(self.ordinary)
        numbers = self.numbers[steps] - self.numbers[steps[0]]
        return np.split(steps, np.flatnonzero(np.diff(numbers * count // (numbers[-1] + 1))) + 1)


def read(ranks: Sequence[RankStatus]) -> StepTable:
    """A rank with far fewer steps than most is left out, so that the others keep theirs."""
    counts = np.array([_size(rank) for rank in ranks])
    ranks = [rank for rank, count in zip(ranks, counts, strict=True) if count and 16 * count >= np.median(counts)]
    first = _rows(ranks[0]) if ranks else np.empty(0, ROW)
    first = first[first["number"] >= _FIRST_STEP]
    first = first[:: max(1, -(-len(first) * len(ranks) // _MOST_CELLS))]
    values = np.zeros((len(_COLUMNS), len(ranks), len(first)), np.float32)
    in_all = np.ones(len(first), bool)
    for row, rank in enumerate(ranks):
        if len(rows := _rows(rank)):
            rows = rows[np.minimum(np.searchsorted(rows["number"], first["number"]), len(rows) - 1)]
            values[:, row] = rows.view(np.float32).reshape(len(rows), ROW.itemsize // 4)[:, -len(_COLUMNS) :].T
            in_all &= (rows["number"] == first["number"]) & (rows["seconds"] > 0)
    in_all &= np.isfinite(values[: len(layout.TIMES)]).all(axis=(0, 1))
    values = values if in_all.all() else values[:, :, in_all]
    return StepTable(ranks, first["number"][in_all], first["began"][in_all], dict(zip(_COLUMNS, values, strict=True)))


def _size(rank: RankStatus) -> int:
    with contextlib.suppress(OSError):
        return rank.file(layout.STEPS).stat().st_size // ROW.itemsize
    return 0


def _rows(rank: RankStatus) -> NDArray[Any]:
    with contextlib.suppress(OSError):
        data = rank.file(layout.STEPS).read_bytes()
        return np.frombuffer(data, ROW, len(data) // ROW.itemsize)  # its last row may be half written
    return np.empty(0, ROW)
