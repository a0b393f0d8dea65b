from __future__ import annotations

import os
import statistics

import torch

from benchhound import Context, Metric, Param, Unsupported, benchmark
from benchhound.benchmarks.loads import stream
from benchhound.node import host, numa

_LOOPS = 9
_KERNELS = ("copy", "scale", "add", "triad")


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
        *[Metric(f"{kernel}_throughput", "MB/s", "higher") for kernel in _KERNELS],
        *[Metric(f"<kernel>_time_{statistic}", "s", "lower") for statistic in ("avg", "min", "max")],
    ],
    needs=["torch"],
    scope="node",
    verified="After each kernel, every element is compared with its exact value.",
)
def cpu_stream(
    ctx: Context, cores: list[int] | None, numa_mem_nodes: list[int] | None, cpu_arch: str, array_bytes: int | None
) -> None:
    """Host memory bandwidth with STREAM's four kernels."""
    _bind(cores, numa_mem_nodes)
    size = array_bytes or min(max(4 * host.cache_bytes(), 1 << 27), host.free_memory() // 8)
    ctx.note(bytes_per_array=size // 8 * 8)
    results = stream.run(ctx, size // 8, warmups=1, loops=_LOOPS)
    ctx.report("threads", torch.get_num_threads())
    for name, (moved, seconds) in results.items():
        rates = [moved / each / 1e6 for each in seconds]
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
    if nodes and not numa.bind_memory(nodes):
        raise Unsupported(f"Memory cannot be bound to NUMA nodes {nodes} here.")
