"""How often `compare` raises a false alarm, and how often it finds a slowdown, in seeded simulations.

    python benchmarks/compare_accuracy.py BASELINE.json

BASELINE.json is a SuperBench baseline, whose means the simulated metrics take.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np

from benchhound.judge.changes import stopping
from benchhound.judge.changes.comparison import compare_sides
from benchhound.judge.changes.criteria import Criteria
from benchhound.judge.changes.sides import Side, Subject
from benchhound.judge.metric_names import describe
from benchhound.record import Workload

METRICS, PROCESSES, SPREAD, SLOWDOWN, PLANTED, BUDGET = 100, 20, 0.05, 1.10, 5, 30

# Each gives noise of unit standard deviation, or near it, by metric and process.
NOISES = {
    "Gaussian": lambda rng, shape: rng.normal(size=shape),
    "heavy tails (t, 3 degrees)": lambda rng, shape: rng.standard_t(3, shape) / 3**0.5,
    "skewed (exponential)": lambda rng, shape: rng.exponential(size=shape) - 1,
    "half shared by all metrics": lambda rng, shape: (rng.normal(size=shape) + rng.normal(size=shape[1])) / 2**0.5,
    "2% of values 50% off": lambda rng, shape: rng.normal(size=shape) + 8 * (rng.random(shape) < 0.02),
    "drift of 5% over both runs": lambda rng, shape: rng.normal(size=shape) + np.linspace(0, 1, shape[1]),
}


def real_means(baseline):
    """The positive metrics whose direction is known, each with its mean."""
    means = json.loads(Path(baseline).read_text())
    known = {name: describe(name)[1] for name, mean in means.items() if isinstance(mean, float) and mean > 0}
    return {Subject(name, better=better): means[name] for name, better in known.items() if better}


def draw(rng, means, count):
    subjects = list(means)
    return [subjects[index] for index in rng.choice(len(subjects), count, replace=False)]


def worse(subject, factor):
    return factor if subject.better == "lower" else 1 / factor


def _side(subjects, values):
    rows = {subject: dict(enumerate(row.tolist())) for subject, row in zip(subjects, values, strict=True)}
    return Side("simulated", rows, workloads=[Workload("simulated")])


def _values(rng, means, subjects, noise, processes):
    centres = np.array([means[subject] for subject in subjects])[:, None]
    return centres * np.exp(SPREAD * noise(rng, (len(subjects), processes)))


def stored(rng, means, noise, trials):
    """One run after the other, of 20 processes each."""
    counts, rival = Counter(), 0
    for _ in range(trials):
        subjects = draw(rng, means, METRICS)
        good, bad = np.split(_values(rng, means, subjects, noise, 2 * PROCESSES), 2, axis=1)
        same = compare_sides(_side(subjects, good), _side(subjects, bad), Criteria())
        counts.update(alarm=int(bool(same.changes)), passed=int(same.verdict == "pass"))
        rival += (abs(bad[:, 0] / good[:, 0] - 1) > 0.07).any()
        bad[:PLANTED] *= [[worse(subject, SLOWDOWN)] for subject in subjects[:PLANTED]]
        slowed = compare_sides(_side(subjects, good), _side(subjects, bad), Criteria())
        counts["found"] += len({each.subject for each in slowed.of_kind("regression")} & set(subjects[:PLANTED]))
    return counts["alarm"] / trials, counts["passed"] / trials, counts["found"] / trials / PLANTED, rival / trials


def sequential(rng, means, noise, slowdown, trials):
    """Three metrics in pairs, under the real stopping rule. The first is slowed."""
    verdicts, pairs, looks = Counter(), 0, stopping.looks(BUDGET)
    for _ in range(trials):
        subjects = draw(rng, means, 3)
        values = _values(rng, means, subjects, noise, 2 * BUDGET).reshape(3, BUDGET, 2)
        order = rng.integers(2, size=BUDGET)
        good, bad = values[:, range(BUDGET), order], values[:, range(BUDGET), 1 - order]
        bad[0] *= worse(subjects[0], slowdown)
        previous = None
        for look in looks:
            now = compare_sides(_side(subjects, good[:, :look]), _side(subjects, bad[:, :look]), Criteria(), len(looks))
            if not stopping.open_benchmarks(now, previous):
                break
            previous = now
        verdicts.update({"change": int(bool(now.changes)), now.verdict.value: 1})
        pairs += look
    return *(verdicts[name] / trials for name in ("change", "fail", "pass")), pairs / trials


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("baseline")
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, means, trials = np.random.default_rng(arguments.seed), real_means(arguments.baseline), arguments.trials

    print(f"Two runs: {METRICS} metrics, {PROCESSES} processes a side, {SPREAD:.0%} between them, {trials} trials")
    print(f"{'noise':28} {'any change':>10} {'pass':>7} {'10% found':>10} {'7% rule alarms':>15}")
    for name, noise in NOISES.items():
        alarms, passed, found, rival = stored(rng, means, noise, trials)
        print(f"{name:28} {alarms:10.1%} {passed:7.1%} {found:10.1%} {rival:15.1%}", flush=True)

    print(f"\nInterleaved: 3 metrics, at most {BUDGET} pairs, {trials} trials")
    print(f"{'noise':28} {'slowdown':>8} {'any change':>10} {'fail':>7} {'pass':>7} {'mean pairs':>10}")
    noises = {
        "1%": lambda rng, shape: rng.normal(size=shape) / 5,
        "5%": NOISES["Gaussian"],
        "5%, and a drift of 50%": lambda rng, shape: rng.normal(size=shape) + np.linspace(0, 8, shape[1]),
    }
    for name, noise in noises.items():
        for slowdown in (1.0, SLOWDOWN):
            changed, failed, passed, pairs = sequential(rng, means, noise, slowdown, trials)
            print(
                f"{name:28} {slowdown - 1:8.0%} {changed:10.1%} {failed:7.1%} {passed:7.1%} {pairs:10.1f}", flush=True
            )


if __name__ == "__main__":
    main()
