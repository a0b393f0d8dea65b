"""NVIDIA's management library, through the copy of nvidia-ml-py that travels in the bundle."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
import sys
import time
from pathlib import Path
from typing import Any

# Under its own name, so that it never stands in for a package of the environment being measured.
BUNDLED_AS = "benchhound_pynvml"
IDLE_WAIT_SECONDS = 5.0
_BUSY_PERCENT = 20


def binding() -> Any:
    """None where there is no driver library, which spares compiling the large binding."""
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    # Compiled once for the whole run, even under PYTHONDONTWRITEBYTECODE: the copy is in our own folder.
    spec = None if BUNDLED_AS in sys.modules else importlib.util.find_spec(BUNDLED_AS)
    if spec and spec.origin and spec.cached and not sys.pycache_prefix and not Path(spec.cached).exists():
        import py_compile

        with contextlib.suppress(OSError):
            py_compile.compile(spec.origin, spec.cached)
    return importlib.import_module(BUNDLED_AS)


def driver() -> dict[str, Any]:
    """The driver's `version` and GPU `count`, or its `error`. Empty if it is not installed."""
    nvml = binding()
    if nvml is None:
        return {}
    try:
        nvml.nvmlInit()
        found = {"count": nvml.nvmlDeviceGetCount()}
    except nvml.NVMLError as error:
        return {"error": str(error), "loaded": error.value != nvml.NVML_ERROR_DRIVER_NOT_LOADED}
    with contextlib.suppress(nvml.NVMLError):
        found["version"] = nvml.nvmlSystemGetDriverVersion()
    return found


def process_ids(nvml: Any, gpu: Any) -> list[int]:
    """By versioned names: on an old driver the plain one raises something that is not an NVMLError."""
    try:
        found = nvml.nvmlDeviceGetComputeRunningProcesses_v3(gpu)
    except nvml.NVMLError_FunctionNotFound:
        if not hasattr(nvml, "nvmlDeviceGetComputeRunningProcesses_v2"):  # not in every release of the binding
            raise
        found = nvml.nvmlDeviceGetComputeRunningProcesses_v2(gpu)
    return [process.pid for process in found]


def wait_until_idle(uuid: str) -> dict[str, Any]:
    """Give the last case's work a moment to drain. Returns facts about the wait and about other users."""
    nvml = binding()
    if nvml is None:
        return {}
    start = time.monotonic()
    try:
        nvml.nvmlInit()
        gpu = nvml.nvmlDeviceGetHandleByUUID(uuid)
        while (busy := nvml.nvmlDeviceGetUtilizationRates(gpu).gpu > _BUSY_PERCENT) and (
            time.monotonic() - start < IDLE_WAIT_SECONDS
        ):
            time.sleep(0.1)
        others = [pid for pid in process_ids(nvml, gpu) if pid != os.getpid()]
    except nvml.NVMLError as error:  # MIG hides utilisation, for one
        return {"idle_unknown": str(error)}
    return {"idle_wait": round(time.monotonic() - start, 2), "was_busy": busy, "other_processes": others}
