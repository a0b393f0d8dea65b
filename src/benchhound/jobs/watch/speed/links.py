"""Which groups of ranks communicate more slowly than the groups that do the same."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from benchhound.jobs.watch.speed import peers
from benchhound.jobs.watch.speed.replay import Replay
from benchhound.stats.arrays import Floats, grouped, numbered

_LEAST_RATIO = 1.5  # a link that is down to half its lanes or its rate gives 2


def slow_channels(
    replay: Replay, channels: Sequence[str], hosts: Sequence[str], alpha: float
) -> tuple[list[set[int]], Floats]:
    """The rows of each slow channel's members, and for each call the factor that would mend it."""
    of_call, factors = numbered(channels), np.ones(len(channels))
    members: dict[int, set[int]] = defaultdict(set)
    uses: dict[int, set[tuple[int, int]]] = defaultdict(set)
    for number, role in enumerate(replay.roles):
        for event, calls in role.calls.items():
            for channel, rows in grouped(of_call[calls].tolist()).items():
                if channel not in members or (number, -1) not in uses[channel]:
                    members[channel].update(role.rows[rows].tolist())
                uses[channel] |= {(number, event), (number, -1)}
    seconds = np.zeros((len(members), replay.transfers.shape[1]))
    np.add.at(seconds, of_call, replay.transfers)
    # Within a host and between hosts, links differ by design.
    kinds = ((frozenset(uses[at]), len({hosts[row] for row in members[at]})) for at in range(len(members)))
    slow = []
    for alike in (np.array(each) for each in grouped(kinds).values() if len(each) > 1):
        found, usual = peers.excess(seconds[alike]), peers.usual(seconds[alike])
        is_slow = found.slow(replay.observed, alpha / len(members)) & (found.seconds > (_LEAST_RATIO - 1) * usual)
        for channel in alike[is_slow]:
            slow.append(members[channel])
            factors[of_call == channel] = usual / seconds[channel].mean()
    return slow, factors
