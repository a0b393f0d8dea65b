"""How well `watch` finds a slow rank and its cost. Run it on an idle machine.

python benchmarks/watch_accuracy.py jobs [--trials N]        real gloo jobs, in pairs: with a rank 10% slow, and without
python benchmarks/watch_accuracy.py simulated [--trials N]   made-up steps, under several kinds of noise

Where the ranks leave no core free, gloo's poller takes a core and spins there on a lock, which makes a tiny collective
take 2 ms, most often in a healthy job. `watch` then withholds FSDP's cost. `chrt --batch 0` in front prevents that.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import forked_ranks
import numpy as np
import simulated_runs
from scipy.signal import lfilter

from benchhound.jobs.watch import judging, view

# With their ranks and arguments. The pipeline has two stages of two replicas.
JOBS = {
    "ddp": (4, ["ddp"]),
    "fsdp": (2, ["fsdp"]),  # its own work on the host would crowd four ranks on two cores
    "pipeline": (4, ["pipeline"]),
    "trainer": (4, ["trainer"]),
    "real": (2, ["ddp", "--real"]),
}
TIMED_JOBS = {
    "timed": (2, ["ddp", "--real", "--timed"]),
    "crowded": (len(os.sched_getaffinity(0)) + 1, ["ddp", "--real", "--timed"]),
}
IMPORTS = ("torch.distributed.fsdp", "torch.distributed.pipelining", "transformers:Trainer")
LATE = ["sh", "-c", 'sleep 1; exec "$@"', "-"]  # a forked rank skips the seconds in which a real one imports torch
NOISES = {
    "normal 3%": lambda rng, shape: 0.03 * rng.standard_normal(shape),
    "Student's t3, 3%": lambda rng, shape: 0.03 * rng.standard_t(3, shape),
    "skewed 5%": lambda rng, shape: 0.05 * rng.exponential(size=shape),
    "autocorrelated 3%": lambda rng, shape: lfilter([0.6], [1, -0.8], 0.03 * rng.standard_normal(shape)),
    "ranks 1% apart": lambda rng, shape: 0.02 * rng.standard_normal(shape) + rng.normal(0, 0.01, (shape[0], 1)),
    "hiccups": lambda rng, shape: 0.02 * rng.standard_normal(shape) + (rng.random(shape) < 0.02),
}


def watching(folder):
    return [sys.executable, "-m", "benchhound", "watch", "-o", folder, "--"]


def times_in(output):
    return next(json.loads(line) for line in output.splitlines() if line.startswith('{"seconds'))


def run(launch, ranks, arguments):
    """The job's own step times, and what `watch` found."""
    with tempfile.TemporaryDirectory() as folder:
        line = [*watching(folder), *LATE, *launch, str(ranks), *arguments]
        done = subprocess.run(line, capture_output=True, text=True, check=True)
        return times_in(done.stdout), json.loads(Path(folder, "result.json").read_text())


def blamed(result):
    return sorted({rank for each in result["findings"] for rank in each["ranks"]})


def jobs(options):
    rng = random.Random(options.seed)
    with forked_ranks.launcher(*IMPORTS) as launch:
        for name in options.only or JOBS | TIMED_JOBS:
            (ranks, arguments), found, wrong, pairs = (JOBS | TIMED_JOBS)[name], 0, 0, []
            arguments = [*arguments, "--seconds", "0.1", "--steps", "40", "--by", str(options.by)]
            for _ in range(options.trials):
                culprit = rng.randrange(ranks)
                slow, result = run(launch, ranks, [*arguments, "--fault", options.fault, "--culprit", str(culprit)])
                healthy, other = run(launch, ranks, arguments)
                found, wrong = found + (blamed(result) == [culprit]), wrong + bool(blamed(other))
                saving = 1 - healthy["seconds"] / slow["seconds"]
                pairs += [(f["cost"], saving) for f in result["findings"] if f["ranks"]][:1]
            said = f"{name}: named alone in {found} of {options.trials}; a healthy job blamed in {wrong}"
            print(said + (against_savings(*100 * np.array(pairs, float).T) if pairs else ""), flush=True)


def against_savings(costs, savings):
    """In percent. A cost that was withheld is NaN."""
    real, given = np.median(savings), ~np.isnan(costs)
    said = f"; removing it saves {real:.1f}% (pairs: {savings.min():.1f} to {savings.max():.1f})"
    said += f"; cost given in {given.sum()}"
    if given.any():
        errors, own = abs(costs - real)[given], abs(costs - savings)[given]
        said += f": {np.median(costs[given]):.1f}%, off by at most {errors.max():.1f} points, "
        said += f"within 3 in {sum(errors <= 3)}, and of its own pair's saving in {sum(own <= 3)}"
    return said


def simulated(options):
    rng = np.random.default_rng(options.seed)
    for name, noise in NOISES.items():
        found = wrong = 0
        for _ in range(options.trials):
            shape = int(rng.choice([2, 4, 8, 32])), int(rng.choice([60, 200]))
            for culprit in ([int(rng.integers(shape[0]))], []):
                compute = 0.1 * np.exp(noise(rng, shape))
                compute[culprit] *= 1.1
                with tempfile.TemporaryDirectory() as folder:
                    simulated_runs.data_parallel(Path(folder), compute)
                    named = blamed(view.to_json(judging.stored(Path(folder))))
                found, wrong = found + (named == culprit != []), wrong + (named != culprit == [])
        print(f"{name}: named alone in {found} of {options.trials}; a healthy job blamed in {wrong}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["jobs", "simulated"])
    parser.add_argument("--only", action="append", choices=JOBS | TIMED_JOBS)
    parser.add_argument("--fault", choices=["slow", "slow-input"], default="slow")
    parser.add_argument("--by", type=float, default=0.1, help="the share by which the rank is slow")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    globals()[options.what](options)
