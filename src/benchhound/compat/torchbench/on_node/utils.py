"""Stands in for `userbenchmark.utils` where a user's folder is kept without the rest of TorchBench."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

REPO_PATH = Path(os.environ["BENCHHOUND_USERBENCHMARK_ROOT"])
USERBENCHMARK_OUTPUT_PREFIX = ".userbenchmark"


@dataclass
class TorchBenchABTestMetric:
    control: Any
    treatment: Any
    delta: Any


@dataclass
class TorchBenchABTestResult:
    name: str
    control_env: dict[str, str]
    treatment_env: dict[str, str]
    details: dict[str, TorchBenchABTestMetric]
    control_only_metrics: dict[str, Any] = field(default_factory=dict)
    treatment_only_metrics: dict[str, Any] = field(default_factory=dict)
    bisection: str = "pytorch"
    bisection_mode: str = "bisect"
    bisection_config_file_path: str | None = None


@contextlib.contextmanager
def add_path(path: str | Path) -> Iterator[None]:
    sys.path.insert(0, str(path))
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            sys.path.remove(str(path))


def get_output_json(bm_name: str, metrics: dict[str, Any]) -> dict[str, Any]:
    torch = importlib.import_module("torch")
    environ = {"pytorch_git_version": torch.version.git_version, "pytorch_version": str(torch.__version__)}
    return {"name": bm_name, "environ": environ, "metrics": metrics}


def get_output_dir(bm_name: str) -> Path:
    return REPO_PATH / USERBENCHMARK_OUTPUT_PREFIX / bm_name


def get_default_output_json_path(bm_name: str, target_dir: Path | None = None) -> str:
    folder = Path(target_dir or get_output_dir(bm_name))
    folder.mkdir(parents=True, exist_ok=True)
    return str(folder / time.strftime("metrics-%Y%m%d%H%M%S.json"))


def dump_output(bm_name: str, output: Any, target_dir: Path | None = None) -> None:
    Path(get_default_output_json_path(bm_name, target_dir)).write_text(json.dumps(output, indent=4))
