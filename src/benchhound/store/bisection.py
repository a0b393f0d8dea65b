"""A bisection's directory: what is being searched, and every observation as it is made."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal

from benchhound.errors import InputError
from benchhound.record import SCHEMA, Record, Workload, to_json
from benchhound.store import files
from benchhound.store.run_directory import MANIFEST, REPORT

QUESTION = "bisect.json"
OBSERVATIONS = "observations.jsonl"
BUILDS = "builds"


@dataclass(frozen=True)
class Question:
    """All that must stay the same for stored observations to count."""

    repository: str
    good: str
    bad: str
    build: str | None
    workloads: list[Workload]
    python: str
    machine: str
    schema: int = SCHEMA


@dataclass(frozen=True)
class Entry:
    commit: str
    kind: Literal["build", "run"]
    records: list[Record] = field(default_factory=list)  # none for a build with no command
    problem: str = ""  # why it could not be built


class BisectionDirectory:
    """Opens a new search, or the one that the directory already holds."""

    def __init__(self, given: Path | None, question: Question) -> None:
        self.path = files.output_directory(given)
        self.question = question
        self._lock = files.lock(self.path)
        try:
            if (self.path / QUESTION).exists():
                self._require_same(files.read_versioned(self.path / QUESTION, Question))
            else:
                self._begin()
        except InputError:
            self.close()
            raise
        self.entries, self.damaged_lines = files.read_lines(self.path / OBSERVATIONS, Entry)

    def add(self, entry: Entry) -> None:
        files.append_line(self.path / OBSERVATIONS, entry)
        self.entries.append(entry)

    def close(self) -> None:
        os.close(self._lock)

    def _begin(self) -> None:
        if os.pathsep in str(self.path):
            raise InputError(f"{self.path} cannot go on PATH because it has a '{os.pathsep}'. Choose another -o.")
        if taken := [name for name in (MANIFEST, OBSERVATIONS, BUILDS, REPORT) if (self.path / name).exists()]:
            raise InputError(f"{self.path} already has '{taken[0]}', which is not this search's. Choose another -o.")
        if not any(self.path.iterdir()):  # it may lie inside the user's checkout, whose status must not change
            (self.path / ".gitignore").write_text("*\n")
        files.write_atomically(self.path / QUESTION, to_json(self.question))

    def _require_same(self, stored: Question) -> None:
        for name in (each.name for each in fields(Question) if each.name != "schema"):
            if getattr(stored, name) != getattr(self.question, name):
                raise InputError(f"{self.path} holds a search with a different '{name}'. Choose another -o.")
