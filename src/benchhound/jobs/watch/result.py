"""What `watch` found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from benchhound.causes import Cause
from benchhound.findings import Severity, Verdict
from benchhound.jobs.explain.labels import Origin
from benchhound.jobs.explain.result import Blame, JobCause

if TYPE_CHECKING:
    from benchhound.jobs.watch.directory import RankStatus
    from benchhound.jobs.watch.speed.steps import StepTable

Symptom = Literal["hang", "mismatch", "crash", "straggler", "input", "slowdown"]


@dataclass(frozen=True)
class Saving:
    """What mending something would save."""

    share: float  # of the step time
    doubt: str = ""  # why the real saving may be far from it, so that it is not shown


@dataclass(frozen=True)
class JobFinding:
    symptom: Symptom
    found: JobCause  # as `explain` gives it
    severity: Severity = Severity.FAIL
    saving: Saving | None = None  # of a finding about speed
    step: int | None = None  # from which on

    @property
    def cause(self) -> Cause:
        return self.found.cause

    @property
    def cost(self) -> float | None:
        return self.saving.share if self.saving and not self.saving.doubt else None


@dataclass(frozen=True)
class Speed:
    findings: Sequence[JobFinding] = ()
    doubt: str = ""  # why a slow rank could have been missed
    steps: StepTable | None = None
    roles: Sequence[Sequence[int]] = ()  # rows of `steps` that are each other's peers
    slowdown: float | None = None  # the step time over what it would be if every rank had the same work and speed


@dataclass(frozen=True)
class Watched:
    path: Path
    command: str
    ranks: Sequence[RankStatus]
    findings: Sequence[JobFinding]
    speed: Speed
    blame: Blame | None = None  # of a hang or a crash
    status: int | None = None  # the job's, once it has ended
    notes: Sequence[str] = ()
    quiet_seconds: float = 0  # since the last progress

    @property
    def verdict(self) -> Verdict:
        doubt = Verdict.INCONCLUSIVE if self.speed.doubt else Verdict.PASS
        return Verdict.worst([doubt, *(each.severity.verdict for each in self.findings)])


def origin(rank: RankStatus) -> Origin:
    return Origin(rank.rank, host=rank.host, pid=rank.pid, gpu=rank.gpu)
