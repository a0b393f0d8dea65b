from __future__ import annotations

import ctypes
import os
import platform
import statistics

import torch

from benchhound import Context, Metric, Param, Unsupported, benchmark
from benchhound.node import host

_ROUNDS = 10
_SCALAR = 3.0
_ARRAYS_TOUCHED = {"copy": 2, "scale": 2, "add": 3, "triad": 3}
_SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237, "ppc64le": 261}
_MPOL_BIND = 2


@benchmark(
    "cpu-stream",
    params=[
        Param("cores", None, "Cores to run on (all that are allowed).", int, many=True, minimum=0),
        Param("numa_mem_nodes", None, "NUMA nodes to take memory from.", int, many=True, minimum=0, maximum=1023),
        Param("cpu_arch", "other", "No effect: one code serves all.", choices=["other", "zen3", "zen4", "neo2"]),
        Param("array_bytes", None, "Bytes in each array (four times the caches).", int, minimum=1024),
    ],
    metrics=[
        Metric("threads"),
        *[Metric(f"{kernel}_throughput", "MB/s", "higher") for kernel in _ARRAYS_TOUCHED],
        *[Metric(f"<kernel>_time_{statistic}", "s", "lower") for statistic in ("avg", "min", "max")],
    ],
    needs=["torch"],
    scope="node",
)
def cpu_stream(
    ctx: Context, cores: list[int] | None, numa_mem_nodes: list[int] | None, cpu_arch: str, array_bytes: int | None
) -> None:
    """Host memory bandwidth with STREAM's four kernels."""
    _bind(cores, numa_mem_nodes)
    size = array_bytes or min(max(4 * host.cache_bytes(), 1 << 27), host.free_memory() // 8)
    a = torch.arange(size // 8, dtype=torch.float64).remainder_(4093).add_(1)
    b, c = torch.zeros_like(a), torch.zeros_like(a)
    kernels = {
        "copy": lambda: c.copy_(a),
        "scale": lambda: torch.mul(c, _SCALAR, out=b),
        "add": lambda: torch.add(a, b, out=c),
        "triad": lambda: torch.add(b, c, alpha=_SCALAR, out=a),
    }
    rounds = [{name: ctx.device.time(kernel)[0] for name, kernel in kernels.items()} for _ in range(_ROUNDS)]

    # A round multiplies `a` by 15. Everything stays a whole number below 2**53, so nothing rounds.
    expected = torch.arange(len(a), dtype=torch.float64).remainder_(4093).add_(1).mul_(15.0 ** (_ROUNDS - 1))
    wrong = sum(int(torch.count_nonzero(array.div_(factor) != expected)) for array, factor in ((a, 15), (b, 3), (c, 4)))
    ctx.verify(not wrong, f"{wrong:,} values in host memory are wrong after the STREAM kernels.")

    ctx.note(bytes_per_array=len(a) * 8)
    ctx.report("threads", torch.get_num_threads())
    for name, arrays in _ARRAYS_TOUCHED.items():
        seconds = [each[name] for each in rounds[1:]]  # the first round warms up
        rates = [arrays * len(a) * 8 / each / 1e6 for each in seconds]
        ctx.report(f"{name}_throughput", max(rates), samples=rates)  # the best, as STREAM reports
        for label, statistic in (("avg", statistics.fmean), ("min", min), ("max", max)):
            ctx.report(f"{name}_time_{label}", statistic(seconds))


def _bind(cores: list[int] | None, nodes: list[int] | None) -> None:
    """Comes before any parallel work, so that torch's threads inherit it."""
    if cores:
        if absent := sorted(set(cores) - os.sched_getaffinity(0)):
            raise Unsupported(f"Cores {absent} are not available to this process.")
        os.sched_setaffinity(0, cores)
        torch.set_num_threads(len(set(cores)))
    if nodes:
        mask = sum(1 << node for node in set(nodes)).to_bytes(128, "little")
        call = _SET_MEMPOLICY.get(platform.machine())
        if call is None or ctypes.CDLL(None).syscall(call, _MPOL_BIND, mask, ctypes.c_ulong(1025)):
            raise Unsupported(f"Memory cannot be bound to NUMA nodes {nodes} here.")
