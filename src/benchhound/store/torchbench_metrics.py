"""TorchBench's `metrics-<timestamp>.json`, and the workloads that its `test_bench` keys stand for."""

from __future__ import annotations

import ast
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchhound.errors import InputError

_KEY = re.compile(
    r"model=(?P<model>[^,]+), *test=(?P<test>[^,]+), *device=(?P<device>[^,]+), *bs=(?P<bs>None|[0-9]{1,18}), *"
    r"extra_args=(?P<extra_args>\[.*\]), *metric=(?P<metric>.+)"
)
_METRICS = {"latencies": "latency", "cpu_peak_mem": "peak_memory", "gpu_peak_mem": "peak_memory"}
_PRECISIONS = ("fp32", "tf32", "fp16", "bf16")


@dataclass(frozen=True)
class MetricsFile:
    name: str  # the userbenchmark's
    environ: dict[str, str]
    metrics: dict[str, float | str]  # a number, which may not be finite, or a status


@dataclass(frozen=True)
class Translation:
    """A key in benchhound's terms."""

    benchmark: str
    parameters: dict[str, Any]  # only those that the key sets
    device: str
    metric: str
    untranslated: list[str]  # extra arguments with no counterpart, without which it is another workload


@dataclass(frozen=True)
class Key:
    model: str
    test: str
    device: str
    bs: int | None
    extra_args: tuple[str, ...]
    metric: str

    def translate(self) -> Translation:
        parameters: dict[str, Any] = {"test": self.test} | ({} if self.bs is None else {"bs": self.bs})
        untranslated = []
        for flag, *values in _options(self.extra_args):
            if (flag, values) == ("--accuracy", []):
                parameters["accuracy"] = True
            elif (flag, values) in (("--inductor", []), ("--torchdynamo", ["inductor"])):
                parameters["compile"] = True
            elif flag == "--precision" and len(values) == 1 and values[0] in _PRECISIONS:
                parameters["precision"] = values[0]
            else:
                untranslated += [flag, *values]
        elsewhere = self.metric == "cpu_peak_mem" and self.device != "cpu"  # `peak_memory` is the device's
        metric = self.metric if elsewhere else _METRICS.get(self.metric, self.metric)
        return Translation(self.model, parameters, self.device, metric, untranslated)


def parse_key(text: str) -> Key | None:
    """None for the keys of other userbenchmarks, which are free text."""
    found = _KEY.fullmatch(text.strip())
    if not found:
        return None
    try:
        extra = ast.literal_eval(found["extra_args"])
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
    if not isinstance(extra, list) or not all(isinstance(each, str) for each in extra):
        return None
    bs = None if found["bs"] == "None" else int(found["bs"])
    return Key(found["model"], found["test"], found["device"], bs, tuple(extra), found["metric"])


def read(path: Path) -> MetricsFile:
    try:
        data = json.loads(path.read_bytes(), parse_int=float)  # from bytes, so a BOM and UTF-16 are understood
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). Give a run directory or a TorchBench metrics file.") from error
    if not isinstance(data, dict) or not isinstance(data.get("metrics"), dict):
        raise InputError(f"{path} has no 'metrics' object. Give a run directory or a TorchBench metrics file.")
    environ = data["environ"] if isinstance(data.get("environ"), dict) else {}
    return MetricsFile(
        str(data.get("name") or ""),
        {name: _text(value) for name, value in environ.items() if value is not None},
        {key: _value(value) for key, value in data["metrics"].items()},
    )


def _options(arguments: tuple[str, ...]) -> list[list[str]]:
    """Each flag with the values that follow it."""
    options: list[list[str]] = []
    for argument in arguments:
        if argument.startswith("--") or not options:
            options.append(argument.split("=", 1))
        else:
            options[-1].append(argument)
    return options


def _value(value: Any) -> float | str:
    try:
        return _text(value) if isinstance(value, bool) else float(value)  # "12.5" in quotes is still a number
    except (TypeError, ValueError):
        return _text(value).strip()


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    return str(value) if isinstance(value, (str, bool)) else json.dumps(value)
