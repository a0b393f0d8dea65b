"""What `check` runs at each level."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from benchhound.judge import declared, expected, health
from benchhound.judge.verdict import Examiner
from benchhound.plan import devices, workloads
from benchhound.plan.workloads import Request
from benchhound.store.run_directory import Manifest
from benchhound.workflows import expect

# Each entry: where, the benchmark, and its parameters. A GPU can be right in one precision and wrong
# in another, so longer levels burn in more of them.
_HEALTH = [("gpu", health.GPU, ""), ("cpu", health.HOST, "")]
_SPEEDS = [
    ("gpu", "gemm-flops", ""),
    ("gpu", "mem-bw", ""),
    ("gpu", "kernel-launch", "num_steps=5000"),
    ("cpu", "gemm-flops", "precision=fp64,fp32"),
    ("cpu", "cpu-stream", ""),
]
_LOADS = {
    "quick": [("gpu", "gpu-burn", "time=8 precision=fp16"), ("cpu", "gpu-burn", "time=4"), *_SPEEDS],
    "standard": [
        *[("gpu", "gpu-burn", f"time=90 precision={precision}") for precision in ("fp16", "fp32", "fp64")],
        ("cpu", "gpu-burn", "time=60 memory=25"),
        *_SPEEDS,
    ],
    "full": [
        *[("gpu", "gpu-burn", f"time=900 precision={precision}") for precision in ("fp16", "fp32", "fp64")],
        ("cpu", "gpu-burn", "time=600 memory=75"),
        *_SPEEDS,
    ],
}
# Health is read again after the load, which shows what the load has caused.
LEVELS = {"health": _HEALTH, **{level: [*_HEALTH, *load, *_HEALTH] for level, load in _LOADS.items()}}


def request(level: str, device: str, timeout: float | None, expectations: Sequence[str] = ()) -> Request:
    """`device` narrows the GPUs. The CPU and host memory are always checked."""
    selector = devices.parse(device)
    gpus = ",".join("cuda" if part in ("auto", "all") else part for part in selector.split(",") if part != "cpu")
    suite = []
    for where, name, settings in LEVELS[level]:
        if where == "cpu" or gpus:
            (workload,) = workloads.request(
                [name], settings.split(), device=gpus if where == "gpu" else "cpu", timeout=timeout
            ).workloads
            suite.append(replace(workload, optional=where == "gpu" and selector in ("auto", "all")))
    return Request(expect.apply(expectations, suite))


def examiners(manifest: Manifest) -> list[Examiner]:
    """Those that judge a stored run of the command that made it. `run` only measures, unless asked for health."""
    if manifest.command != "check":
        return [health.examine]
    return [partial(health.examine, under_load=True), expected.examine, declared.examine]
