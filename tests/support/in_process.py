"""Calls a benchmark function in the test's own process, where a fault can be planted in torch."""

from dataclasses import dataclass, field
from importlib import import_module

import torch

from benchhound.node import endings, wire
from benchhound.node.context import Context
from benchhound.node.device import Device
from benchhound.plan import workloads
from benchhound.record import DeviceInfo


@dataclass
class Heard:
    outcome: str = "ok"
    cause: str = ""
    message: str = ""
    metrics: dict = field(default_factory=dict)
    facts: dict = field(default_factory=dict)


def call(name, *settings):
    (workload,) = workloads.request([name], settings).workloads
    module, _, function = workload.entry.partition(":")
    return listen(workload, lambda ctx: getattr(import_module(module), function)(ctx, **workload.params))


def listen(workload, function):
    heard, sent = Heard(), []
    ctx = Context(workload, sent.append, lambda: Device(DeviceInfo("cpu")))
    try:
        function(ctx)
        ctx._require_evidence()
    except Exception as error:
        problem = endings.from_exception(error)
        heard = Heard(problem.outcome.value, problem.cause, problem.message)
    finally:
        torch.use_deterministic_algorithms(False)
    for message in wire.Decoder().feed(b"".join(sent)):
        if message["kind"] == "metric":
            heard.metrics[message["name"]] = message["measurement"]["value"]
        heard.facts.update(message.get("facts", {}))
    return heard
