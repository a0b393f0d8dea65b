"""The one train and eval loop. It owns warm-up, gradient mode, synchronisation and the timed region."""

from __future__ import annotations

from typing import Any, Callable

import torch

from benchhound import Context, Unsupported
from benchhound.benchmarks.models import accuracy as accuracy_check
from benchhound.benchmarks.models.building import build
from benchhound.benchmarks.models.interface import Options
from benchhound.benchmarks.models.model import Model
from benchhound.node.context import Failure
from benchhound.record import Outcome

_DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def run(ctx: Context, **given: Any) -> None:
    options = Options(**given)
    test, bs, precision, size, own = options.test, options.bs, options.precision, options.size, options.own
    accuracy, compile = options.accuracy, options.compile
    num_warmup, num_steps = 3 if options.num_warmup is None else options.num_warmup, options.num_steps or 10
    device, train = ctx.device, test == "train"
    precision = precision or ("fp16" if device.is_gpu and not train else "fp32")
    if precision == "tf32" and not device.is_gpu:
        raise Unsupported("tf32 needs a GPU.")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"

    ctx.phase("building the model")
    torch.manual_seed(accuracy_check.SEED)
    model = build(
        ctx.benchmark,
        train=train,
        tiny=size == "tiny",
        batch_size=bs,
        device=device.torch,
        dtype=_DTYPES[precision],
        accuracy=accuracy,
        **own,
    )
    ctx.note(
        parameters=sum(parameter.numel() for parameter in model.module.parameters()),
        batch_size=model.batch_size,
        input_shapes={name: list(tensor.shape) for name, tensor in model.inputs.items()},
        precision=precision,
        threads=torch.get_num_threads(),
    )
    if accuracy:
        accuracy_check.check(ctx, model, train, precision, compile)
    else:
        measure(ctx, model, train, compile, num_warmup, num_steps)


def measure(ctx: Context, model: Model, train: bool, compile: bool, num_warmup: int, num_steps: int) -> None:
    model.module.train(train)
    forward = torch.compile(model.module) if compile else model.module
    step = _training_step(model, forward) if train else lambda: model.output(forward(**model.inputs))
    last = torch.empty(0)

    def keep_last() -> None:
        nonlocal last
        last = torch.empty(0)  # or the previous output would count towards peak memory
        last = step()

    with torch.set_grad_enabled(train):
        ctx.phase("warming up")
        ctx.device.wall_time(keep_last, max(num_warmup, int(compile)))  # compiling is never timed
        ctx.phase("timing steps")
        seconds = ctx.device.wall_time(keep_last, num_steps)
    peak = ctx.device.peak_memory()
    if not last.isfinite().all():
        message = f"The last step's {'loss' if train else 'output'} is not finite."
        raise Failure(message, Outcome.WRONG_ANSWER, "not_finite")
    ctx.verify(last.numel(), "The model returned nothing.")
    ctx.report("latency", samples=[each * 1e3 for each in seconds])
    ctx.report("throughput", samples=[model.batch_size / each for each in seconds])
    ctx.report("peak_memory", peak / 1e9)


def _training_step(model: Model, forward: Callable[..., object]) -> Callable[[], torch.Tensor]:
    optimizer = model.optimizer(model.module.parameters())

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = model.loss(forward(**model.inputs))
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step
