"""A node being worked on: its agent, what was found on it, and where its logs go."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from benchhound.backends import local
from benchhound.backends.connection import Finished, Log
from benchhound.judge import health
from benchhound.node.wire import Job
from benchhound.record import Case, DeviceInfo, Inventory, Metric, Outcome, Problem, Record, Workload
from benchhound.report.progress import Progress
from benchhound.store import run_directory

_DISCOVERY = Workload("discovery", "benchhound.node.inventory:discover", metrics=[Metric("gpus")])
# Starting the driver on eight GPUs without persistence mode can take most of a minute.
_DISCOVERY_SECONDS = (2.0, 120.0)


class Session:
    def __init__(self, python: str, sources: Mapping[str, bytes], directory: Path, progress: Progress) -> None:
        self.node = local.node_name()
        self._directory = directory
        self._progress = progress
        self._connection = local.connect(python, sources)

    def close(self) -> None:
        self._connection.close()

    def discover(self, workloads: Sequence[Workload]) -> Inventory:
        """Waits no longer than the most patient of these workloads would."""
        least, most = _DISCOVERY_SECONDS
        timeout = min(most, max(least, *(workload.timeout for workload in workloads)))
        case = Case(f"{self.node}/00-discovery", self.node, 0, DeviceInfo("cpu"))
        self._progress.status("looking at the hardware")
        # Only AMD's GPUs are listed through torch, and the passive checks must work without it.
        params = {"may_import_torch": any(workload.benchmark not in health.BENCHMARKS for workload in workloads)}
        (record,) = self.run([Job(case, replace(_DISCOVERY, timeout=timeout, params=params))], quiet=True)
        inventory = msgspec.convert(record.facts, Inventory)
        if record.outcome is Outcome.OK:
            return inventory
        return replace(inventory, gpus=[], gpu_problem=Problem(record.outcome, record.cause, record.message))

    def run(self, jobs: Sequence[Job], quiet: bool = False) -> Iterator[Record]:
        """One record for each job, as each arrives."""
        for job in jobs:
            if job.case.blocked:
                yield self._finish(job.case, Record.of(job.case, job.workload, job.case.blocked), quiet=True)
        runnable = {job.case.id: job for job in jobs if not job.case.blocked}
        for event in self._connection.run(list(runnable.values())):
            if isinstance(event, Finished):
                yield self._finish(event.case, event.record, quiet)
            elif isinstance(event, Log):
                run_directory.append_log(self._directory, event.case, event.text)
            elif not quiet:
                self._progress.phase(event.case, runnable[event.case.id].workload.benchmark, event.doing)

    def _finish(self, case: Case, record: Record, quiet: bool) -> Record:
        ending = f"{record.outcome.value}: {record.message}" if record.message else record.outcome.value
        run_directory.append_log(self._directory, case, f"\n[benchhound] {ending}\n")
        record = replace(record, log=run_directory.log_name(case))
        if not quiet:
            self._progress.finished(record)
        return record
