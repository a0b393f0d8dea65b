"""Every model's entry and spec. Nothing here imports torch."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from benchhound.benchmarks.models import interface
from benchhound.benchmarks.models.tables import superbench, torchbench
from benchhound.benchmarks.models.tables.entry import Entry
from benchhound.spec import Spec

MODELS = {**torchbench.MODELS, **superbench.MODELS}
LIBRARIES = ("hf:", "timm:", "torchvision:")
# The parameter that says where a model that is not built in comes from, as the user would type it from any folder.
SOURCE = "source"

_ANY_CLASSIFIER = (32, 32)


def specs() -> list[Spec]:
    return [spec(name, entry) for name, entry in MODELS.items()]


def from_library(source: str) -> Entry:
    library, _, name = source.partition(":")
    if library == "hf":
        return Entry(f"{name}, built by transformers.", "language.named", (1, 1), {"name": name})
    entry = Entry(f"{library}'s {name}.", f"vision.from_{library}", _ANY_CLASSIFIER, {"model_type": name})
    return replace(entry, optimizer=torchbench.TIMM_SGD) if library == "timm" else entry


def spec(name: str, entry: Entry) -> Spec:
    def check(given: dict[str, Any]) -> None:
        interface.check(given)
        entry.check(given)

    return Spec(
        name,
        interface.METRICS,
        [*interface.PARAMS, *entry.params],
        needs=entry.needs,
        scope="one_device",
        timeout=interface.timeout,
        check=check,
        summary=entry.summary,
        entry=interface.ENTRY,
    )


def is_model(spec: Spec) -> bool:
    return spec.entry == interface.ENTRY


def as_typed(benchmark: str, params: dict[str, Any]) -> str:
    """What names a workload of a stored run on the command line."""
    return str(params[SOURCE]) if {SOURCE, "test", "bs"} <= set(params) else benchmark
