"""What mending something would save, and whether a replay can tell.

A replay keeps each duration as it was measured. That holds on a GPU, which a rank has to itself. Ranks that train on
the CPU share its cores, so their durations also depend on when the others run, which is what mending changes.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from benchhound.jobs.watch.result import Saving
from benchhound.jobs.watch.speed import peers
from benchhound.jobs.watch.speed.replay import Replay
from benchhound.jobs.watch.speed.steps import StepTable
from benchhound.stats.arrays import Indices

_TOLERANCE = 0.03  # of the step time: the error that a cost may have


def of(table: StepTable, steps: Indices, replay: Replay, mended: Replay) -> Saving:
    share, tolerance = replay.saved_by(mended), _TOLERANCE * replay.observed
    if not table.is_on_the_cpu:
        return Saving(share)
    # A rank that runs at another time takes no more from the others than the CPU time that it uses.
    if min(peers.usual(table[name][:, steps]) for name in ("queued", "cpu")) > tolerance:
        return Saving(share, "the ranks wait for free cores, and that wait would change too")
    if _with_stalls(replay, mended).seconds - mended.seconds > tolerance:
        return Saving(share, "transfers stall on the CPU, and may stall more once the ranks call together")
    return Saving(share)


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
