"""What mending something would save, and whether a replay can tell.

A replay keeps each duration as it was measured. That is assumed to hold for a rank with a GPU of its own. Ranks that
train on the CPU share its cores, so their durations also depend on when the others run, which is what mending changes.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from benchhound.jobs.watch.result import Saving
from benchhound.jobs.watch.speed import peers
from benchhound.jobs.watch.speed.replay import Replay
from benchhound.jobs.watch.speed.steps import StepTable
from benchhound.stats.arrays import Indices, grouped

_TOLERANCE = 0.03  # of the step time: the error that a cost may have


def of(table: StepTable, steps: Indices, replay: Replay, mended: Replay, culprits: Collection[int] = ()) -> Saving:
    """`culprits` are the rows that are mended, unless all are."""
    share, tolerance = replay.saved_by(mended), _TOLERANCE * replay.observed
    if not table.is_on_the_cpu:
        return Saving(share)
    hosts = grouped(rank.host for rank in table.ranks)
    changed = {table.ranks[row].host for row in culprits} or hosts
    if any(_wait_for_cores(table, steps, hosts[host], culprits) > tolerance for host in changed):
        return Saving(share, "the ranks compete for cores, so the others' times would change too")
    if _with_stalls(replay, mended).seconds - mended.seconds > tolerance:
        return Saving(share, "gloo's transfers stall, and may stall more once the ranks call together")
    return Saving(share)


def at_least(share: float, table: StepTable, steps: Indices, replay: Replay, mended: Replay) -> Saving | None:
    """None for a smaller one, which spares a healthy job the replay that its doubt would take."""
    return of(table, steps, replay, mended) if replay.saved_by(mended) >= share else None


def _wait_for_cores(table: StepTable, steps: Indices, rows: Sequence[int], culprits: Collection[int]) -> float:
    """The seconds a step that the other ranks of one host wait for a core, or would once the culprits keep up."""
    others = [row for row in rows if row not in culprits]
    if not others or len(rows) == 1:
        return 0
    queued, cpu = (peers.usual(table[name][others][:, steps]) for name in ("queued", "cpu"))
    cores = reduce(or_, (int(table.ranks[row].cores, 16) for row in rows)).bit_count()
    # A late rank computes while the others wait for it, which hides that there is no core for it.
    hidden = cpu * (len(rows) / cores - 1) if len(others) <= cores < len(rows) else 0
    # A wait beyond a rank's CPU time is mostly for other programs, and stays.
    return max(min(queued, cpu), hidden)


def _with_stalls(replay: Replay, mended: Replay) -> Replay:
    """If each call whose members the mending brings together took longer, by the stall of the job's worst call.

    With no core free, gloo's poller takes the core of a thread that is sending, and spins on that thread's lock until
    the scheduler's next tick. That is likeliest when members send at once, which a slow rank keeps them from.
    """
    prompt, most = np.quantile(replay.transfers, [peers.CLIPPED, 1 - peers.CLIPPED], axis=1, keepdims=True)
    stall = (replay.transfers.clip(prompt, most) - prompt).mean(axis=1).max(initial=0)
    # From 1 for members that call at once, to 0 for those that are a whole transfer apart.
    before, after = ((1 - each.skews / np.maximum(prompt, 1e-9)).clip(0) for each in (replay, mended))
    return replace(mended, transfers=mended.transfers + (after - before).clip(0) * stall)
