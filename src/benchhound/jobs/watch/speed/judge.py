"""Who or what holds a job back, and what mending it would save."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from benchhound.causes import Cause
from benchhound.findings import Severity
from benchhound.jobs.explain import view
from benchhound.jobs.explain.labels import Origin, Quote
from benchhound.jobs.explain.result import JobCause
from benchhound.jobs.watch.result import JobFinding, Saving, Speed, Symptom, origin
from benchhound.jobs.watch.speed import changes, links, peers, reasons, savings
from benchhound.jobs.watch.speed.changes import LEAST_STEPS, SlowStretch
from benchhound.jobs.watch.speed.reasons import duration
from benchhound.jobs.watch.speed.replay import Replay
from benchhound.jobs.watch.speed.steps import StepTable
from benchhound.jobs.watch.speed.traces import Schedule
from benchhound.judge.threshold import THRESHOLD
from benchhound.stats.arrays import Floats, Indices, grouped

_ALPHA = 0.002  # of naming any rank of a healthy job, for each of the five ways in which one is looked for
_LEAST_SECONDS = 5e-4  # a step: the first rank's logging takes about that
_LEAST_COST = 0.01
_NOTABLE = 2 * THRESHOLD  # of what is nobody's fault, and of the slow rank that a pass rules out
_MOST_FINDINGS = 8  # each costs a replay


@dataclass(frozen=True)
class _Straggler:
    row: int
    share: float  # beyond its peers' own time
    cause: Cause
    evidence: str


def judge(table: StepTable, schedule: Schedule) -> Speed:
    if len(table.numbers) < LEAST_STEPS or table.ordinary.sum() < LEAST_STEPS:
        count = int(table.ordinary.sum()) if len(table.numbers) else 0
        return Speed(doubt=f"Its speed was not judged: that takes {LEAST_STEPS} timed steps, and it has {count}.")
    return _Judge(table, schedule).speed()


class _Judge:
    def __init__(self, table: StepTable, schedule: Schedule) -> None:
        self.table, self.schedule = table, schedule
        self.roles = [role.rows for role in schedule.roles]
        self.steps = np.flatnonzero(table.ordinary)

    def speed(self) -> Speed:
        stretch, whole = changes.slow_stretch(self.table, self.steps), self._stragglers(self.steps)
        late = self._stragglers(stretch.during) if stretch else {}
        if stretch and late:
            late = {row: each for row, each in late.items() if row not in self._stragglers(stretch.before)}
        whole = {row: each for row, each in whole.items() if row not in late}
        steps = stretch.during if stretch and stretch.lasts else self.steps
        replay = self._replay(steps)
        findings = [*self._of_stragglers(whole, self.steps, late)]
        findings += self._of_stragglers(late, stretch.during, whole, stretch) if stretch else []
        findings += self._slowdown(stretch, late) if stretch and stretch.lasts else []
        mended = replay.at_peers_speed({*whole, *late})
        even = mended.with_even_work()
        findings += [*self._slow_links(mended, steps), *self._nobodys_fault(mended, even, steps)]
        ideal = replay.saved_by(replay.with_even_work().with_even_stages())
        doubt = "" if whole or late else self._doubt()
        slowdown = None if any(each.cost is None for each in findings) else 1 / (1 - ideal)
        findings.sort(key=_gravest_first)
        return Speed(findings, doubt, self.table, [rows.tolist() for rows in self.roles], slowdown)

    def _replay(self, steps: Indices) -> Replay:
        return Replay.of(self.schedule, np.isin(self.schedule.numbers, self.table.numbers[steps]))

    def _stragglers(self, steps: Indices) -> dict[int, _Straggler]:
        table, found = self.table, {}
        least = max(_LEAST_SECONDS, _LEAST_COST * float(table.seconds[steps].mean()))
        for rows in (rows for rows in self.roles if len(rows) > 1):
            cells, seconds = np.ix_(rows, steps), np.zeros(len(rows))
            usual = peers.usual(table.own[cells])
            # A loader or a collector that stalls now and then would be clipped away as hiccups.
            for values, clip in ((table["gc"], False), (table["data"], False), (table.own, True)):
                if values[cells].max() > least:
                    excess = peers.excess(values[cells], clip)
                    is_slow = excess.slow(usual, _ALPHA / len(table.ranks)) & (excess.seconds > least)
                    seconds = np.where(is_slow, np.maximum(seconds, excess.seconds), seconds)
            for row, own in zip(rows[seconds > 0].tolist(), seconds[seconds > 0].tolist(), strict=True):
                found[row] = _Straggler(row, own / usual, *reasons.of_rank(table, row, rows[seconds == 0], steps, own))
        return found

    def _of_stragglers(
        self, found: dict[int, _Straggler], steps: Indices, others: Collection[int], stretch: SlowStretch | None = None
    ) -> Iterator[JobFinding]:
        """One for each host and cause. Its cost is what is left to save once the others are mended."""
        if not found:
            return
        every, replay = sorted(found.values(), key=lambda each: -each.share), self._replay(steps)
        groups = grouped((each.cause, self.table.ranks[each.row].host) for each in every)
        groups = groups if len(groups) <= _MOST_FINDINGS else grouped(each.cause for each in every)
        mended, when, step = replay.at_peers_speed({*found, *others}), "", None
        if stretch:
            step, last = self.table.numbers[steps[[0, -1]]].tolist()
            when = f" since step {step:,}" if stretch.lasts else f" from step {step:,} to {last:,}"
        for group in ([every[at] for at in own] for own in groups.values()):
            rows, worst = {each.row for each in group}, group[0]
            saving = savings.of(self.table, steps, replay.at_peers_speed({*found, *others} - rows), mended, rows)
            said = f"{'It takes' if len(rows) == 1 else 'They take up to'} {worst.share:.0%} longer than "
            said += f"{'its' if len(rows) == 1 else 'their'} peers{when}. {worst.evidence}"
            symptom: Symptom = "input" if worst.cause == Cause.SLOW_INPUT else "straggler"
            severity = Severity.FAIL if saving.share >= _LEAST_COST or worst.share >= _NOTABLE else Severity.WARNING
            yield JobFinding(symptom, self._cause(worst.cause, said, rows), severity, saving, step)

    def _slowdown(self, stretch: SlowStretch, stragglers: dict[int, _Straggler]) -> list[JobFinding]:
        table, before, after = self.table, stretch.before, stretch.during
        old, new = (float(np.median(table.seconds[steps])) for steps in (before, after))
        rows = set(stragglers) or self._slower_than_before(stretch)
        if new < old * (1 + (THRESHOLD if rows else _NOTABLE)):
            return []

        def rise(values: Floats) -> Floats:
            return np.asarray(np.median(values[:, after], axis=1) - np.median(values[:, before], axis=1))

        cause, why = Cause.JOB_SLOWED, "Every rank's own work takes longer."
        if rows:
            why = "Its own work takes longer, and the others' does not."
            cause = stragglers[min(rows)].cause if stragglers else Cause.SLOW_RANK
        elif rise(table["data"]).max() >= (new - old) / 2:
            cause, why = Cause.SLOW_INPUT, "The ranks wait longer for their data."
        elif rise(table["gc"]).max() >= (new - old) / 2:
            cause, why = Cause.GARBAGE_COLLECTION, "Python's garbage collector takes longer."
        elif rise(table["wait"]).min() >= (new - old) / 2:
            is_uneven = rise(table.own.max(axis=0, keepdims=True))[0] >= (new - old) / 2
            cause = Cause.UNEVEN_WORK if is_uneven else Cause.SLOW_TRANSFERS
            why = (
                "The slowest rank differs from step to step." if is_uneven else "All ranks wait longer for the network."
            )
        step = int(table.numbers[after[0]])
        said = f"After step {step:,}, a step went from {duration(old)} to {duration(new)}. {why}"
        return [JobFinding("slowdown", self._cause(cause, said, rows), saving=Saving(1 - old / new), step=step)]

    def _slower_than_before(self, stretch: SlowStretch) -> set[int]:
        """For ranks that have no peers, such as the stages of one pipeline: each against its own past."""
        own = self.table.own
        if len(own) < 2 or all(len(rows) > 1 for rows in self.roles):
            return set()
        shares = own / np.median(own[:, stretch.before], axis=1, keepdims=True)
        before, after = (peers.excess(shares[:, steps]) for steps in (stretch.before, stretch.during))
        after = replace(after, error=np.hypot(before.error, after.error), df=min(before.df, after.df))
        return set(np.flatnonzero(after.slow(1, _ALPHA / len(own))).tolist())

    def _slow_links(self, replay: Replay, steps: Indices) -> Iterator[JobFinding]:
        names = [rank.host for rank in self.table.ranks]
        if replay.transfers.shape[1] < LEAST_STEPS or len(set(self.schedule.channels)) < 2:
            return
        slow, factors = links.slow_channels(replay, self.schedule.channels, names, _ALPHA)
        if slow and (saving := savings.at_least(THRESHOLD, self.table, steps, replay, replay.with_transfers(factors))):
            rows = set().union(*slow)
            shared = set.intersection(*({names[row] for row in members} for members in slow))
            culprits = [row for row in rows if names[row] in shared] if len(shared) == 1 < len(set(names)) else []
            among = view.name_of([origin(self.table.ranks[row]) for row in rows])
            said = f"Transfers among {among} take {1 / factors.min():.1f} times as long as in groups that do the same."
            yield JobFinding("straggler", self._cause(Cause.SLOW_TRANSFERS, said, culprits), saving=saving)

    def _nobodys_fault(self, replay: Replay, even: Replay, steps: Indices) -> Iterator[JobFinding]:
        table = self.table
        if saving := savings.at_least(_NOTABLE, table, steps, replay, even):
            collecting, queued = (
                (each.max(axis=0) - each.mean(axis=0)).mean() / replay.observed
                for each in (table["gc"][:, steps], table["queued"][:, steps])
            )
            said = "The slowest rank differs from step to step, so no node is at fault: "
            if collecting >= saving.share / 2:
                cause, said = Cause.GARBAGE_COLLECTION, f"{said}the ranks collect their garbage at different times."
            elif queued >= saving.share / 2 and table.is_on_the_cpu:
                cause, said = Cause.BUSY_CPU, f"{said}the ranks take turns on too few cores."
            else:
                cause, said = Cause.UNEVEN_WORK, f"{said}the work is uneven."
            yield JobFinding("straggler", self._cause(cause, said), Severity.WARNING, saving)
        if len(self.roles) > 1 and (saving := savings.at_least(_NOTABLE, table, steps, even, even.with_even_stages())):
            heavy = max(self.roles, key=lambda rows: peers.usual(table.own[np.ix_(rows, steps)]))
            named = view.name_of([Origin(table.ranks[row].rank) for row in heavy])
            said = f"The stage of {named} has more work than the others, which is no node's fault."
            yield JobFinding("straggler", self._cause(Cause.UNEVEN_STAGES, said), Severity.WARNING, saving)
        if saving := savings.at_least(2 * _NOTABLE, table, steps, replay, replay.with_data_ready()):
            waits = max(peers.usual(table["data"][np.ix_(rows, steps)]) for rows in self.roles)
            said = f"The job waits for its data loader for {duration(waits)} a step."
            yield JobFinding("input", self._cause(Cause.SLOW_INPUT, said), Severity.WARNING, saving)

    def _doubt(self) -> str:
        table, size = self.table, self.table.ranks[0].size
        if len(table.ranks) < size:
            return f"Only {len(table.ranks):,} of {size:,} ranks timed their steps. Do all nodes see the run directory?"
        if len({rank.steps_by for rank in table.ranks}) > 1:
            return "Its ranks' steps do not match: only some have an optimizer."
        if size > 1 and not table["wait"].any():
            return "Its ranks' communication could not be seen, as inside a CUDA graph, so a slow one would not show."
        if size > 1 and (alone := [rows[0] for rows in self.roles if len(rows) == 1]):
            named = view.name_of([Origin(table.ranks[row].rank) for row in alone])
            return f"No other rank does the same as {named}, so only a change of speed would show there."
        for rows in (rows for rows in self.roles if len(rows) > 1):
            own = table.own[np.ix_(rows, self.steps)]
            unseen = max(_NOTABLE * peers.usual(own), 2 * _LEAST_SECONDS, 2 * _LEAST_COST * table.seconds.mean())
            if peers.excess(own).upper_bound().max() > unseen:
                return f"Its ranks vary too much to rule out one that is {_NOTABLE:.0%} slow. Watch more steps."
        return ""

    def _cause(self, cause: Cause, message: str, rows: Collection[int] = ()) -> JobCause:
        culprits = [origin(self.table.ranks[row]) for row in sorted(rows)]
        found = JobCause.of(cause, message, Quote("", 0, message), culprits)
        return replace(found, message=view.headline(found), names_culprits=True)


def _gravest_first(finding: JobFinding) -> tuple[int, bool, float]:
    return finding.severity.urgency, finding.symptom == "slowdown", -finding.saving.share if finding.saving else 0
