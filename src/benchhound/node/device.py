"""The device interface. A benchmark written against it runs unchanged on CPU, CUDA and ROCm."""

from __future__ import annotations

import time
from typing import Callable

import torch

from benchhound.node import cuda_driver, host
from benchhound.node.context import Failure
from benchhound.record import DeviceInfo, Outcome


class Device:
    def __init__(self, info: DeviceInfo) -> None:
        self.is_gpu = info.is_gpu
        self.index = info.index
        self.total_memory = info.memory or host.total_memory()
        # The case's GPU is the only one that this process can see.
        self.torch = torch.device("cuda:0" if info.is_gpu else "cpu")
        if info.is_gpu:
            _open_gpu(info)

    def synchronize(self) -> None:
        if self.is_gpu:
            torch.cuda.synchronize()

    def time(self, work: Callable[[], object], repeats: int = 1) -> list[float]:
        """Seconds the device spends on each call of `work`, by device events on a GPU.

        The calls are queued back to back, so the device never waits for the host between them.
        """
        if not self.is_gpu:
            return self.wall_time(work, repeats)
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
        marks[0].record()
        for mark in marks[1:]:
            work()
            mark.record()
        self.synchronize()
        return [start.elapsed_time(end) / 1e3 for start, end in zip(marks, marks[1:])]

    def wall_time(self, work: Callable[[], object], repeats: int = 1) -> list[float]:
        """Seconds from each call of `work` until the device has finished it, by the host's clock."""
        seconds = []
        self.synchronize()
        for _ in range(repeats):
            start = time.perf_counter()
            work()
            self.synchronize()
            seconds.append(time.perf_counter() - start)
        return seconds

    def free_memory(self) -> int:
        if not self.is_gpu:
            return host.free_memory()
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info()[0]

    def peak_memory(self) -> int:
        """The most this process has held: in tensors on a GPU, resident on the CPU."""
        return torch.cuda.max_memory_allocated() if self.is_gpu else host.peak_memory()


def _open_gpu(info: DeviceInfo) -> None:
    if not (torch.version.hip if info.kind == "rocm" else torch.version.cuda):
        platform = "ROCm" if info.kind == "rocm" else "CUDA"
        message = f"There are GPUs here, but torch {torch.__version__} was built without {platform}."
        raise Failure(message, Outcome.UNSUPPORTED, "torch_without_gpu")
    torch.cuda.init()
    if info.kind == "cuda" and (seen := [gpu.id for gpu in cuda_driver.list_gpus()]) != [info.id]:
        message = f"Expected to see {info.id} alone, but the driver shows {', '.join(seen) or 'no GPU'}."
        raise Failure(message, Outcome.ERROR, "device_error")
