"""The accuracy check: a model must repeat itself bit for bit, and agree with itself in fp64."""

from __future__ import annotations

import contextlib
import math
import os
import traceback
from collections.abc import Iterator
from typing import Any, Callable, NoReturn

import torch

from benchhound import Context
from benchhound.benchmarks.models.model import Model
from benchhound.node import endings
from benchhound.node.context import Failure
from benchhound.record import Outcome

SEED = 1337
# The most that a result may differ from fp64, as a share of its own size.
TOLERANCE = {"fp32": 1e-4, "tf32": 2e-2, "fp16": 3e-2, "bf16": 1.5e-1}

# "output", and in training "loss" and "gradients". Gradients are judged as one vector, because some
# are zero in theory and so all rounding in practice.
Results = dict[str, list[torch.Tensor]]


def check(ctx: Context, model: Model, train: bool, precision: str, compile: bool) -> None:
    """Report the metric `accuracy`, and raise unless it is `pass`."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    # Not `warn_only`, under which fused attention keeps a backward pass that does not repeat itself.
    torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = False
    model.module.eval()  # dropout draws other masks in fp64 and when compiled

    def fail(status: str, outcome: Outcome, cause: str, message: str) -> NoReturn:
        ctx.report("accuracy", status)
        raise Failure(f"{status}: {message}", outcome, cause)

    def attempt(what: str, forward: Callable[..., Any], if_out_of_memory: str, otherwise: str) -> Results:
        ctx.phase(f"making {what}")
        try:
            return _run_repeatably(ctx, model, forward, train)
        except Exception as error:
            traceback.print_exc()
            problem = endings.from_exception(error)
            with contextlib.suppress(Exception):  # the device may be past answering
                ctx.note(free_memory=ctx.device.free_memory(), peak_memory=ctx.device.peak_memory())
            if problem.outcome is Outcome.OUT_OF_MEMORY:
                fail(if_out_of_memory, problem.outcome, problem.cause, f"{what} ran out of memory. {problem.message}")
            fail(otherwise, Outcome.ERROR, problem.cause, f"{what} raised {endings.describe(error)}")

    def require_close(mode: str, results: Results, reference: Results) -> None:
        errors = {name: _relative_error(results[name], reference[name]) for name in reference}
        ctx.note(**{f"{mode}_error": errors})
        for name, error in errors.items():
            if not error <= TOLERANCE[precision]:
                message = f"{mode} {name} off by {error:.3g} of fp64's; {precision} allows {TOLERANCE[precision]:g}."
                fail("fail_accuracy", Outcome.WRONG_ANSWER, "inaccurate", message)

    first = attempt("the first eager run", model.module, "eager_1st_run_OOM", "eager_1st_run_fail")
    for name, tensors in first.items():
        if not all(tensor.isfinite().all() for tensor in tensors):
            fail("fail_accuracy", Outcome.WRONG_ANSWER, "not_finite", f"NaN or infinity in the eager {name}.")
    second = attempt("the second eager run", model.module, "eager_2nd_run_OOM", "eager_2nd_run_fail")
    for name in first:
        if not all(map(torch.equal, first[name], second[name])):
            message = f"two runs from one seed gave different {name}."
            fail("eager_two_runs_differ", Outcome.WRONG_ANSWER, "inaccurate", message)
    del second

    with _in_fp64(model.module):
        reference = attempt("the fp64 reference run", model.module, "OOM", "fail_to_run")
    require_close("eager", first, reference)
    if compile:
        compiled = attempt(
            "the compiled run", lambda **inputs: torch.compile(model.module)(**inputs), "OOM", "fail_to_run"
        )
        require_close("compiled", compiled, reference)
    ctx.verify(first["output"][0].numel(), "The model returned nothing.")
    ctx.report("accuracy", "pass")


def _run_repeatably(ctx: Context, model: Model, forward: Callable[..., Any], train: bool) -> Results:
    try:
        return _run(model, forward, train)
    except RuntimeError as error:
        if "does not have a deterministic implementation" not in str(error):
            raise
        ctx.note(not_deterministic=str(error).partition(" ")[0])
    # That is no failure of the model. The two eager runs will show whether it matters.
    torch.use_deterministic_algorithms(True, warn_only=True)
    model.module.zero_grad()
    return _run(model, forward, train)


def _run(model: Model, forward: Callable[..., Any], train: bool) -> Results:
    torch.manual_seed(SEED)
    with torch.set_grad_enabled(train):
        returned = forward(**model.inputs)
        results = {"output": [model.output(returned)]}
        if train:
            loss = model.loss(returned)
            loss.backward()
            results["loss"] = [loss]
            results["gradients"] = [
                torch.zeros_like(p) if p.grad is None else p.grad for p in model.module.parameters()
            ]
            model.module.zero_grad()
    # Kept on the host, to leave the device's memory to the next run.
    return {name: [tensor.detach().cpu() for tensor in tensors] for name, tensors in results.items()}


@contextlib.contextmanager
def _in_fp64(root: torch.nn.Module) -> Iterator[None]:
    """Widen each module's weights only while it runs, since an fp64 copy of a large model does not fit."""
    saved: list[list[tuple[dict[str, Any], str, torch.Tensor]]] = []

    def widen(module: torch.nn.Module, _: Any) -> None:
        tables: list[dict[str, Any]] = [module._parameters, module._buffers]
        saved.append([(table, name, t) for table in tables for name, t in table.items() if _is_floating(t)])
        for table, name, tensor in saved[-1]:
            table[name] = tensor.double()

    def restore(*_: Any) -> None:
        for table, name, tensor in saved.pop():
            table[name] = tensor

    with contextlib.ExitStack() as hooks:
        for module in root.modules():
            hooks.enter_context(module.register_forward_pre_hook(widen))
            hooks.enter_context(module.register_forward_hook(restore))
        yield


def _is_floating(tensor: torch.Tensor | None) -> bool:
    return tensor is not None and tensor.is_floating_point()


def _relative_error(results: list[torch.Tensor], reference: list[torch.Tensor]) -> float:
    """Unlike a cosine, this notices a result of the right shape and the wrong scale."""
    if [each.shape for each in results] != [each.shape for each in reference]:
        return math.inf
    gap = math.hypot(*(float((a.double() - b.double()).norm()) for a, b in zip(results, reference)))
    size = math.hypot(*(float(b.double().norm()) for b in reference))
    return gap / size if size else math.inf if gap else 0.0
