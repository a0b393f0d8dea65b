"""Plays a job's steps again with other durations: what would a step take if this rank were as fast as its peers?

The method is that of "Understanding Stragglers in Large Model Training Using What-if Analysis" (Lin et al., OSDI 2025).
A call completes when its last member has made it, plus the time of the transfer. No two ranks' clocks are compared.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from benchhound.jobs.watch.speed.traces import PeerGroup, Schedule
from benchhound.probe import layout
from benchhound.stats.arrays import Floats, Mask

_HIDDEN = 0.05  # a wait this small a share of its call's time found the transfer already done


@dataclass(frozen=True)
class Replay:
    roles: Sequence[PeerGroup]
    transfers: Floats  # calls by steps
    observed: float  # seconds a step

    @classmethod
    def of(cls, schedule: Schedule, steps: Mask) -> Replay:
        """Of those steps, or of all if the schedule has none of them."""
        steps = steps if steps.any() else ~steps
        roles = [replace(role, durations=role.durations[:, steps]) for role in schedule.roles]
        observed = np.concatenate([role.durations.sum(axis=2).mean(axis=1) for role in roles]).mean()
        return cls(roles, _transfers(roles, len(schedule.channels)), float(observed))

    @property
    def seconds(self) -> float:
        """Of a step."""
        return self._in_stride[0]

    @property
    def skews(self) -> Floats:
        """Calls by steps: the seconds from the first member's making it to the last one's."""
        return self._in_stride[1]

    def saved_by(self, mended: Replay) -> float:
        """As a share of the step time. What the replay does not account for is taken to stay."""
        return max(0.0, (self.seconds - mended.seconds) / max(self.observed, self.seconds, 1e-9))

    def at_peers_speed(self, rows: Collection[int]) -> Replay:
        """Each gets its peers' median in the same step, and one peer's noise from another step."""

        def mended(role: PeerGroup) -> Floats:
            slow = np.isin(role.rows, list(rows))
            if not slow.any() or slow.all():
                return role.durations
            durations, peers = role.durations.copy(), role.durations[~slow]
            usual = np.median(peers, axis=0)
            noise = np.roll(peers[np.arange(slow.sum()) % len(peers)] - usual, 1, axis=1)
            durations[slow] = (usual + noise).clip(0)
            return durations

        return self._with([*map(mended, self.roles)])

    def with_even_work(self) -> Replay:
        """Every rank takes its role's mean in that step."""
        return self._with([np.broadcast_to(role.durations.mean(axis=0), role.durations.shape) for role in self.roles])

    def with_even_stages(self) -> Replay:
        """Every role has the same work in all, and spends it as it did."""
        own = [np.delete(role.durations, role.spans(layout.WAIT), axis=2).sum(axis=2).mean() for role in self.roles]
        usual = np.average(own, weights=[len(role.rows) for role in self.roles])
        return self._with([role.durations * (usual / max(o, 1e-9)) for role, o in zip(self.roles, own, strict=True)])

    def with_data_ready(self) -> Replay:
        durations = [role.durations.copy() for role in self.roles]
        for role, own in zip(self.roles, durations, strict=True):
            own[:, :, role.spans(layout.DATA)] = 0
        return self._with(durations)

    def with_transfers(self, factors: Floats) -> Replay:
        """One factor for each call."""
        return replace(self, transfers=self.transfers * factors[:, None])

    def _with(self, durations: Sequence[Floats]) -> Replay:
        return replace(self, roles=[replace(r, durations=d) for r, d in zip(self.roles, durations, strict=True)])

    @cached_property
    def _in_stride(self) -> tuple[float, Floats]:
        """The second time through, so that a step's tail counts too."""
        starts, _ = self._play([np.zeros(role.durations.shape[:2]) for role in self.roles])
        ends, skews = self._play(starts)
        laps = [(end - start).mean(axis=0) for start, end in zip(starts, ends, strict=True)]
        return float(np.max(laps, axis=0).mean()), skews

    def _play(self, start: Sequence[Floats]) -> tuple[list[Floats], Floats]:
        """When each rank ends each step, and the calls' skews. All of a role's ranks and all steps advance together."""
        clocks, places = [each.copy() for each in start], [0] * len(self.roles)
        calls = [call for role in self.roles for call in role.calls.values()]
        awaited = np.bincount(np.concatenate([*calls, np.arange(0)]), minlength=len(self.transfers))
        begun, made = np.full(self.transfers.shape, np.inf), np.zeros(self.transfers.shape)

        def advance(role: PeerGroup, clock: Floats, place: int, regardless: bool) -> int:
            for event in range(place, len(role.events)):
                call = role.awaited(event)
                if call is not None and awaited[role.calls[call]].any() and not (regardless and event == place):
                    return event
                clock += role.durations[:, :, 2 * event]
                if event in role.calls:
                    np.minimum.at(begun, role.calls[event], clock)
                    np.maximum.at(made, role.calls[event], clock)
                    np.subtract.at(awaited, role.calls[event], 1)
                elif call is not None:
                    np.maximum(clock, made[role.calls[call]] + self.transfers[role.calls[call]], out=clock)
                else:
                    clock += role.durations[:, :, 2 * event + 1]
            return len(role.events)

        while left := [at for at, role in enumerate(self.roles) if places[at] < len(role.events)]:
            before = list(places)
            for at in left:
                places[at] = advance(self.roles[at], clocks[at], places[at], False)
            if places == before:  # the job got past this, so a send was buffered and did not wait for its receiver
                at = max(left, key=lambda at: _waits_to_send(self.roles[at], places[at]))
                places[at] = advance(self.roles[at], clocks[at], places[at], True)
        ends: list[Floats] = [clock + role.durations[:, :, -1] for clock, role in zip(clocks, self.roles, strict=True)]
        return ends, made - begun


def _waits_to_send(role: PeerGroup, event: int) -> bool:
    return role.events[role.awaited(event) or 0].startswith("send")


def _transfers(roles: Sequence[PeerGroup], calls: int) -> Floats:
    """The member that came last waited for the transfer alone, so it is the shortest time from a call to its end."""
    whole, overlap, wait = np.full((3, calls, roles[0].durations.shape[1]), np.inf)
    for role in roles:
        moments = np.cumsum(role.durations, axis=2, dtype=np.float64)
        for event in range(len(role.events)):
            if (call := role.awaited(event)) is not None:
                called, since, until = (moments[:, :, at] for at in (2 * call, 2 * event, 2 * event + 1))
                for least, seconds in ((whole, until - called), (overlap, since - called), (wait, until - since)):
                    np.minimum.at(least, role.calls[call], seconds)
    return np.asarray(np.nan_to_num(np.where(wait < _HIDDEN * whole, overlap + wait, whole), posinf=0))
