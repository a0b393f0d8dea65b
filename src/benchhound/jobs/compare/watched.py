"""Two runs of `watch` as a comparison: the time of a step and, if that grew, the part of it that did."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchhound.errors import InputError
from benchhound.findings import Finding, Severity
from benchhound.jobs.compare.comparison import compare_sides
from benchhound.jobs.compare.criteria import Criteria
from benchhound.jobs.compare.result import Comparison
from benchhound.jobs.compare.sides import Side, Subject
from benchhound.jobs.watch import judging, view
from benchhound.jobs.watch.directory import is_watched
from benchhound.jobs.watch.result import Watched
from benchhound.judge.threshold import THRESHOLD

_STEP = "step_time"
_STRETCHES = 5  # steps are not independent runs, so each fifth of a job counts as one


def compare_watched(a: Path, b: Path, criteria: Criteria) -> Comparison:
    if not (is_watched(a) and is_watched(b)):
        raise InputError(f"Of {a} and {b}, only one is a run of `watch`. Give two.")
    before, after = judging.stored(a), judging.stored(b)
    was, now = _parts(a, before), _parts(b, after)
    good, bad = _side(a, before, was), _side(b, after, now)
    criteria.require_known([good, bad])
    result = compare_sides(good, bad, replace(criteria, metrics=criteria.metrics or [_STEP]))
    if not criteria.metrics and result.metrics[0].kind == "regression":
        least = THRESHOLD / 2 * float(np.mean(was[_STEP]))
        grew = [name for name, own in now.items() if np.mean(own) - np.mean(was[name]) > least]
        result = compare_sides(good, bad, replace(criteria, metrics=[_STEP, *grew]))
    findings = []
    for path, watched in ((a, before), (b, after)):
        for each in (each for each in watched.findings if each.severity is Severity.FAIL):
            severity = Severity.WARNING if each.saving else Severity.INCONCLUSIVE  # or it did not end well
            found = Finding.of(severity, each.cause, _STEP, f"In {path}: {view.alert(each)}")
            findings.append(replace(found, next_step=each.found.next_step))
    return replace(result, findings=findings)


def _side(path: Path, watched: Watched, parts: dict[str, list[float]]) -> Side:
    values = {Subject(name, unit="ms", better="lower"): own for name, own in parts.items()}
    first = watched.ranks[0]
    environment = {"torch": first.torch, "ranks": str(first.size), "command": watched.command}
    return Side(str(path), {subject: dict(enumerate(own)) for subject, own in values.items()}, environment)


def _parts(path: Path, watched: Watched) -> dict[str, list[float]]:
    """Of the slowest rank in each step, since the others only wait for it."""
    if not (table := watched.speed.steps):
        raise InputError(f"{path} has no steps to compare. {watched.speed.doubt}")
    slowest, spans = (table.own.argmax(axis=0), np.arange(len(table.numbers))), table.spans(_STRETCHES)
    data, own, whole = table["data"][slowest], table.own[slowest], table.seconds
    parts = {_STEP: whole, "input_time": data, "compute_time": own - data, "communication_time": (whole - own).clip(0)}
    return {name: [1e3 * float(table.mean(parts[name], steps)) for steps in spans] for name in parts}
