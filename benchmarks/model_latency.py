"""The latency that benchhound reports for real models, beside a hand-written torch.utils.benchmark loop.

    python benchmarks/model_latency.py [--pairs N] [--cpu-time] [MODEL:TEST:BATCH ...]

Runs on the first GPU, or else on one CPU thread. The two sides alternate on one module, since where its weights lie in
memory moves its speed by more than the target. A ratio is the median over the pairs. --cpu-time gives both sides the
process's CPU clock, for a machine that has other users. Exits 1 if a ratio is more than 2% from 1.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "src"), str(ROOT / "tests")]

import torch  # noqa: E402
from hardware_ratios import GPUS, WHERE, alternate, ours  # noqa: E402
from torch.utils import benchmark  # noqa: E402

from benchhound.benchmarks.models import loop  # noqa: E402
from benchhound.benchmarks.models.building import build  # noqa: E402
from benchhound.node import device  # noqa: E402

TARGET = 0.02
STEPS = 30 if GPUS else 5
ROWS = ["resnet18:eval:2", "mobilenet_v2:train:2", "hf_DistilBert:eval:1"]
if GPUS:
    ROWS = ["resnet50:eval:64", "mobilenet_v2:train:96", "hf_Bert:train:4"]
EVAL = """
with torch.no_grad():
    module(*args, **inputs)
"""
TRAIN = """
optimizer.zero_grad()
loss(module(*args, **inputs)).backward()
optimizer.step()
"""


def ratios(name, test, batch, pairs, clock):
    train = test == "train"
    model = build(name, train=train, batch_size=int(batch), device=WHERE)
    loop.build = lambda *_, **__: model
    model.module.train(train)
    names = {**vars(model), "torch": torch, "optimizer": model.optimizer(model.module.parameters())}
    timer = benchmark.Timer(TRAIN if train else EVAL, globals=names, **clock)

    def by_hand():
        return 1e3 * timer.blocked_autorange(min_run_time=STEPS * seconds).median

    def by_benchhound():
        return ours(name, "latency", f"test={test}", "precision=fp32", "num_warmup=3", f"num_steps={STEPS}")

    seconds = by_benchhound() / 1e3
    measured = alternate(by_benchhound, by_hand, pairs)
    return sorted(one / other for one, other in measured), statistics.median(other for _, other in measured)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", default=ROWS)
    parser.add_argument("--pairs", type=int, default=15)
    parser.add_argument("--cpu-time", action="store_true")
    asked = parser.parse_args()
    torch.set_num_threads(1)
    if asked.cpu_time:
        device.time = SimpleNamespace(perf_counter=time.process_time)
    missed = False
    for row in asked.rows:
        found, by_hand = ratios(*row.split(":"), asked.pairs, {"timer": time.process_time} if asked.cpu_time else {})
        ratio, (low, _, high) = statistics.median(found), statistics.quantiles(found)
        missed |= abs(ratio - 1) > TARGET
        print(f"{row:24} {by_hand:8.2f} ms by hand   ratio {ratio:.3f} (quartiles {low:.3f} to {high:.3f})", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
