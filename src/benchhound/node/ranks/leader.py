"""Starts a case's ranks, hears what each reports, and makes one result of it."""

from __future__ import annotations

import contextlib
import os
import signal
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable

from benchhound.node import endings, host, wire
from benchhound.node.context import Context, Failure, Unsupported
from benchhound.node.output import Output
from benchhound.node.ranks import launcher
from benchhound.record import Outcome, to_json

_CPU_RANKS = 2
_POLL_SECONDS = 0.02
_CRASH_SECONDS = 1.0  # an error may only be the echo of a crash, which torchrun takes a moment to see


def run(ctx: Context, ngpus: int | None, function: Callable[..., None], **params: Any) -> None:
    """Call the top-level `function(ctx, world, **params)` in each rank.

    Every rank must verify and report. The metrics that count are rank 0's. Call this before `ctx.device`.
    """
    size = _size(ctx, ngpus)
    ctx.phase("starting the ranks")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        entry = f"{function.__module__}:{function.__name__}"
        task = {"job": ctx.job, "entry": entry, "params": params, "meeting_place": launcher.meeting_place(folder)}
        (folder / "task.json").write_text(to_json(task))
        _Leader(ctx, size, folder).lead()
    ctx.verify(True, "")  # each rank has verified its own part


def _size(ctx: Context, ngpus: int | None) -> int:
    import torch.distributed as dist

    gpus = [gpu for gpu in ctx.group if gpu.is_gpu]
    if gpus and len(gpus) < (ngpus or 2):
        message = f"This needs {ngpus or 'at least 2'} GPUs, and has {len(gpus)}."
        raise Failure(message, Outcome.UNSUPPORTED, "no_gpu")
    if any(gpu.id.startswith("MIG") for gpu in gpus):
        raise Failure("Collectives need whole GPUs, and these are MIG instances.", Outcome.UNSUPPORTED, "no_gpu")
    if not dist.is_available():
        raise Unsupported("This torch was built without torch.distributed.")
    return ngpus or len(gpus) or _CPU_RANKS


@dataclass
class _Member:
    rank: int = -1
    arrived: bool = False
    joined: bool = False
    finished: bool = False
    phase: str = ""
    phases: int = 0
    heard: int = 0  # bytes of its file
    decoder: wire.Decoder = field(default_factory=wire.Decoder)


class _Leader:
    def __init__(self, ctx: Context, size: int, folder: Path) -> None:
        self._ctx = ctx
        self._size = size
        self._folder = folder
        self._members: dict[Path, _Member] = {}
        self._phase = ""
        self._failure: Failure | None = None
        self._give_up = float("inf")
        self._oom_kills = host.oom_kills()

    def lead(self) -> None:
        pid = launcher.start(self._size, self._folder)
        try:
            while sum(each.finished and each.joined for each in self._members.values()) < self._size or self._failure:
                time.sleep(_POLL_SECONDS)
                # Not reaped yet, so that the id still names our group when it is killed below.
                ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                self._listen()
                if ended:
                    raise self._death()
                if self._failure and time.monotonic() >= self._give_up:
                    raise self._failure
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        if (ranks := sorted(each.rank for each in self._members.values())) != list(range(self._size)):
            message = f"{self._size} ranks were asked for, but those that ran were numbered {ranks}."
            raise Failure(message, Outcome.ERROR, "wrong_world")

    def _listen(self) -> None:
        for path in sorted(self._folder.glob("*.reports")):
            member = self._members.setdefault(path, _Member())
            with path.open("rb") as file:
                file.seek(member.heard)
                data = file.read()
            member.heard += len(data)
            for message in member.decoder.feed(data):
                self._take(member, message)
        if (phase := self._progress()) != self._phase:
            self._phase = phase
            self._ctx.phase(phase)

    def _take(self, member: _Member, message: wire.Message) -> None:
        kind = message["kind"]
        if kind == "rank":
            member.rank = message["rank"]
        elif kind == "arrived":
            member.arrived = True
        elif kind == "joined":
            if message["size"] != self._size:
                said = (
                    f"{self._size} ranks were asked for, but rank {message['rank']} is in a world of {message['size']}."
                )
                raise Failure(said, Outcome.ERROR, "wrong_world")
            member.joined, member.rank = True, message["rank"]
        elif kind == "phase":
            member.phase, member.phases = message["phase"], member.phases + 1
        elif kind == "finish":
            member.finished = True
            if message["problem"] and not self._failure:
                self._fail(member.rank, **message["problem"])
        elif kind == "facts" and member.rank == 0:
            self._ctx.note(**message["facts"])
        elif kind == "metric" and member.rank == 0:
            measured = message["measurement"]
            self._ctx.report(message["name"], measured["value"], measured["samples"] or None)

    def _fail(self, rank: int, outcome: str, cause: str, message: str) -> None:
        # What cannot run in one rank cannot run in any, so naming the rank would mislead.
        who = "" if outcome == Outcome.UNSUPPORTED else f"In {self._name([rank])}: "
        self._failure = Failure(who + message, Outcome(outcome), cause)
        self._give_up = time.monotonic() + (_CRASH_SECONDS if outcome == Outcome.ERROR else 0)

    def _death(self) -> Failure:
        for rank, status in launcher.failures(self._folder).items():
            problem = endings.from_exit(status, Output(), False, host.oom_kills() > self._oom_kills)
            return Failure(f"In {self._name([rank])}: {problem.message}", problem.outcome, problem.cause)
        return self._failure or Failure(f"torchrun ended while {self._phase}.", Outcome.ERROR, "exit_status")

    def _progress(self) -> str:
        """Worded to follow "while", since it is what a time-out will say."""
        members = self._members.values()
        if absent := sorted(set(range(self._size)) - {each.rank for each in members if each.arrived}):
            return f"waiting for {self._name(absent)} to join"
        working = [each for each in members if not each.finished]
        if not working:
            return "collecting the results"
        slowest = min(working, key=lambda each: each.phases)
        behind = sorted(each.rank for each in working if each.phases == slowest.phases)
        return slowest.phase if len(behind) == self._size else f"{slowest.phase} in {self._name(behind)}"

    def _name(self, ranks: list[int]) -> str:
        group = self._ctx.job.case.group
        gpus = [
            f"{group[rank].label}, {group[rank].id}" if len(ranks) == 1 else group[rank].label
            for rank in ranks
            if rank < len(group)
        ]
        return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}" + (f" ({', '.join(gpus)})" if gpus else "")
