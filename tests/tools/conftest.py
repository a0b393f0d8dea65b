import os
import shlex
from importlib import import_module
from types import SimpleNamespace

import pytest

from benchhound.node import endings, wire
from benchhound.node.context import Context
from benchhound.plan import workloads
from benchhound.record import Case, DeviceInfo


class Bench:
    """Runs a tool's benchmark in this process, over stand-ins for the programs."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def script(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def program(self, name, output, status=0, stderr="", version="", before=""):
        """One that prints this, and remembers how it was called."""
        (self.folder / f"{name}.out").write_bytes(output.encode())
        own = shlex.quote(str(self.folder / name))
        self.script(
            name,
            f'#!/bin/sh\n[ "$1" = --version ] && echo {shlex.quote(version)} && exit\necho "$@" >> {own}.calls\n'
            f"{before}\ncat {own}.out\nprintf %s {shlex.quote(stderr)} >&2\nexit {status}\n",
        )

    def calls(self, name):
        path = self.folder / f"{name}.calls"
        return path.read_text().splitlines() if path.exists() else []

    def __call__(self, name, *settings, gpus=()):
        (workload,) = workloads.request([name], ["engine=tool", f"bin_dir={self.folder}", *settings]).workloads
        group = [DeviceInfo(f"GPU-{'abcdefgh'[index]}", "cuda", index) for index in gpus]
        case = Case("case", "node", 0, group[0] if group else DeviceInfo("cpu"), group=group)
        heard, sent = SimpleNamespace(outcome="ok", cause="", message="", metrics={}, facts={}), []
        ctx = Context(wire.Job(case, workload), sent.append, None)
        module, _, function = workload.entry.partition(":")
        try:
            getattr(import_module(module), function)(ctx, **workload.params)
            ctx._require_evidence()
        except Exception as error:
            problem = endings.from_exception(error)
            heard.outcome, heard.cause, heard.message = problem.outcome.value, problem.cause, problem.message
        for message in wire.Decoder().feed(b"".join(sent)):
            if message["kind"] == "metric":
                heard.metrics[message["name"]] = message["measurement"]["value"]
            heard.facts.update(message.get("facts", {}))
        return heard


@pytest.fixture
def bench(tmp_path, monkeypatch):
    bench = Bench(tmp_path / "odd $(name) -d")
    monkeypatch.setenv("PATH", f"{bench.folder}{os.pathsep}{os.environ['PATH']}")  # for a stand-in mpirun
    return bench
