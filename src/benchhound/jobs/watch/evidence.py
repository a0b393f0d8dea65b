"""Collects what a hung job's ranks can tell, and what py-spy and NCCL's RAS can tell of those that do not answer."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
import sys
import sysconfig
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import msgspec

from benchhound.jobs.watch.directory import RankStatus, WatchDirectory
from benchhound.node import secrets
from benchhound.probe import layout
from benchhound.record import to_json
from benchhound.store import files
from benchhound.store.migrations import FORMAT
from benchhound.targets import clients
from benchhound.wording import file_name

HANG, RAS = "hang.json", "ras.txt"
_ANSWER_SECONDS, _DUMP_SECONDS, _LOOK_SECONDS = 2, 15, 1
_MOST_HOSTS = 16  # that are looked at from outside

State = Literal["answered", "silent", "holds_gil", "stopped", "in_kernel", "dead", "exited", "absent"]


@dataclass(frozen=True)
class HungProcess:
    rank: int | None
    host: str = ""
    pid: int | None = None
    state: State = "absent"
    trouble: str = ""  # why py-spy could not read it
    novel_call: str = ""  # a collective of its last step that no earlier step had

    @property
    def stack_file(self) -> str:
        return f"stack_{self.rank}.txt" if self.rank is not None else f"stack_{file_name(self.host)}_{self.pid}.txt"


@dataclass(frozen=True)
class HungJob:
    seconds: float  # without progress, when this was collected
    step: int | None
    processes: list[HungProcess]
    went_on: bool = False  # so it was a pause
    was_stopped: bool = False  # by --stop-on-hang
    schema: int = FORMAT

    def save(self, folder: Path) -> None:
        files.write_atomically(folder / HANG, secrets.mask(to_json(self)))


@dataclass(frozen=True)
class Sample:
    state: str
    switches: str = ""
    frames: list[tuple[str, int, str]] = field(default_factory=list)
    holds_gil: bool = False
    trouble: str = ""


@dataclass(frozen=True)
class SeenProcess:
    pid: int
    parent: int
    rank: int | None
    samples: list[Sample]

    @property
    def stacks(self) -> list[list[tuple[str, int, str]]]:
        """Those that could be read. Without a pause, py-spy fails now and then."""
        return [each.frames for each in self.samples if each.frames]

    @property
    def stands_still(self) -> bool:
        return all(each == self.stacks[0] for each in self.stacks)

    @property
    def wakes(self) -> int:
        """How often its main thread slept and woke."""
        return abs(int(self.samples[-1].switches or 0) - int(self.samples[0].switches or 0))

    @property
    def state(self) -> State:
        states = {each.state for each in self.samples}
        if self.samples[-1].state in "ZX":
            return "dead"
        if states in ({"T"}, {"D"}):
            return "stopped" if states == {"T"} else "in_kernel"
        return "holds_gil" if self.stands_still and all(each.holds_gil for each in self.samples) else "silent"

    def save(self, rank: int | None, host: str, folder: Path) -> HungProcess:
        process = HungProcess(rank, host, self.pid, self.state, self.samples[-1].trouble)
        if frames := self.samples[-1].frames:
            lines = [f'  File "{file}", line {line} in {function}' for file, line, function in frames]
            files.write_atomically(folder / process.stack_file, "\n".join(['Thread 0 (idle): "MainThread"', *lines]))
        return process


@dataclass(frozen=True)
class SeenHost:
    host: str
    processes: list[SeenProcess]
    ras: str


def new_folder(run: WatchDirectory) -> Path:
    folder = run.path / layout.HANGS / str(max((int(each.name) for each in run.hangs()), default=0) + 1)
    folder.mkdir(parents=True)
    return folder


def look(run: WatchDirectory, what: Sequence[str], seconds: float, slurm: Sequence[str] = ()) -> list[SeenHost]:
    """Runs probe/look.py here, or through srun with those flags. Raises `clients.Refused`."""
    py_spy = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy") or "py-spy"
    start = [sys.executable, "-I"]
    if slurm:
        with contextlib.suppress(OSError):  # the run directory is the one place that the nodes are known to see
            py_spy = (
                str(run.probe / "py-spy") if (run.probe / "py-spy").exists() else shutil.copy(py_spy, str(run.probe))
            )
        start = ["srun", *slurm, "--overlap", "--ntasks-per-node=1", "--cpus-per-task=1", "--gres=none", "--mpi=none"]
        start += ["--cpu-bind=none", "--job-name=benchhound", "--chdir=/tmp", "--kill-on-bad-exit=0", "python3", "-I"]
    script = (Path(layout.__file__).parent / "look.py").read_text("utf-8")
    said = clients.call([*start, "-", py_spy, str(seconds), *what], script, seconds + 2 * clients.SECONDS)
    pieces = defaultdict(list)
    for host, piece in re.findall(r"^benchhound (\S+) (.*)", said, re.MULTILINE):
        pieces[host].append(piece)
    try:
        return [msgspec.convert(json.loads("".join(own)), SeenHost) for own in pieces.values()]
    except (ValueError, msgspec.ValidationError):
        raise clients.Refused("an answer was cut off") from None


def collect(run: WatchDirectory, ranks: Sequence[RankStatus], quiet: float, folder: Path) -> HungJob:
    files.write_atomically(run.path / layout.REQUEST, folder.name)
    running = [each for each in ranks if not each.ended]

    def lacking(prefix: str, among: Sequence[RankStatus]) -> list[RankStatus]:
        there = {each.name.removesuffix(".txt") for each in folder.iterdir()}
        return [each for each in among if f"{prefix}_{each.rank}" not in there]

    def is_beating(among: Sequence[RankStatus]) -> bool:
        before = {each.stem: each.beats for each in among}
        return any(each.beats > before.get(each.stem, each.beats) for each in run.processes())

    wait(lambda: not lacking("stack", running), _ANSWER_SECONDS + 2 * ranks[0].heartbeat)
    if is_beating(lacking("stack", running)):  # NFS can take a minute to show it the request
        wait(lambda: not lacking("stack", running), clients.SECONDS)
    silent = lacking("stack", running)
    processes = {
        each.rank: HungProcess(each.rank, each.host, each.pid, "answered", "", each.novel_call) for each in ranks
    }
    processes |= {each.rank: replace(processes[each.rank], state="silent") for each in silent}
    processes |= {each.rank: replace(processes[each.rank], state="exited") for each in ranks if each.ended}
    processes |= _from_outside(run, running, silent, folder)
    wait(lambda: not lacking("trace", [each for each in running if each not in silent]), _DUMP_SECONDS)
    every = [processes.get(rank, HungProcess(rank)) for rank in range(ranks[0].size)]
    return HungJob(quiet, max(each.steps for each in ranks), every)


def is_real(hang: HungJob) -> bool:
    """Not if the ranks have all ended, been suspended together, or only cannot write."""
    states = {each.state for each in hang.processes}
    is_suspended = states == {"stopped"} and len(hang.processes) > 1
    return bool(states & {"answered", "holds_gil", "stopped", "in_kernel"}) and not is_suspended


def _from_outside(
    run: WatchDirectory, running: Sequence[RankStatus], silent: Sequence[RankStatus], folder: Path
) -> dict[int, HungProcess]:
    by_host: dict[str, list[RankStatus]] = defaultdict(list)
    for each in silent:
        by_host[each.host].append(each)
    # Any host's RAS knows of the whole job, but only one of its processes has the port.
    if on_a_gpu := next((each.host for each in running if each.gpu is not None and each not in silent), None):
        by_host[on_a_gpu] = [each for each in running if each.host == on_a_gpu]

    def of_host(ranks: list[RankStatus]) -> list[tuple[RankStatus, SeenProcess, str]]:
        first, pids = ranks[0], ",".join(str(each.pid) for each in ranks)
        is_here = first.machine == layout.machine()
        slurm = [f"--jobid={first.slurm_job}", f"--nodelist={first.host}", "--nodes=1", "--ntasks=1"]
        with contextlib.suppress(clients.Refused):
            for seen in look(run, ["pids", pids], _LOOK_SECONDS, () if is_here else slurm):
                return [(rank, process, seen.ras) for rank, process in zip(ranks, seen.processes, strict=True)]
        return []

    reachable = [own for own in by_host.values() if own[0].machine == layout.machine() or own[0].slurm_job]
    with ThreadPoolExecutor(_MOST_HOSTS) as pool:
        seen = [each for own in pool.map(of_host, reachable[-_MOST_HOSTS:]) for each in own]
    if report := next((ras for _, _, ras in seen if ras), ""):
        files.write_atomically(folder / RAS, report)
    return {rank.rank: process.save(rank.rank, rank.host, folder) for rank, process, _ in seen if rank in silent}


def wait(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
