"""The files through which a job's ranks and `watch` talk, in the run directory. Each process has its own."""

from __future__ import annotations

import os
import socket
import struct
from pathlib import Path
from typing import Callable

PROBE, RANKS, HANGS = "probe", "ranks", "hangs"
REQUEST = "request"  # holds the number of the hang whose stacks and dumps are wanted
WATCHER = "watcher"  # in PROBE: the `machine` and process id of `watch`
HANG_AFTER = "hang-after"  # in PROBE: the fewest seconds without progress that count as a hang

# Of a process in RANKS, after its name.
STATUS = ".json"  # rewritten at every heartbeat
STEPS = ".steps"  # a row for each timed step
TRACES = ".traces"  # a line for each timed step: its number, a tab, and JSON with its events and their times
LAST_WORDS = ".last"  # its exception, or its stack when a signal ended it
DUMP = ".dump"  # its flight recorder, if a collective failed

# Times are seconds. `queued` was spent waiting for a CPU, and `paused` is 1 for a checkpoint or the like.
TIMES = ("seconds", "data", "wait", "gc", "cpu", "queued", "events", "paused")
READINGS = ("gpu_usage", "gpu_temperature", "gpu_sm_clock", "gpu_power", "gpu_throttle")  # NaN where not read
ROW = struct.Struct(f"<qd{len(TIMES + READINGS)}f")  # after the step's number and the time at which it began

# An event is "data", "wait N" for the call that is the step's Nth event, or "OPERATION CHANNEL" for a call.
DATA, WAIT = "data", "wait"

HEARTBEATS_TO_A_HANG = 4
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def heartbeat_seconds(world_size: int, hang_after: float, is_quiet: bool) -> float:
    """Each takes a millisecond from the job. A shared file system gets some sixty a second, up to a thousand ranks.

    A quiet rank beats faster, since each heartbeat is also a chance to see that it only pauses.
    """
    return min(max(0.5, min(hang_after / HEARTBEATS_TO_A_HANG, 2 if is_quiet else 5), world_size / 64), 15)


def machine() -> str:
    """The same for two processes that mean the same by a process id."""
    return f"{socket.gethostname()}/{Path('/proc/self/ns/pid').stat().st_ino}"


def replace(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_bytes(content)
    partial.replace(path)


class StepLog:
    """A file of steps that stays within its limits. It keeps the latest, and ever fewer of the older ones."""

    def __init__(self, path: Path, most: int, split: Callable[[bytes], list[tuple[int, bytes]]]) -> None:
        self._path, self._most, self._split = path, most, split
        self._count = self._bytes = 0
        self._is_sound = False

    def restart(self) -> None:
        self._path.unlink(missing_ok=True)
        self._is_sound = False

    def append(self, steps: list[bytes], most_bytes: int = 4 << 20) -> None:
        was_sound, self._is_sound = self._is_sound, False  # a full disk leaves half a step behind
        self._count, self._bytes = self._count + len(steps), self._bytes + sum(map(len, steps))
        if was_sound and self._count <= self._most and self._bytes <= most_bytes:
            with self._path.open("ab") as file:
                file.write(b"".join(steps))
        else:
            whole = self._split(self._path.read_bytes()) if self._path.exists() else []
            whole += self._split(b"".join(steps))
            most = min(self._most, most_bytes // max(len(step) for _, step in whole))
            kept = thinned(whole, max(2, most * 3 // 8)) if len(whole) > most else whole
            replace(self._path, b"".join(step for _, step in kept))
            self._count, self._bytes = len(kept), sum(len(step) for _, step in kept)
        self._is_sound = True


def is_sampled(number: int, share: float) -> bool:
    """A smaller sample lies within a larger one, so ranks have steps in common.

    Multiples of the golden ratio are evenly spread, and have no period. Every 4th step could miss each stall of a
    loader with four workers.
    """
    return number * _GOLDEN_RATIO % 1 < share


def thinned(steps: list[tuple[int, bytes]], keep: int) -> list[tuple[int, bytes]]:
    older, share = steps[:-keep], 1.0
    while len(older) > keep:
        share /= 2
        older = [step for step in older if is_sampled(step[0], share)]
    return older + steps[-keep:]


def split_rows(data: bytes) -> list[tuple[int, bytes]]:
    starts = range(0, len(data) - ROW.size + 1, ROW.size)
    return [(ROW.unpack_from(data, start)[0], data[start : start + ROW.size]) for start in starts]


def split_traces(data: bytes) -> list[tuple[int, bytes]]:
    lines = [line for line in data.splitlines(keepends=True) if line.endswith(b"]\n")]
    return [(int(number), line) for line in lines if (number := line[: line.find(b"\t")]).isdigit()]
