import dataclasses

import pytest
import torch
from support.cli import require
from support.in_process import call, listen
from torch.nn import functional

from benchhound.benchmarks.models import loop
from benchhound.benchmarks.models.building import build
from benchhound.plan import workloads

LLAMA = ("llama_v2_7b_16h", "size=tiny")
FORWARD_LINEARS = 15  # in one pass of tiny Llama


def plant(monkeypatch, fault):
    """Passes each linear layer's output, with the number of the run it is in, through `fault`."""
    real, count = functional.linear, iter(range(10**9))
    monkeypatch.setattr(functional, "linear", lambda *given: fault(real(*given), next(count) // FORWARD_LINEARS))


def raising(error, in_run):
    def fault(output, run):
        if run == in_run:
            raise error
        return output

    return fault


@pytest.mark.parametrize(("name", "parameters"), [("llama_v2_7b_16h", 3_500_281_856), ("hf_Bert", 109_514_298)])
def test_full_size_parameter_count(name, parameters):
    model = build(name, device=torch.device("meta"))
    assert sum(parameter.numel() for parameter in model.module.parameters()) == parameters
    assert model.inputs["input_ids"].shape == (1, 512)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("test", ["eval", "train"])
@pytest.mark.parametrize("name", ["llama_v2_7b_16h", "hf_Bert"])
def test_every_model_is_timed_and_passes_accuracy(name, test, precision):
    settings = (name, "size=tiny", f"test={test}", f"precision={precision}", "bs=2")
    timed = call(*settings, "num_steps=3")
    assert (timed.outcome, set(timed.metrics)) == ("ok", {"latency", "throughput", "peak_memory"})
    assert timed.metrics["throughput"] == pytest.approx(2000 / timed.metrics["latency"])
    assert call(*settings, "accuracy").metrics == {"accuracy": "pass"}


@pytest.mark.parametrize("train", [False, True])
def test_gradients_are_off_in_eval_and_weights_change_in_training(train):
    model = build("hf_Bert", train=train, tiny=True, device=torch.device("cpu"))
    modes, before = set(), [parameter.clone() for parameter in model.module.parameters()]
    model.module.register_forward_hook(lambda module, *_: modes.add((torch.is_grad_enabled(), module.training)))
    (workload,) = workloads.request(["hf_Bert"]).workloads
    assert listen(workload, lambda ctx: loop.measure(ctx, model, train, False, 1, 1)).outcome == "ok"
    assert modes == {(train, train)}
    assert all(map(torch.equal, before, model.module.parameters())) != train


@pytest.mark.parametrize(
    ("fault", "status", "outcome"),
    [
        (raising(RuntimeError("CUBLAS_STATUS_NOT_INITIALIZED"), 0), "eager_1st_run_fail", "error"),
        (raising(torch.cuda.OutOfMemoryError("no room"), 0), "eager_1st_run_OOM", "out_of_memory"),
        (raising(RuntimeError("second time"), 1), "eager_2nd_run_fail", "error"),
        (raising(MemoryError(), 1), "eager_2nd_run_OOM", "out_of_memory"),
        (lambda output, run: output + run * 1e-6, "eager_two_runs_differ", "wrong_answer"),
        (lambda output, _: output * (1.05 if output.dtype == torch.float32 else 1), "fail_accuracy", "wrong_answer"),
        (lambda output, _: output * float("nan"), "fail_accuracy", "wrong_answer"),
    ],
)
def test_accuracy_statuses(monkeypatch, fault, status, outcome):
    plant(monkeypatch, fault)
    heard = call(*LLAMA, "accuracy")
    assert (heard.metrics, heard.outcome) == ({"accuracy": status}, outcome)


@pytest.mark.parametrize(
    ("change", "status"),
    [
        (lambda result: dataclasses.replace(result, logits=result.logits * 100), "fail_accuracy"),
        (lambda result: 1 / 0, "fail_to_run"),
        (lambda result: bytearray(1 << 50), "OOM"),
    ],
)
def test_a_faulty_compiler(monkeypatch, change, status):
    monkeypatch.setattr(torch, "compile", lambda module: lambda **inputs: change(module(**inputs)))
    assert call(*LLAMA, "accuracy", "compile").metrics == {"accuracy": status}


def test_wrong_gradients_alone_fail_training(monkeypatch):
    def fault(output, _):
        if output.dtype == torch.float32:
            output.register_hook(lambda gradient: gradient * 1.01)
        return output

    plant(monkeypatch, fault)
    heard = call(*LLAMA, "accuracy", "test=train")
    assert heard.metrics == {"accuracy": "fail_accuracy"}
    assert "gradients" in heard.message


def test_a_model_that_computes_nan_has_no_latency(monkeypatch):
    plant(monkeypatch, lambda output, _: output * float("nan"))
    heard = call(*LLAMA)
    assert (heard.outcome, heard.metrics) == ("wrong_answer", {})


def test_accuracy_under_the_real_compiler(hound):
    require("c++")
    result = hound("run", "llama_v2_7b_16h", "--size", "tiny", "--accuracy", "--compile", "-d", "cpu", "--json")
    assert (result.status, result.record["metrics"]) == (0, {"accuracy": "pass"})
    assert "compiled_error" in result.record["facts"]
