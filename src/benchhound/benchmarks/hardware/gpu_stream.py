from __future__ import annotations

import torch

from benchhound import Context, Metric, Param, benchmark
from benchhound.benchmarks.loads import stream
from benchhound.node.device import Device


@benchmark(
    "gpu-stream",
    params=[
        Param("size", None, "Bytes in each array (4 GiB, or less to fit; CPU: 128 MiB).", int, minimum=1024),
        Param("num_warm_up", 2, "Untimed calls of each kernel.", minimum=0),
        Param("num_loops", 20, "Timed calls of each kernel.", minimum=1),
        Param("check_data", False, "No effect: the data is always checked."),
    ],
    metrics=[
        Metric("STREAM_<KERNEL>_double_gpu_<N>_buffer_<size>_block_<threads>_bw", "GB/s", "higher"),
        Metric("STREAM_<KERNEL>_double_gpu_<N>_buffer_<size>_block_<threads>_ratio", "%", "higher"),
    ],
    needs=["torch"],
    verified="After each kernel, every element is compared with its exact value.",
)
def gpu_stream(ctx: Context, size: int | None, num_warm_up: int, num_loops: int, check_data: bool) -> None:
    """Device memory bandwidth with STREAM's four kernels."""
    device = ctx.device
    # A power of two that follows from the hardware alone, since the size is in the metric's name.
    size = size or min(4 << 30 if device.is_gpu else 1 << 27, 1 << (device.total_memory // 5).bit_length() - 1)
    # Torch gives its elementwise kernels four warps to a block.
    threads = (256 if torch.version.hip else 128) if device.is_gpu else torch.get_num_threads()
    peak = _peak_bytes_per_second(device)
    for kernel, (moved, seconds) in stream.run(ctx, size // 8, num_warm_up, num_loops).items():
        name = f"STREAM_{kernel.upper()}_double_gpu_{device.index}_buffer_{size}_block_{threads}"
        ctx.report(f"{name}_bw", samples=[moved / each / 1e9 for each in seconds])
        if peak:
            ctx.report(f"{name}_ratio", samples=[100 * moved / each / peak for each in seconds])


def _peak_bytes_per_second(device: Device) -> float:
    """0 unless torch gives the memory clock, as recent releases do. AMD's clock follows another rule."""
    if not device.is_gpu or torch.version.hip:
        return 0.0
    found = torch.cuda.get_device_properties(device.torch)
    return 2 * 1e3 * getattr(found, "memory_clock_rate", 0) * getattr(found, "memory_bus_width", 0) / 8
