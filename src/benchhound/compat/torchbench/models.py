"""A model, a test, a device and TorchBench's extra arguments, as a benchhound workload."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from benchhound.benchmarks.models import catalogue
from benchhound.errors import InputError
from benchhound.plan import workloads
from benchhound.plan.workloads import Request
from benchhound.store.torchbench_metrics import Key


def core() -> list[str]:
    """Those of TorchBench's core models that are built in."""
    return sorted(spec.name for spec in catalogue.specs())


def request(key: Key, **parameters: Any) -> Request:
    """Of one workload. The key's own parameters outrank those given."""
    same = key.translate()
    if same.untranslated:
        raise InputError(
            f"{' '.join(same.untranslated)}: benchhound's models do not take that. See docs/from-torchbench.md."
        )
    settings = [f"{name}={value}" for name, value in (parameters | same.parameters).items()]
    if "," in key.device or key.device == "all":
        raise InputError(f"--device {key.device}: give one device, such as cpu or cuda.")
    return workloads.request([key.model], settings, device=key.device)


def joined(requests: Sequence[Request]) -> Request:
    return Request(
        [workload for each in requests for workload in each.workloads],
        {name: source for each in requests for name, source in each.files.items()},
    )
