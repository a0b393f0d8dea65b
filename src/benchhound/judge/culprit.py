"""A finished bisection, as it is reported."""

from __future__ import annotations

from dataclasses import dataclass, field

from benchhound.judge.signature import statuses
from benchhound.record import Record


@dataclass(frozen=True)
class Side:
    """A commit, and what its last run gave."""

    id: str
    subject: str
    author: str
    time: str
    records: list[Record] = field(default_factory=list)
    problem: str = ""


@dataclass(frozen=True)
class Culprit:
    before: Side
    after: Side
    candidates: list[Side]  # `after` alone, unless untestable commits come before it

    @property
    def changes(self) -> list[tuple[str, str, str]]:
        """Each status that differs: its name, and its value before and after."""
        old, new = _statuses(self.before), _statuses(self.after)
        pairs = ((name, old.get(name, "missing"), new.get(name, "missing")) for name in {**old, **new})
        return [(name, before, after) for name, before, after in pairs if before != after]


@dataclass(frozen=True)
class Bisection:
    status: str
    reason: str
    good: Side
    bad: Side
    culprits: list[Culprit]
    builds: int
    runs: int


def _statuses(side: Side) -> dict[str, str]:
    several = len({record.benchmark for record in side.records}) > 1
    return {
        f"{record.benchmark}/{name}" if several else name: value
        for record in side.records
        for name, value in {**statuses(record), "outcome": record.outcome.value}.items()
    }
