"""How often the watcher may judge a job's speed. Where no core is free, every rank waits for the one that it delays."""

from __future__ import annotations

import os
import re

from benchhound.node import host

MOST_BUSY = 0.02  # the share of a free core that one of the watcher's tasks may take
_MOST_TAKEN = 0.0005  # of a core that the job could have used: a twentieth of the overhead that `watch` allows itself
_LONGEST_REST = 120  # seconds, for want of a free core
_FREE = 0.5  # of a core


class JudgingBudget:
    """Times are in seconds, by any one clock."""

    def __init__(self, now: float) -> None:
        self._judged, self._cpu_seconds = now, 0.0
        self._asked, self._idle = now, _idle_seconds()

    def allows(self, now: float, is_urgent: bool) -> bool:
        idle, rest = _idle_seconds(), self._cpu_seconds / MOST_BUSY
        if idle - self._idle < _FREE * (now - self._asked) and not is_urgent:
            rest = max(rest, min(self._cpu_seconds / _MOST_TAKEN, _LONGEST_REST))
        self._asked, self._idle = now, idle
        return now - self._judged >= rest

    def spend(self, now: float, cpu_seconds: float) -> None:
        self._judged, self._cpu_seconds = now, cpu_seconds


def _idle_seconds() -> float:
    """Of the cores that this process may use, which under Slurm are the job's."""
    cores = re.findall(r"^cpu(\d+)(?: \d+){3} (\d+) (\d+)", host.read("/proc/stat"), re.MULTILINE)
    allowed = os.sched_getaffinity(0)
    return sum(int(idle) + int(iowait) for core, idle, iowait in cores if int(core) in allowed) / os.sysconf(
        "SC_CLK_TCK"
    )
