"""Runs the job and keeps an eye on it. Whatever goes wrong here, the job goes on."""

from __future__ import annotations

import contextlib
import errno
import importlib
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchhound.errors import InputError
from benchhound.findings import Severity
from benchhound.jobs.watch import attach, evidence, judging, launch, view
from benchhound.jobs.watch.directory import METRICS, RESULT, RankStatus, WatchDirectory, WatchManifest, latest
from benchhound.jobs.watch.pacing import MOST_BUSY, JudgingBudget
from benchhound.jobs.watch.progress import LEAST_SECONDS, HangTimer
from benchhound.jobs.watch.result import Speed, Watched
from benchhound.probe import layout
from benchhound.report import formats, words
from benchhound.store import debug_log, files
from benchhound.store.run_directory import REPORT

_FIRST_REFRESH, _REFRESH_SECONDS = 3, 10
_STRAGGLING_SECONDS = 10


@dataclass(frozen=True)
class WatchOptions:
    output: Path | None = None
    hang_after: float | None = None
    stop_on_hang: bool = False
    reports: Sequence[Path] = ()
    stdout_to_stderr: bool = False


def wrap(command: Sequence[str], settings: WatchOptions) -> tuple[Watched | None, int]:
    """What was found, if this watcher leads and could judge, and the status to exit with."""
    launch.require(command)
    manifest = WatchManifest(shlex.join(command))
    run = _directory_unless_full(settings, manifest)
    job = launch.WrappedJob(command, run.probe if run else None, settings.stdout_to_stderr)
    # Only now, so that the job does not get it. Importing NumPy would start a thread that spins on each core.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    was_stopped, watched = False, None
    if run:
        with _harmless("watching"):
            was_stopped = _Watcher(run, job, settings).watch() if run.leads else _follow(run, job, settings)
    job.has_ended(None)
    assert job.status is not None
    if run and run.leads:
        with _harmless("judging"):
            _await_other_nodes(run)
            manifest = replace(manifest, status=job.status, was_signalled=job.was_signalled)
            watched = judging.judge(run, manifest)
            run.save(manifest)
            _save(run, watched, settings.reports)
    return watched, 1 if was_stopped else job.status


def look(pid: int | None, slurm_job: str | None, settings: WatchOptions) -> Watched:
    if pid is not None:
        attach.require_process(pid)
    number, flags = attach.slurm_flags(slurm_job) if slurm_job is not None else ("", [])
    manifest = WatchManifest(f"Slurm job {slurm_job}" if number else f"process {pid}", is_wrapped=False)
    seconds = settings.hang_after or attach.SECONDS
    run = WatchDirectory.create(settings.output, manifest, seconds)
    if not run.leads:
        raise InputError(
            f"Another benchhound is using {run.path}. See `benchhound explain` of it, or choose another -o."
        )
    debug_log.keep_in(run.path)
    _say(f"looking at {manifest.command} for {seconds:g} s.")
    hang, doubt = attach.look(run, ["slurm", number] if number else ["tree", str(pid)], seconds, flags)
    watched = replace(judging.judge(run, manifest), speed=Speed(doubt=doubt))
    _save(run, watched, settings.reports)
    if hang and settings.stop_on_hang:
        attach.stop(hang, pid, number)
    return watched


class _Watcher:
    def __init__(self, run: WatchDirectory, job: launch.WrappedJob, settings: WatchOptions) -> None:
        self._run, self._job, self._settings = run, job, settings
        self._progress = HangTimer(settings.hang_after)
        self._hang: tuple[evidence.HungJob, Path] | None = None
        self._has_looked = False  # since the last progress
        self._speed = Speed(doubt="Its speed has not been judged yet.")
        self._budget = JudgingBudget(time.monotonic())
        self._suspected: set[tuple[object, ...]] = set()  # found once, and not yet told
        self._told: set[tuple[object, ...]] = set()

    def watch(self) -> bool:
        """Until the job ends. Returns whether it was stopped."""
        debug_log.keep_in(self._run.path)
        interval, last, refresh = 0.25, time.monotonic(), time.monotonic() + _FIRST_REFRESH
        if not self._job.has_ended(interval):
            # While the job still imports torch. Later, NumPy and SciPy would take half a second from its steps.
            importlib.import_module("benchhound.jobs.watch.speed.judge")
        while not self._job.has_ended(interval):
            with contextlib.suppress(OSError):  # a full disk, which may have room again later
                processes, now = self._run.processes(), time.monotonic()
                ranks = latest(processes)
                # If far more time has passed, this process was suspended, and so was the job.
                seconds, last = min(now - last, 4 * interval), now
                interval = ranks[0].heartbeat / 2 if ranks else interval
                if self._progress.update(processes, seconds):
                    self._went_on()
                elif self._progress.is_hung(ranks) and not self._has_looked and self._look():
                    self._job.stop()
                    return True
                if now > refresh and ranks:
                    if self._budget.allows(now, is_urgent=bool(self._suspected)):
                        self._budget.spend(now, _timed(self._judge_speed))
                    refresh = now + max(_REFRESH_SECONDS, _timed(self._publish) / MOST_BUSY)
        return False

    def _look(self) -> bool:
        """Returns whether to stop the job."""
        self._has_looked, folder = True, evidence.new_folder(self._run)
        hang = evidence.collect(self._run, self._run.ranks(), self._progress.quiet, folder)
        if self._progress.update(self._run.processes(), 0) or self._job.has_ended():
            self._has_looked = False
        if not self._has_looked or not evidence.is_real(hang):
            return False
        self._hang = replace(hang, was_stopped=self._settings.stop_on_hang), folder
        self._hang[0].save(folder)
        with _harmless("judging"):
            watched = self._publish()
            _say(f"{view.alert(watched.findings[0])} See: benchhound explain {shlex.quote(str(self._run.path))}")
        _say("stopping the job." if self._settings.stop_on_hang else "the job is left as it is.")
        return self._settings.stop_on_hang

    def _went_on(self) -> None:
        # A rank that ends, as when the others time out, is no sign of recovery.
        if self._hang and not any(each.ended or each.lost_peer for each in self._run.ranks()):
            (hang, folder), self._hang = self._hang, None
            if {(each.host, each.pid) for each in self._run.ranks()} >= {
                (p.host, p.pid) for p in hang.processes if p.pid
            }:
                replace(hang, went_on=True).save(folder)
                _say("the job has gone on, so that was a pause.")
        self._has_looked = bool(self._hang)

    def _judge_speed(self) -> None:
        """Tells only what two looks in a row have found, since looking often would find something by chance."""
        self._speed = judging.speed(self._run.ranks())
        found = {
            (each.cause, *each.found.ranks): each for each in self._speed.findings if each.severity is Severity.FAIL
        }
        for key in found.keys() & self._suspected:
            self._told.add(key)
            _say(view.alert(found[key]))
        self._suspected = set(found) - self._told

    def _publish(self) -> Watched:
        watched = judging.judge(self._run, self._run.manifest(), self._speed)
        watched = replace(watched, quiet_seconds=self._progress.quiet)
        live = [path for path in self._settings.reports if formats.choose(path) == "prometheus"]
        with contextlib.suppress(OSError):
            formats.write(view.describe(watched), [self._run.path / METRICS, *live])
        return watched


def _follow(run: WatchDirectory, job: launch.WrappedJob, settings: WatchOptions) -> bool:
    """Another node's watcher judges. This one stops its own part of the job when that one does."""
    earlier = set(run.hangs())
    while settings.stop_on_hang and not job.has_ended(1):
        if any(hang.was_stopped for folder, hang in judging.hangs(run).items() if folder not in earlier):
            job.stop()
            return True
    return False


def _await_other_nodes(run: WatchDirectory) -> None:
    """Under a watcher for each node, their ranks end a little later, and would look as if they had been killed."""

    def running() -> list[RankStatus]:
        return [each for each in run.ranks() if not each.ended and each.machine != here]

    here, beats, deadline = layout.machine(), None, time.monotonic() + _STRAGGLING_SECONDS
    while ranks := running():
        if beats == (beats := [each.beats for each in ranks]) or time.monotonic() > deadline:
            return
        evidence.wait(lambda: not running(), min(2 * max(each.heartbeat for each in ranks), _STRAGGLING_SECONDS))


def _directory_unless_full(settings: WatchOptions, manifest: WatchManifest) -> WatchDirectory | None:
    try:
        return WatchDirectory.create(settings.output, manifest, settings.hang_after or LEAST_SECONDS)
    except (OSError, InputError) as error:
        reason = error if isinstance(error, OSError) else error.__cause__
        if not isinstance(reason, OSError) or reason.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        _say(f"the job runs unwatched: {reason}.")
        return None


def _save(run: WatchDirectory, watched: Watched, reports: Sequence[Path]) -> None:
    files.write_json(run.path / RESULT, view.to_json(watched) | {"ended": time.time()})
    formats.write(view.describe(watched), [run.path / REPORT, run.path / METRICS, *reports])


def _timed(function: Callable[[], object]) -> float:
    start = time.process_time()
    with _harmless("judging"):
        function()
    return time.process_time() - start


@contextlib.contextmanager
def _harmless(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        import traceback

        debug_log.note(traceback.format_exc())
        _say(f"{doing} failed, which does not affect the job: {error}")


def _say(text: str) -> None:
    print(f"benchhound: {words.plain(text)}", file=sys.stderr, flush=True)
