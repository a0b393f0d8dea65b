"""Discovery. It runs as a case like any other, since a call into a sick driver can hang or crash."""

from __future__ import annotations

import os
import platform
import re
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchhound.node import amdgpu, cuda_driver, host, nvml, parts, sensors
from benchhound.node.context import Context, Failure
from benchhound.record import DeviceInfo, Outcome

_RELEVANT = re.compile(r"(CUDA|CUBLAS|CUDNN|NCCL|RCCL|HIP|ROCR|HSA|PYTORCH|TORCH|OMP|MKL)_")
_SECRET = re.compile(r"TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH")
_MASKS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def discover(ctx: Context, may_import_torch: bool = True) -> None:
    """Notes the fields of an `Inventory`, the host's first so that they survive a GPU hang."""
    system = {
        "hostname": platform.node(),
        "os": host.os_name(),
        "kernel": platform.release(),
        "cores": str(len(os.sched_getaffinity(0))),
        "python": platform.python_version(),
        "interpreter": sys.executable,
        **parts.system(),
    }
    on_bus = host.gpus_on_bus()
    cpu = DeviceInfo("cpu", name=host.cpu_name(), memory=host.total_memory())
    ctx.note(cpu=asdict(cpu), system=system, packages=_packages(), variables=_variables(), gpus_on_bus=len(on_bus))
    found = parts.of_host()
    ctx.note(parts=found)

    ctx.phase("asking the GPU driver for its devices")
    driver = nvml.driver()
    if "version" in driver:
        ctx.note(system={**system, "driver": driver["version"]})
    try:
        gpus = cuda_driver.list_gpus()
    except cuda_driver.DriverError as error:
        gpus = []
        if has_nvidia(driver):
            _refuse_if_hidden()
            raise broken_driver(driver, str(error)) from error
    if not gpus and ("AMD" in on_bus or Path("/dev/kfd").exists()):
        gpus = _amd_gpus(may_import_torch)
    ctx.note(gpus=[asdict(gpu) for gpu in gpus])
    if driver.get("count"):
        ctx.note(parts={**found, "gpus": sensors.identities()})
    ctx.report("gpus", len(gpus))
    ctx.verify(len({gpu.id for gpu in gpus}) == len(gpus), "The driver gives two GPUs the same UUID.")


def has_nvidia(driver: dict[str, Any]) -> bool:
    """Whether or not it works. `driver` is from `nvml.driver`."""
    seen = driver.get("count") or driver.get("loaded") or Path("/dev/nvidia0").exists()
    return bool(seen) or "NVIDIA" in host.gpus_on_bus()


def broken_driver(driver: dict[str, Any], otherwise: str) -> Failure:
    said = f"NVML says '{driver['error']}'" if "error" in driver else otherwise
    return Failure(f"NVIDIA hardware is present, but its driver does not work: {said}.", Outcome.ERROR, "gpu_driver")


def _amd_gpus(may_import_torch: bool) -> list[DeviceInfo]:
    """HIP's runtime comes inside torch, so torch is the one to ask."""
    _refuse_if_hidden()
    if not os.access("/dev/kfd", os.R_OK | os.W_OK):
        message = "AMD hardware is present, but /dev/kfd is missing or closed to this user."
        raise Failure(message, Outcome.ERROR, "gpu_driver")
    if not may_import_torch:
        return amdgpu.list_gpus()
    import torch

    if not torch.version.hip:
        message = f"AMD hardware is present, but torch {torch.__version__} was built without ROCm."
        raise Failure(message, Outcome.UNSUPPORTED, "torch_without_gpu")
    if not torch.cuda.device_count():
        raise Failure("AMD hardware is present, but ROCm finds no device.", Outcome.ERROR, "gpu_driver")
    visible = os.environ.get("HIP_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = []
    for index in range(torch.cuda.device_count()):
        found = torch.cuda.get_device_properties(index)
        mask = cuda_driver.mask_for(index, visible)
        identity = f"GPU-{getattr(found, 'uuid', mask)}"  # older torch has no UUID to give
        gpus.append(DeviceInfo(identity, "rocm", index, found.name, found.total_memory, mask=mask))
    return gpus


def _refuse_if_hidden() -> None:
    for name in _MASKS:
        if os.environ.get(name) in ("", "-1", "NoDevFiles"):
            message = f"GPU hardware is present, but {name}='{os.environ[name]}' hides all of it."
            raise Failure(message, Outcome.UNSUPPORTED, "gpus_hidden")


def _packages() -> dict[str, str]:
    """From folder names alone: opening each package's metadata is slow on a network file system."""
    found: dict[str, str] = {}
    for folder in sys.path:
        for info in Path(folder).glob("*-*.*-info"):
            name, version, *_ = info.stem.split("-")
            found.setdefault(re.sub(r"[_.]+", "-", name).lower(), version)
    return dict(sorted(found.items()))


def _variables() -> dict[str, str]:
    return {k: v for k, v in sorted(os.environ.items()) if _RELEVANT.match(k) and not _SECRET.search(k)}
