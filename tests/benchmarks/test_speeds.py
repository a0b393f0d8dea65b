import os

import pytest
import torch
from support.in_process import call

from benchhound.node.device import Device

GEMM = ("gemm-flops", "m=64", "n=48", "k=32")
COPY = ("mem-bw", "buffer_bytes=65536")
STREAM = ("cpu-stream", "array_bytes=80000")
LAUNCH = ("kernel-launch", "num_steps=250", "interval=0")
KERNELS = ("copy", "scale", "add", "triad")
STREAM_SUFFIXES = ("throughput", "time_avg", "time_min", "time_max")


@pytest.mark.parametrize(
    ("arguments", "metrics"),
    [
        (GEMM, {"fp64_flops", "fp32_flops", "bf16_flops", "fp16_flops", "int8_iops"}),
        ((*GEMM, "precision=fp32"), {"fp32_flops"}),
        (COPY, {"h2d_bw", "d2h_bw", "d2d_bw"}),
        ((*COPY, "mem_type=dtod", "shmoo_mode"), {"d2d_bw"}),
        (STREAM, {"threads", *(f"{kernel}_{suffix}" for kernel in KERNELS for suffix in STREAM_SUFFIXES)}),
        (LAUNCH, {"event_time", "wall_time"}),
    ],
)
def test_metric_names(arguments, metrics):
    heard = call(*arguments)
    assert (heard.outcome, set(heard.metrics)) == ("ok", metrics)


@pytest.mark.parametrize(
    ("arguments", "metric", "expected"),
    [
        (GEMM, "fp32_flops", 2 * 64 * 48 * 32 / 1e9),
        (COPY, "h2d_bw", 65536 / 1e9),
        (COPY, "d2d_bw", 2 * 65536 / 1e9),
        (STREAM, "scale_throughput", 0.16),
        (STREAM, "triad_throughput", 0.24),
        (LAUNCH, "wall_time", 1000),
    ],
)
def test_units_on_a_clock_by_which_everything_takes_a_second(monkeypatch, arguments, metric, expected):
    real = Device.wall_time
    monkeypatch.setattr(Device, "wall_time", lambda *given: [1.0 for _ in real(*given)])
    assert call(*arguments).metrics[metric] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "owner", "operation"),
    [(GEMM, torch, "mm"), (COPY, torch.Tensor, "copy_"), (STREAM, torch, "add"), (LAUNCH, torch.Tensor, "add_")],
)
def test_a_wrong_result_is_no_speed(monkeypatch, arguments, owner, operation):
    real = getattr(owner, operation)

    def one_off(*given, **named):
        result = real(*given, **named)
        result.view(-1)[-1] -= 1
        return result

    monkeypatch.setattr(owner, operation, one_off)
    heard = call(*arguments)
    assert (heard.outcome, heard.metrics) == ("wrong_answer", {})


def test_a_precision_asked_for_by_name_must_be_there():
    heard = call(*GEMM, "precision=fp32 tf32_tc")
    assert (heard.outcome, set(heard.metrics)) == ("unsupported", {"fp32_flops"})


def test_stream_on_chosen_cores(hound):
    core = min(os.sched_getaffinity(0))
    small = ("run", "cpu-stream", "-p", "array_bytes=80000", "--json")
    assert hound(*small, "-p", f"cores={core}", env={"OMP_NUM_THREADS": 2}).record["metrics"]["threads"] == 1
    assert hound(*small, "-p", "numa_mem_nodes=999").record["outcome"] == "unsupported"
