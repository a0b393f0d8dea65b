"""Measure one workload in two environments, turn about, until it is clear whether they differ."""

from __future__ import annotations

import random
import time
from collections.abc import Collection
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from benchhound.backends import choice
from benchhound.judge.changes import stopping
from benchhound.judge.changes.comparison import Comparison
from benchhound.judge.changes.criteria import Criteria
from benchhound.node.wire import Job
from benchhound.plan import cases
from benchhound.plan.workloads import Request
from benchhound.record import Outcome
from benchhound.report import words
from benchhound.report.progress import Progress
from benchhound.store.run_directory import Manifest, RunDirectory
from benchhound.store.where import Where
from benchhound.workflows.compare import INTERLEAVED, compare_runs
from benchhound.workflows.fleet import Fleet, require_one
from benchhound.workflows.run import complete

SIDES = ("good", "bad")
_TRIES = 2  # a benchmark that has not passed by then has no speed to compare, and each try may be a time-out


def measure(
    request: Request, wheres: tuple[Where, Where], criteria: Criteria, directory: Path, progress: Progress
) -> Comparison:
    """Leaves a run for each side in `directory`. The workloads' `repeat` is the budget of processes a side."""
    created = time.time()
    with ExitStack() as stack:
        sides = []
        backend = None
        for name, where in zip(SIDES, wheres, strict=True):
            # Sides that differ only in their Python share one allocation, and so one machine.
            if not backend or replace(where, python=backend.where.python) != backend.where:
                backend = stack.enter_context(choice.backend(where, progress.say))
                require_one(backend.nodes)
            manifest = replace(Manifest.of(INTERLEAVED, where, request.on(where).workloads), created=created)
            run = stack.enter_context(closing(RunDirectory.create(directory / name, manifest, request.files)))
            fleet = stack.enter_context(closing(Fleet(backend, where.python, request.files, run.path, progress)))
            sides.append(_Side(run, fleet))
        result = _until_clear(sides[0], sides[1], criteria, progress)
        for side in sides:
            complete(side.run, progress)  # every case has its record, so this only writes the run's own reports
        return result


class _Side:
    def __init__(self, run: RunDirectory, fleet: Fleet) -> None:
        self.run, self._fleet = run, fleet
        node, inventory = fleet.discover_one(run.plan.workloads)
        self._cases = cases.expand(run.plan.workloads, node, inventory)
        run.save_plan(replace(run.plan, nodes={node: inventory}))

    def sample(self, workload: int, repeat: int) -> None:
        """The plan grows as it is carried out, so what was never needed does not read as lost."""
        plan = self.run.plan
        own = [case for case in self._cases if (case.workload, case.repeat) == (workload, repeat)]
        self.run.save_plan(replace(plan, cases=[*plan.cases, *own]))
        for record in self._fleet.run([Job(case, plan.workloads[workload]) for case in own], quiet=True):
            self.run.add(record)
            if record.outcome is Outcome.LOST:
                raise ConnectionError(record.message.rstrip("."))  # the machine's trouble is not the environment's

    def passed(self) -> set[str]:
        return {record.benchmark for record in self.run.records if record.outcome is Outcome.OK}


def _until_clear(good: _Side, bad: _Side, criteria: Criteria, progress: Progress) -> Comparison:
    workloads = good.run.plan.workloads
    budget = workloads[0].repeat
    looks = stopping.looks(budget)
    left: Collection[str] = [workload.benchmark for workload in workloads]
    previous = None
    for pair in range(1, budget + 1):
        for index, workload in enumerate(workloads):
            if workload.benchmark in left:
                progress.status(f"{workload.benchmark}: pair {pair} of at most {budget}")
                for side in random.sample([good, bad], 2):  # going second can be an advantage
                    side.sample(index, pair - 1)
        if pair == 1 and len(good.passed() & bad.passed()) == len(workloads):
            first = compare_runs(good.run, bad.run, criteria)
            criteria.require_known([first.good, first.bad])
        if pair == _TRIES:
            left = [name for name in left if name in good.passed() & bad.passed()]
        if pair in looks:
            now = compare_runs(good.run, bad.run, criteria)
            left = [name for name in left if name in stopping.open_benchmarks(now, previous)]
            previous = now
            progress.say(f"{words.plural(pair, 'pair')}: " + (f"unclear for {', '.join(left)}" if left else "done"))
        if not left:
            break
    return compare_runs(good.run, bad.run, criteria)
