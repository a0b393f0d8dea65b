"""A GPU on paper: torch's meta device behind the CUDA calls that benchmarks make.

It has shapes, a memory limit and an asynchronous clock, and no values: whatever is read back is zero.
"""

import weakref
from types import SimpleNamespace

import torch
import torch._dynamo  # dispatch modes import it late, when torch.Generator would be ours
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchhound.node import device
from benchhound.record import DeviceInfo

SECONDS_EACH = 0.05  # for any operation


class PaperGpu(TorchDispatchMode):
    def __init__(self, monkeypatch, gigabytes, capability=(9, 0)):
        super().__init__()
        self.info = DeviceInfo("GPU-0", "cuda", name="Paper", memory=int(gigabytes * 1e9))
        self.held = self.peak = 600 << 20  # the driver's own
        self.queued = self.finished = 0.0
        self._storages = set()
        gpu, real_init, real_generator = self, device.Device.__init__, torch.Generator

        class Event:
            def __init__(self, enable_timing):
                assert enable_timing

            def record(self, stream):
                self.at = gpu.queued

            def elapsed_time(self, end):
                if end.at > gpu.finished:
                    raise RuntimeError("CUDA error: device not ready")
                return (end.at - self.at) * 1e3

        def open_device(self, *given):
            real_init(self, *given)
            self.torch = torch.device("meta")

        properties = SimpleNamespace(multi_processor_count=132, memory_clock_rate=2619000, memory_bus_width=5120)
        for name, value in {
            "Event": Event,
            "current_stream": lambda _: None,
            "synchronize": lambda _: setattr(self, "finished", self.queued),
            "mem_get_info": lambda _: (self.info.memory - self.held, self.info.memory),
            "get_device_capability": lambda _: capability,
            "get_device_properties": lambda _: properties,
        }.items():
            monkeypatch.setattr(torch.cuda, name, value)
        monkeypatch.setattr(device, "_open_gpus", lambda _: None)
        monkeypatch.setattr(device.Device, "__init__", open_device)
        monkeypatch.setattr(torch, "Generator", lambda *_: real_generator())

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        if function is torch.ops.aten._local_scalar_dense.default and arguments[0].is_meta:
            return 0.0 if arguments[0].is_floating_point() else 0
        if function is torch.ops.aten._scaled_mm.out:  # which has no meta kernel
            self.queued += SECONDS_EACH
            return named["out"]
        result = function(*arguments, **(named or {}))
        tensors = [each for each in tree_leaves(result) if isinstance(each, torch.Tensor) and each.is_meta]
        if tensors and not function.is_view:
            self.queued += SECONDS_EACH
        for tensor in tensors:
            self._hold(tensor.untyped_storage())
        return result

    def _hold(self, storage):
        if storage._cdata not in self._storages:
            self._storages.add(storage._cdata)
            self.held += storage.nbytes()
            self.peak = max(self.peak, self.held)
            weakref.finalize(storage, self._release, storage._cdata, storage.nbytes())
        if self.held > self.info.memory:
            raise RuntimeError("CUDA out of memory")

    def _release(self, key, size):
        self._storages.discard(key)
        self.held -= size
