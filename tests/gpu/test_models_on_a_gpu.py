"""The parts of the models' loop that only a GPU has. These need no more than torch and pytest."""

import json
import os
from pathlib import Path

import pytest
import torch
from support import small_model
from support.in_process import real_gpus
from support.small_model import ROWS, WIDTH, Small, spoiling, unless_fp64

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.xdist_group("gpu"),
    pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU"),
]

if torch.cuda.device_count():  # it is read at the first product, which an earlier test makes
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

BRIEF = ("num_warmup=2", "num_steps=5")
NEEDS = {"tf32": (8, 0), "bf16": (8, 0), "amp_bf16": (8, 0), "fp8_hybrid": (8, 9), "fp8_e4m3": (8, 9)}


def on_gpu(monkeypatch, *settings, change=lambda module: None):
    return small_model.use(monkeypatch, change)(*settings, group=real_gpus())


@pytest.mark.parametrize("precision", ["fp32", "fp16", "amp_fp16", *NEEDS])
@pytest.mark.parametrize("test", ["eval", "train"])
def test_every_precision_runs_and_is_accurate_where_the_gpu_has_it(monkeypatch, test, precision):
    settings = (f"test={test}", f"precision={precision}")
    timed, checked = on_gpu(monkeypatch, *settings, *BRIEF), on_gpu(monkeypatch, *settings, "accuracy")
    has_it = not torch.version.hip and torch.cuda.get_device_capability() >= NEEDS.get(precision, (0, 0))
    for heard in (timed, checked):
        assert heard.outcome in (("ok",) if has_it else ("ok", "unsupported")), heard.message


def test_a_wrong_layer_is_named(monkeypatch):
    heard = on_gpu(monkeypatch, "accuracy", change=spoiling("blocks.1.up", unless_fp64(lambda x: x * 1.05)))
    assert heard.facts["first_diverging_module"] == "blocks.1.up (Linear)"


@pytest.mark.parametrize("precision", ["fp32", "amp_fp16"])
def test_a_graph_trains_without_running_python(monkeypatch, precision):
    modules, calls = [], []

    def change(module):
        modules.append((module, module.head.weight.detach().clone()))
        module.register_forward_hook(lambda *_: calls.append(1))

    settings = ("test=train", f"precision={precision}", "cuda_graphs", "copy_inputs=pinned", "num_steps=100")
    heard = on_gpu(monkeypatch, *settings, change=change)
    assert heard.outcome == "ok", heard.message
    assert len(calls) < 10
    assert not torch.equal(modules[0][0].head.weight, modules[0][1])
    assert (heard.facts["flops_per_step"], heard.facts["copied_bytes"]) == (3 * Small.FLOPS, 4 * ROWS * WIDTH)


def test_peak_memory_is_that_of_a_step(monkeypatch):
    def change(module):
        torch.empty(1 << 30, dtype=torch.uint8, device="cuda")  # only while it is built
        spoiling("head", lambda x: (torch.empty(1 << 28, dtype=torch.uint8, device="cuda"), x)[1])(module)

    plain, larger = (on_gpu(monkeypatch, *BRIEF, **named) for named in ({}, {"change": change}))
    assert larger.metrics["peak_memory"] - plain.metrics["peak_memory"] == pytest.approx((1 << 28) / 1e9, rel=0.05)
    assert larger.metrics["host_peak_memory"] > 0


def test_a_small_leak_on_the_gpu(monkeypatch):
    kept = []
    assert on_gpu(monkeypatch, "memleak", *BRIEF).metrics["memleak"] == "pass"
    heard = on_gpu(monkeypatch, "memleak", *BRIEF, change=spoiling("head", lambda x: kept.append(x) or x))
    assert heard.metrics["memleak"] == "fail_leak"


def test_a_reference_that_does_not_fit_goes_to_the_cpu(monkeypatch):
    def fault(x):
        return x.new_empty(1 << 42) if x.is_cuda and x.dtype == torch.float64 else x

    heard = on_gpu(monkeypatch, "accuracy", "test=train", change=spoiling("head", fault))
    assert (heard.metrics["accuracy"], heard.facts["reference"]) == ("pass", "fp64 on the CPU")


def test_the_trace_has_kernels(monkeypatch, tmp_path):
    heard = on_gpu(monkeypatch, f"profile={tmp_path}", *BRIEF)
    assert "kernel" in {event.get("cat") for event in json.loads(Path(heard.facts["trace"]).read_text())["traceEvents"]}


def test_inductors_own_graphs_are_checked_and_timed(monkeypatch):
    pytest.importorskip("triton")
    for settings in (["accuracy"], BRIEF):
        heard = on_gpu(monkeypatch, "compile_mode=reduce-overhead", "test=train", *settings)
        assert heard.outcome == "ok", heard.message
