"""A training job over gloo with a planted fault. It knows nothing of benchhound.

    torchrun --nproc-per-node 4 benchmarks/training_job.py ddp --fault slow --culprit 2

So that four ranks fit on two cores, its layers sleep for most of their time, as a host does that waits for its GPU.
With --real they multiply matrices instead: a fixed number, or with --timed for a fixed CPU time, so that a slow core
makes no rank slow. Rank 0 prints its mean and median step time, and a hash of its weights.
"""

import argparse
import ctypes
import gc
import hashlib
import itertools
import json
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn

WIDTH, LAYERS, MICROBATCHES, WARM_UP = 32, 4, 4, 5
SLOW = ("slow", "slow-input", "garbage", "uneven", "all-slow")
STOPS = ("sleeps", "holds-gil", "stopped", "killed", "other-collective", "other-size", "raises", "segfaults", "exits")
PAUSES = ("checkpoint", "evaluation", "pause")


def parse(argv):
    parser = argparse.ArgumentParser()
    parser.add_argument("layout", choices=["ddp", "fsdp", "pipeline", "tensor", "trainer", "by-hand", "alone"])
    parser.add_argument("--fault", default="none", choices=["none", *SLOW, *STOPS, *PAUSES])
    parser.add_argument("--culprit", type=int, default=1)
    parser.add_argument("--by", type=float, default=0.1, help="the share by which it is slow, or a pause's seconds")
    parser.add_argument("--at", type=int, default=0, help="the step at which the fault begins")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--seconds", type=float, default=0.04, help="of a rank's own work in a step")
    parser.add_argument("--stages", type=int, default=2)
    parser.add_argument("--timeout", type=float, default=300)
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--timed", action="store_true")
    parser.add_argument("--one-core", action="store_true", help="all ranks share it")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--says", action="store_true", help="print a line when the fault begins")
    parser.add_argument("--ends", action="store_true", help="also print when each step ended")
    return parser.parse_args(argv)


class Job:
    def __init__(self, options):
        self.options, self.step, self.ends = options, 0, []
        self.rank, self.size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.random, self.factor = random.Random(self.rank), 1
        self.matrix = torch.rand(128, 128)

    def has(self, fault):
        everyones = fault in ("uneven", "all-slow")
        return self.options.fault == fault and self.step >= self.options.at and (everyones or self.is_culprit)

    @property
    def is_culprit(self):
        return self.rank == self.options.culprit

    def work(self, share):
        seconds = self.options.seconds * share * self.factor
        if self.options.real and self.options.timed:
            until = time.thread_time() + seconds
            while time.thread_time() < until:
                self.matrix @ self.matrix
        elif self.options.real:
            for _ in range(round(seconds / 50e-6)):
                self.matrix @ self.matrix
        elif seconds:
            time.sleep(seconds)

    def end_step(self):
        self.ends.append(time.perf_counter())
        self.step += 1
        options = self.options
        self.factor = 1 + options.by * (self.has("slow") or self.has("all-slow"))
        self.factor += options.by * self.random.expovariate(1) * self.has("uneven")
        if self.has("garbage"):
            gc.collect()
        if self.step == options.at and self.is_culprit:
            print("the fault begins\n" * options.says, end="", flush=True)
            misbehave(options.fault, options.by)


def misbehave(fault, seconds):
    if fault == "sleeps":
        time.sleep(3600)  # the line of: sleeps
    elif fault == "holds-gil":
        ctypes.PyDLL(None).sleep(3600)  # the line of: holds-gil
    elif fault == "stopped":
        os.kill(os.getpid(), signal.SIGSTOP)  # the line of: stopped
    elif fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "other-collective":
        dist.broadcast(torch.ones(3), 0)  # the line of: other-collective
    elif fault == "other-size":
        dist.all_reduce(torch.ones(100_000))
    elif fault == "raises":
        raise ValueError(f"the batch has no labels {os.environ.get('HF_TOKEN', '')}")  # the line of: raises
    elif fault == "segfaults":
        ctypes.string_at(0)  # the line of: segfaults
    elif fault == "exits":
        sys.exit(0)
    elif fault == "checkpoint":
        save_checkpoint(seconds)
    elif fault == "evaluation":
        model, until = nn.Sequential(nn.Linear(256, 256), nn.GELU()), time.monotonic() + seconds
        while time.monotonic() < until:
            model(torch.ones(256, 256))
    elif fault == "pause":
        time.sleep(seconds)


def save_checkpoint(seconds):
    time.sleep(seconds)


class Layer(nn.Module):
    def __init__(self, job, share):
        super().__init__()
        self.linear, self.job, self.share = nn.Linear(WIDTH, WIDTH), job, share

    def forward(self, inputs):
        outputs = torch.tanh(self.linear(inputs))
        if self.job.options.seconds:
            self.job.work(self.share / 3)
            if outputs.requires_grad:
                outputs.register_hook(lambda _: self.job.work(2 * self.share / 3))
        return outputs


class Batches(torch.utils.data.Dataset):
    def __init__(self, job):
        self.job = job

    def __len__(self):
        return 1 << 16

    def __getitem__(self, index):
        if self.job.has("slow-input"):
            time.sleep(self.job.options.seconds * self.job.options.by / MICROBATCHES)
        return {"inputs": torch.full((WIDTH,), index / 1e3)}


class Scored(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = layers

    def forward(self, inputs):
        return {"loss": self.layers(inputs).square().mean()}


def layers(job, count=LAYERS, runs=1):
    return nn.Sequential(*(Layer(job, 1 / count / runs) for _ in range(count)))


def mesh(*shape):
    from torch.distributed.device_mesh import init_device_mesh

    return init_device_mesh("cpu", shape, mesh_dim_names=("outer", "inner")[: len(shape)])


def average_gradients(model, group=None):
    for each in model.parameters():
        dist.all_reduce(each.grad.to_local() if hasattr(each.grad, "to_local") else each.grad, group=group)


def with_pipeline(job):
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    stages, model = job.options.stages, layers(job, 1, MICROBATCHES)
    grid = mesh(stages, job.size // stages)
    number, example = grid["outer"].get_local_rank(), torch.ones(1, WIDTH, requires_grad=True)
    given = example if number else example.detach()
    stage = PipelineStage(model, number, stages, torch.device("cpu"), given, example, group=grid["outer"].get_group())
    schedule = Schedule1F1B(stage, MICROBATCHES, loss_fn=nn.functional.mse_loss)

    def run(inputs):
        schedule.step(*[inputs][number:], **{"target": inputs} if number == stages - 1 else {})
        average_gradients(model, grid["inner"].get_group())

    return model, run


def with_trainer(job):
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Steps(TrainerCallback):
        def on_step_end(self, *_, **__):
            job.end_step()

    model = Scored(layers(job))
    with tempfile.TemporaryDirectory() as folder:
        settings = {"max_steps": job.options.steps, "per_device_train_batch_size": MICROBATCHES, "logging_steps": 10}
        settings |= {"use_cpu": True, "ddp_backend": "gloo", "save_strategy": "no", "report_to": []}
        Trainer(model, TrainingArguments(folder, **settings), train_dataset=Batches(job), callbacks=[Steps()]).train()
    return model


def with_loop(job):
    layout, model = job.options.layout, layers(job)
    after = (lambda: average_gradients(model)) if layout == "by-hand" else (lambda: None)
    if layout == "fsdp":
        from torch.distributed.fsdp import fully_shard

        everyone = mesh(job.size)
        for each in (*model, model):
            fully_shard(each, mesh=everyone)
    elif layout == "tensor":
        from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

        plan = {f"{at}.linear": RowwiseParallel() if at % 2 else ColwiseParallel() for at in range(LAYERS)}
        parallelize_module(model, mesh(job.size), plan)
    wrapped = nn.parallel.DistributedDataParallel(model) if layout == "ddp" else model
    wrapped = torch.compile(wrapped, backend="aot_eager") if job.options.compile else wrapped

    def run(inputs):
        wrapped(inputs).square().mean().backward()
        after()

    model, run = with_pipeline(job) if layout == "pipeline" else (model, run)
    optimizer = None if layout == "by-hand" else torch.optim.SGD(model.parameters(), 0.1)
    for _, batch in zip(range(job.options.steps), torch.utils.data.DataLoader(Batches(job), MICROBATCHES)):  # noqa: B905
        run(batch["inputs"])
        if optimizer:
            optimizer.step()
        model.zero_grad()
        job.end_step()
    return model


def main(argv):
    job = Job(options := parse(argv))
    torch.manual_seed(0)
    torch.set_num_threads(1)
    if options.one_core:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    if options.layout != "alone":
        dist.init_process_group("gloo", timeout=timedelta(seconds=options.timeout))
    model = with_trainer(job) if options.layout == "trainer" else with_loop(job)
    weights = [getattr(each, "_local_tensor", each).detach().numpy().tobytes() for each in model.parameters()]
    if job.rank == 0:
        steps = [end - start for start, end in itertools.pairwise(job.ends[WARM_UP:])]
        graphs = sys.modules["torch._dynamo"].utils.counters["stats"]["unique_graphs"] if options.compile else 0
        found = {"seconds": statistics.mean(steps), "median": statistics.median(steps), "graphs": graphs}
        found["weights"] = hashlib.sha256(b"".join(weights)).hexdigest()
        found |= {"ends": job.ends[WARM_UP:]} if options.ends else {}
        print(f"\n{json.dumps(found)}", flush=True)
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1:])
