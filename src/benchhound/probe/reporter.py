"""Writes a rank's heartbeat and steps, and answers the watcher, from a thread: a slow disk must not hold up a step."""

from __future__ import annotations

import contextlib
import json
import math
import os
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

import torch

from . import activity, layout, patching, telemetry
from .timeline import Step, Timeline

_MOST_ROWS, _MOST_TRACES = 2048, 170
_GLANCE_SECONDS = 0.5


class Reporter:
    def __init__(self, run: Path, timeline: Timeline, rank: int, size: int) -> None:
        host, pid = socket.gethostname(), os.getpid()
        self.facts: dict[str, Any] = {"rank": rank, "size": size, "host": host, "pid": pid, "started": time.time()}
        self.facts |= {"slurm_job": os.environ.get("SLURM_JOB_ID", ""), "torch": str(torch.__version__)}
        self.facts |= {"node": os.environ.get("SLURMD_NODENAME", ""), "machine": layout.machine()}
        self._run, self._timeline = run, timeline
        self._stem = f"{run / layout.RANKS}/{host}.{pid}.{os.urandom(2).hex()}"  # containers repeat both
        self._rows = layout.StepLog(self.file(layout.STEPS), _MOST_ROWS, layout.split_rows)
        self._traces = layout.StepLog(self.file(layout.TRACES), _MOST_TRACES, layout.split_traces)
        self._motion, self._lock = activity.Motion(), threading.RLock()
        self._telemetry: telemetry.Telemetry | None = None
        self._beats = self._busy_beats = self._moves = self._epoch = 0
        self._activity, self._is_quiet, self._is_heard = -1, False, False
        self._answered, self._hang_after = self._request(), math.inf
        with contextlib.suppress(OSError, ValueError):
            self._hang_after = float((run / layout.PROBE / layout.HANG_AFTER).read_text())
        threading.Thread(target=self._beat_for_ever, name="benchhound", daemon=True).start()

    def file(self, suffix: str) -> Path:
        return Path(self._stem + suffix)

    def report(self, **facts: Any) -> None:
        """From any thread. One that finds the disk hanging gives up."""
        self.facts.update(facts)
        if self._lock.acquire(timeout=2):
            try:
                for write in (self._write_steps, self._write_status):
                    with contextlib.suppress(OSError):
                        write()
            finally:
                self._lock.release()

    def _beat_for_ever(self) -> None:
        while "ended" not in self.facts:
            with contextlib.suppress(Exception):
                self.report(pause=self._pause())
                # An answer without a heartbeat would make a rank that only cannot write look hung.
                if self._is_heard and (request := self._request()) != self._answered:
                    self._answered = request
                    self._answer(self._run / layout.HANGS / request)
            self._rest()

    def _rest(self) -> None:
        """Until the next beat, but with a glance now and then: a checkpoint may be over before that."""
        timeline, glances = self._timeline, math.ceil(self._heartbeat() / _GLANCE_SECONDS)
        for _ in range(glances):
            time.sleep(self._heartbeat() / glances)
            with contextlib.suppress(Exception):
                if self._is_quiet or timeline.is_overdue():
                    frames = activity.stack(timeline.thread)
                    self._motion.glance(frames)
                    if activity.pause_in(frames):
                        timeline.pause()

    def _heartbeat(self) -> float:
        return layout.heartbeat_seconds(self.facts["size"], self._hang_after, self._is_quiet)

    def _pause(self) -> str:
        timeline = self._timeline
        frames = activity.stack(timeline.thread)
        if pause := activity.pause_in(frames):
            timeline.pause()
        is_moving = self._motion.is_moving(frames, timeline.clock.device is not None)
        self._is_quiet, self._activity = timeline.activity == self._activity, timeline.activity
        self._moves += is_moving and self._is_quiet
        self._busy_beats += self._motion.is_busy
        return pause

    def _write_status(self) -> None:
        timeline, self._beats, self._is_heard = self._timeline, self._beats + 1, False
        status = {
            **self.facts,
            "heartbeat": self._heartbeat(),
            "beats": self._beats,
            "busy_beats": self._busy_beats,
            "progress": timeline.activity + self._moves,
            "steps": timeline.finder.steps,
            "steps_by": timeline.finder.source,
            "step_seconds": timeline.step_seconds,
            "novel_call": timeline.novel_call(),
            "cores": f"{sum(1 << core for core in os.sched_getaffinity(self.facts['pid'])):x}",
            "gpu": timeline.clock.device,
            "failure": "".join(patching.failures[:1]),
        }
        layout.replace(self.file(layout.STATUS), json.dumps(status).encode())
        self._is_heard = True

    def _write_steps(self) -> None:
        finished = self._timeline.finished
        steps = [finished.popleft() for _ in range(len(finished))]
        if not steps:
            return
        if steps[-1].epoch != self._epoch:
            self._epoch = steps[-1].epoch
            self._rows.restart()
            self._traces.restart()
        if not self._telemetry and (device := self._timeline.clock.device) is not None:
            self.facts["uuid"] = f"GPU-{getattr(torch.cuda.get_device_properties(device), 'uuid', '')}".rstrip("-")
            self._telemetry = telemetry.Telemetry(self.facts["uuid"])
        readings = self._telemetry.latest if self._telemetry else telemetry.UNREAD
        steps = [step for step in steps if step.epoch == self._epoch]
        self._rows.append([layout.ROW.pack(step.number, step.began, *_times(step), *readings) for step in steps])
        self._traces.append([_trace(step) for step in steps])

    def _request(self) -> str:
        try:
            return str(int((self._run / layout.REQUEST).read_text()))
        except (OSError, ValueError):
            return ""

    def _answer(self, folder: Path) -> None:
        rank, frames = self.facts["rank"], activity.stack(self._timeline.thread)
        lines = ['Thread 0 (idle): "MainThread"', *(f'  File "{a}", line {b} in {c}' for a, b, c in frames)]
        layout.replace(folder / f"stack_{rank}.txt", "\n".join(lines).encode(errors="replace"))
        # Last, since its frames make torch import its compiler, which the stuck thread may have been importing.
        layout.replace(folder / f"trace_{rank}", flight_record("torch._inductor.codecache" in sys.modules))


def flight_record(gloo_with_frames: bool) -> bytes:
    """NCCL's recorder, if the job has such a group, and else gloo's. Empty where this torch has none."""
    c10d, distributed = getattr(torch._C, "_distributed_c10d", None), torch.distributed
    if not c10d or not distributed.is_initialized():
        return b""
    has_nccl = any("nccl" in config for config in distributed.distributed_c10d._world.pg_backend_config.values())
    if has_nccl and torch.cuda.is_initialized() and hasattr(c10d, "_dump_nccl_trace"):
        return bytes(c10d._dump_nccl_trace())
    return bytes(c10d._dump_fr_trace(True, gloo_with_frames)) if hasattr(c10d, "_dump_fr_trace") else b""


def _times(step: Step) -> tuple[float, ...]:
    spent = {layout.DATA: 0.0, layout.WAIT: 0.0}
    for event, since, until in zip(step.events, step.moments[::2], step.moments[1::2]):
        if (kind := event.partition(" ")[0]) in spent:
            spent[kind] += until - since
    return (step.moments[-1], *spent.values(), *step.usage, len(step.events), step.paused)


def _trace(step: Step) -> bytes:
    microseconds = [round(moment * 1e6) for moment in step.moments]
    return f"{step.number}\t{json.dumps([';'.join(step.events), microseconds], separators=(',', ':'))}\n".encode()
