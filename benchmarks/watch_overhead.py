"""What `watch` costs a job of two ranks with a 100 ms step. Run it on an idle machine, under `chrt --batch 0`.

python benchmarks/watch_overhead.py [--trials N] [--steps N] [--only JOB] [--control]

A machine's speed drifts by more than the overhead. So a bare job and a watched one take turns of half a second, each
stopped during the other's, watcher and all, and each is timed by its own turns. The timers of the heartbeat and the
watcher run on meanwhile, so their work counts twice. With --control both jobs are bare, which shows the method's error.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import forked_ranks
import numpy as np
from scipy.stats import sem
from watch_accuracy import IMPORTS, JOBS, LATE, times_in, watching

FIRST_STEPS = 250  # all of which the probe times


def take_turns(lines, folder, rng):
    """Each job's step times, counting only its own turns."""
    jobs, turns, outputs = [], [[] for _ in lines], [folder / f"{at}.out" for at in range(len(lines))]
    try:
        while len(jobs) < len(lines) or any(job.poll() is None for job in jobs):
            for at, line in enumerate(lines):
                start = time.perf_counter()
                if at == len(jobs):
                    with outputs[at].open("w") as output:
                        jobs.append(subprocess.Popen(line, stdout=output, stderr=output, preexec_fn=os.setpgrp))
                    time.sleep(1)  # for as long as it is LATE
                send(jobs[at], signal.SIGCONT)
                time.sleep(rng.uniform(0.4, 0.6))  # or the turns could fall in step with the job
                send(jobs[at], signal.SIGSTOP)
                turns[at].append((start, time.perf_counter()))
    finally:
        for job in jobs:
            send(job, signal.SIGKILL)
    ends = [np.array(times_in(output.read_text())["ends"]) for output in outputs]
    clocks = [sum(each.clip(start, stop) - start for start, stop in own) for each, own in zip(ends, turns, strict=True)]
    return np.diff(clocks)


def send(job, number):
    if job.poll() is None:
        os.killpg(job.pid, number)


def main(options):
    rng = random.Random(options.seed)
    with forked_ranks.launcher(*IMPORTS) as launch:
        for name in options.only or JOBS:
            bare = [*LATE, *launch, "2", *JOBS[name][1], "--seconds", "0.095", "--steps", str(options.steps), "--ends"]
            pairs = []
            for trial in range(options.trials):
                with tempfile.TemporaryDirectory() as folder:
                    lines, order = [bare, bare if options.control else [*watching(folder), *bare]], (-1) ** trial
                    pairs.append(take_turns(lines[::order], Path(folder), rng)[::order])
                    if not options.control and len(json.loads(Path(folder, "result.json").read_text())["ranks"]) < 2:
                        raise SystemExit("The probe did not time both ranks.")
                print(f"{name}, trial {trial + 1}: {pairs[-1][1].mean() / pairs[-1][0].mean():.4f}", flush=True)
            said = f"{name}, {1e3 * np.mean(pairs, axis=(0, 2))[0]:.0f} ms a step, watched over bare"
            parts = {"all steps": slice(None), "the first": slice(FIRST_STEPS), "the rest": slice(FIRST_STEPS, None)}
            for part, steps in parts.items() if options.steps > 1.2 * FIRST_STEPS else [("all steps", slice(None))]:
                without, with_it = np.array(pairs)[..., steps].mean(axis=2).T
                ratios, added = with_it / without, 1e3 * np.mean(with_it - without)
                said += f"; {part} {np.mean(ratios):.4f} ± {sem(ratios):.4f} ({added:+.2f} ms)"
            print(said, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", action="append", choices=JOBS)
    parser.add_argument("--trials", type=int, default=6)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--control", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    main(parser.parse_args())
