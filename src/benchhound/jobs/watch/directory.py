"""The run directory of a watched job. `probe/layout.py` has the files that its ranks write."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec

from benchhound import __version__, probe
from benchhound.errors import InputError
from benchhound.node import secrets
from benchhound.probe import layout
from benchhound.record import to_json
from benchhound.store import files, run_directory
from benchhound.store.migrations import FORMAT

MANIFEST, RESULT, METRICS = "watch.json", "result.json", "watch.prom"
_OF_ONE_START = (MANIFEST, RESULT, METRICS, run_directory.REPORT, layout.RANKS, layout.HANGS, layout.REQUEST)
_SILENT_SECONDS = 60  # four of the slowest heartbeats


@dataclass(frozen=True)
class WatchManifest:
    command: str
    is_wrapped: bool = True  # or it was only looked at, from outside
    status: int | None = None  # the job's
    was_signalled: bool = False  # it was told to end, through `watch`
    schema: int = FORMAT
    benchhound: str = __version__
    started: float = field(default_factory=time.time)


class RankStatus(msgspec.Struct, frozen=True):
    """A process's last heartbeat."""

    rank: int
    size: int
    host: str
    pid: int
    started: float = 0
    heartbeat: float = 0.5  # seconds until the next
    beats: int = 0
    busy_beats: int = 0  # in which it worked through any Python code
    progress: int = 0
    steps: int = 0
    step_seconds: float = 0
    steps_by: str = ""
    pause: str = ""
    novel_call: str = ""
    ended: str = ""  # "exited" or "raised"
    ended_at: float = math.inf
    lost_peer: bool = False
    failure: str = ""  # of the probe
    cores: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]+$")] = "0"  # that it may run on, as taskset's mask
    gpu: int | None = None
    uuid: str = ""
    torch: str = ""
    slurm_job: str = ""
    node: str = ""  # Slurm's name for the host
    machine: str = ""
    stem: str = ""

    def file(self, suffix: str) -> Path:
        return Path(self.stem + suffix)


def is_watched(path: Path) -> bool:
    return os.path.isfile(path / MANIFEST)  # noqa: PTH113 (never raises)


class WatchDirectory:
    def __init__(self, path: Path, leads: bool = False) -> None:
        self.path = path.absolute()
        self.leads = leads  # of several watchers that share it, one for each node, only the first judges
        self._last_read: dict[Path, RankStatus] = {}

    @classmethod
    def create(cls, given: Path | None, manifest: WatchManifest, hang_after: float) -> WatchDirectory:
        """A job that is queued again gets the same `-o`, so what ended there earlier is set aside, not refused."""
        if os.pathsep in str((given or Path()).absolute()) and manifest.is_wrapped:
            raise InputError(f"PYTHONPATH cannot hold a folder with {os.pathsep!r} in its path. Choose another -o.")
        path = files.output_directory(given)
        if not is_watched(path) and (taken := [name for name in _OF_ONE_START[1:4] if (path / name).exists()]):
            raise InputError(f"{path} already has a {taken[0]}. Choose another -o.")
        run = cls(path)
        with contextlib.suppress(InputError):
            files.lock(path)  # held until this process ends
            run.leads = True
        if run.leads and run._is_over():
            earlier = next(each for n in itertools.count(1) if not (each := path / f"earlier-{n}").exists())
            earlier.mkdir()
            for name in _OF_ONE_START:
                with contextlib.suppress(FileNotFoundError):
                    (path / name).rename(earlier / name)
        if run.leads:
            run.save(manifest)
        (path / layout.RANKS).mkdir(exist_ok=True)
        probe.write(run.probe, "record")
        files.write_atomically(run.probe / layout.HANG_AFTER, str(hang_after))
        if run.leads:
            files.write_atomically(run.probe / layout.WATCHER, f"{layout.machine()} {os.getpid()}")
        return run

    def _is_over(self) -> bool:
        """A watcher that was killed left no result. Where locks do not reach across nodes, it may also be alive."""
        with contextlib.suppress(OSError):
            return (
                (self.path / RESULT).exists()
                or (self.probe / layout.WATCHER).read_text().startswith(f"{layout.machine()} ")
                or time.time() - (self.path / layout.RANKS).stat().st_mtime > _SILENT_SECONDS
            )
        return False

    @property
    def probe(self) -> Path:
        return self.path / layout.PROBE

    def manifest(self) -> WatchManifest:
        return files.read_versioned(self.path / MANIFEST, WatchManifest)

    def save(self, manifest: WatchManifest) -> None:
        files.write_atomically(self.path / MANIFEST, secrets.mask(to_json(manifest)))

    def hangs(self) -> list[Path]:
        """Oldest first."""
        found = [each for each in (self.path / layout.HANGS).glob("*") if each.name.isdecimal()]
        return sorted(found, key=lambda each: int(each.name))

    def processes(self) -> list[RankStatus]:
        for path in (self.path / layout.RANKS).glob(f"[!.]*{layout.STATUS}"):
            # Over NFS, a file that has just been replaced can be missing for a moment.
            with contextlib.suppress(OSError, msgspec.DecodeError):
                status = msgspec.json.decode(path.read_bytes(), type=RankStatus)
                self._last_read[path] = msgspec.structs.replace(status, stem=str(path.with_suffix("")))
        found = list(self._last_read.values())
        # Slurm's names are those that an operator uses, unless a launcher has copied one to other hosts.
        names = {(each.node, each.host) for each in found}
        if all(node for node, _ in names) and len(dict(names)) == len(names):
            return [msgspec.structs.replace(each, host=each.node) for each in found]
        return found

    def ranks(self) -> list[RankStatus]:
        return latest(self.processes())


def latest(processes: Sequence[RankStatus]) -> list[RankStatus]:
    """Each rank's last process, as after a restart. One that trains counts before a helper that only loads data."""
    processes = sorted(processes, key=lambda each: each.started)
    trains = [each for each in processes if each.steps_by not in ("", "batch")]
    job = [each for each in processes if each.size > 1] or trains or processes
    ranks = {each.rank: each for each in job if each.size == job[-1].size}
    # A script's next command, such as an export, counts until it has ended well.
    over = max((each.ended_at if each.ended == "exited" else math.inf for each in ranks.values()), default=0)
    if processes and processes[-1].started > over and processes[-1].ended != "exited":
        return processes[-1:]
    return [ranks[rank] for rank in sorted(ranks)]
