"""The `benchhound bisect` command that would find the cause of a change."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from functools import cache
from typing import Any

from benchhound.errors import InputError
from benchhound.judge.changes.sides import Side, Subject
from benchhound.plan import workloads
from benchhound.record import Workload
from benchhound.store.torchbench_metrics import parse_key

_FLAGS = {"test": "-t", "bs": "--bs", "precision": "--precision", "size": "--size"}
_SWITCHES = ("accuracy", "compile")


@dataclass(frozen=True)
class Advice:
    command: str  # empty if there is nothing to search
    note: str


def advise(subject: Subject, good: Side, bad: Side) -> Advice:
    notes = []
    if good.commit and bad.commit and good.commit != bad.commit:
        ends = ["--repo", "DIR", "--good", good.commit, "--bad", bad.commit]
        notes.append("DIR is your clone of PyTorch.")
    elif good.version and bad.version and good.version != bad.version:
        ends = ["--package", "torch", "--good", good.version, "--bad", bad.version]
    elif good.python and bad.python and good.python != bad.python:
        ends = ["--good-python", good.python, "--bad-python", bad.python]
    else:
        return Advice("", "The runs record no change of torch or of interpreter, so there is nothing to bisect.")
    name = subject.name
    definition = (good.definitions | bad.definitions).get(subject.work)
    if definition and (workload := definition.workload):
        work = _spell(workload, bad, subject.device)
    elif key := parse_key(subject.metric):
        same = key.translate()
        work, name = [same.benchmark, "-d", same.device, *_parameters(same.parameters, model=True)], same.metric
        if same.untranslated:
            notes.append(f"It leaves out {' '.join(same.untranslated)}, which benchhound's models do not take.")
    else:
        work, name = ["--command", "CMD"], subject.metric
        notes.append("CMD runs the benchmark and prints its metrics as a JSON object.")
    command = ["benchhound", "bisect", *ends, *work, *(["--metric", name] if name else [])]
    return Advice(shlex.join(command), " ".join(["To find the cause, run this.", *notes]))


def _spell(workload: Workload, side: Side, device: str | None) -> list[str]:
    device = device or workload.device
    where = [] if device == "auto" else ["-d", device]
    if not workload.entry:
        return ["--command", workload.params["command"], *where]
    name = side.sources.get(workload.benchmark, workload.benchmark)
    defaults = _defaults(name)
    own = {key: value for key, value in workload.params.items() if value is not None and value != defaults.get(key)}
    return [name, *where, *_parameters(own, model=set(_FLAGS) <= set(workload.params))]


@cache
def _defaults(name: str) -> dict[str, Any]:
    try:
        return workloads.request([name]).workloads[0].params
    except InputError:  # it is not installed here
        return {}


def _parameters(values: dict[str, Any], model: bool) -> list[str]:
    spelt = []
    for name, value in values.items():
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        if model and name in _SWITCHES and value is True:
            spelt.append(f"--{name}")
        else:
            spelt += [_FLAGS[name], text] if model and name in _FLAGS else ["-p", f"{name}={text}"]
    return spelt
