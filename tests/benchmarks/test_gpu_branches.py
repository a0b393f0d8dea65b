"""The GPU branches at their default sizes, on a GPU that has shapes and a memory limit but no values."""

import os
from types import SimpleNamespace

import pytest
import torch
from support.in_process import call
from support.paper_gpu import SECONDS_EACH, PaperGpu

from benchhound.benchmarks import products
from benchhound.benchmarks.hardware import memory_test
from benchhound.benchmarks.loads import burn
from benchhound.node.context import Failure


@pytest.fixture(autouse=True)
def no_values(monkeypatch):
    """A planted error cannot be found where there are no values, and large blocks save time."""
    monkeypatch.setattr(burn.Burn, "prove_checker", lambda _: None)
    monkeypatch.setattr(burn.Burn, "errors", lambda _: (0, 0))
    monkeypatch.setattr(memory_test, "_prove_checker", lambda *_: None)
    monkeypatch.setattr(products, "rows_out_of_tolerance", lambda *_: 0)
    monkeypatch.setattr(products, "_fp8_scalars", products._fp8_scalars.__wrapped__)


def on(gpu, *arguments):
    with gpu:
        heard = call(*arguments, group=[gpu.info])
    assert (heard.outcome, heard.message) == ("ok", "")
    return heard


@pytest.mark.parametrize(("gigabytes", "precision"), [(15.6, "fp16"), (23.6, "fp16"), (42.3, "tf32"), (150, "tf32")])
def test_a_burn_fills_memory_and_fits(monkeypatch, gigabytes, precision):
    gpu = PaperGpu(monkeypatch, gigabytes)
    on(gpu, "gpu-burn", "time=0.01", f"precision={precision}")
    assert gpu.peak > 0.88 * gpu.info.memory


def test_the_memory_test_fills_memory_and_fits(monkeypatch):
    gpu = PaperGpu(monkeypatch, 4)
    assert on(gpu, "memory-test").metrics["tested_bytes"] > 0.7 * gpu.info.memory


@pytest.mark.parametrize(
    ("gigabytes", "capability", "lacking"), [(15.6, (7, 5), {"tf32_tc", "bf16_tc"}), (42.3, (9, 0), set())]
)
def test_gemm_takes_every_type_that_has_units(monkeypatch, gigabytes, capability, lacking):
    heard = on(PaperGpu(monkeypatch, gigabytes, capability), "gemm-flops")
    assert set(heard.facts.get("unsupported", ())) == lacking
    assert len(heard.metrics) == 7 - len(lacking)
    m, n, k = heard.facts["fp16_tc_shape"]
    assert heard.metrics["fp16_tc_flops"] == pytest.approx(2 * m * n * k / SECONDS_EACH / 1e9)


def test_tensor_cores_on_a_gpu_without_tf32(monkeypatch):
    heard = on(PaperGpu(monkeypatch, 4, (7, 0)), "gpu-burn", "time=0.01", "tensor_core")
    assert heard.facts["precision"] == "fp16"


def test_a_type_whose_kernel_is_missing_is_left_out(monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or 8.9")

    monkeypatch.setattr(torch, "_scaled_mm", refuse)
    heard = on(PaperGpu(monkeypatch, 42, (8, 0)), "gemm-flops", "m=64", "n=64", "k=64")
    assert list(heard.facts["unsupported"]) == ["fp8_tc"]


@pytest.mark.parametrize("forced", ["0", "1"])
@pytest.mark.parametrize("read_already", [False, True])
def test_the_environment_does_not_choose_the_precision(monkeypatch, request, forced, read_already):
    def mm(a, b):
        """As cuBLAS does it. fp16 has the significand of tf32."""
        override = forced if read_already else os.environ.get("NVIDIA_TF32_OVERRIDE")
        return a.half().float() if {"0": False, "1": True}.get(override, matmul.allow_tf32) else a

    matmul, gpu = torch.backends.cuda.matmul, SimpleNamespace(is_gpu=True, torch="cpu")
    matmul.allow_tf32 = True  # which is all that TORCH_ALLOW_TF32_CUBLAS_OVERRIDE does
    monkeypatch.setattr(torch, "mm", mm)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", forced)
    request.addfinalizer(lambda: setattr(matmul, "allow_tf32", False))
    if read_already:
        with pytest.raises(Failure, match="Unset it"):
            products.select(gpu, "fp32")
    else:
        for name in ("fp32", "tf32"):
            products.select(gpu, name)
            assert products._rounds_to_tf32(gpu) == (name == "tf32")


def test_mi300_gets_its_own_fp8(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "6.2")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(gcnArchName="gfx942:sramecc+"))
    assert products.select(SimpleNamespace(is_gpu=True, torch=None), "fp8e4m3").dtype is torch.float8_e4m3fnuz


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        (("gpu-stream",), 8),
        (("mem-bw", "mem_type=dtod"), 1),
        (("matmul",), 1),
        (("cublaslt-gemm", "num_steps=2"), 3),
        (("cublas-function",), 19),
        (("cudnn-function",), 18),
    ],
)
def test_default_sizes_fit_in_16_gb(monkeypatch, arguments, count):
    monkeypatch.setattr(torch.backends.cuda, "preferred_blas_library", lambda name: name)
    assert len(on(PaperGpu(monkeypatch, 15.6), *arguments).metrics) == count
