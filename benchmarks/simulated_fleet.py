"""A seeded fleet round the real means of a SuperBench baseline file, with planted faults."""

import itertools
import json
import re
from dataclasses import dataclass

import numpy as np

from benchhound.store.table import Column, Table

PER_GPU = ("gemm-flops", "mem-bw", "kernel-launch", "pytorch-computation-communication-overlap")
FAULTS = ("gpu", "pcie", "collective", "missing", "nan")
# Each gives factors round 1 from a generator, a shape and each metric's spread.
NOISES = {
    "t3": lambda rng, shape, spread: np.exp(spread * rng.standard_t(3, shape)),
    "t5": lambda rng, shape, spread: np.exp(spread * rng.standard_t(5, shape)),
    "t4-added": lambda rng, shape, spread: np.maximum(1 + spread * rng.standard_t(4, shape), 0.05),
    "spikes": lambda rng, shape, spread: np.exp(
        spread * rng.normal(size=shape) * np.where(rng.random(shape) < 0.02, 4, 1)
    ),
    "normal": lambda rng, shape, spread: np.exp(spread * rng.normal(size=shape)),
}


@dataclass
class Fleet:
    keys: list
    values: np.ndarray
    planted: dict  # row to a fault, or to "faster"
    absent: dict  # row to the key it lacks

    def rows(self):
        for row, values in enumerate(self.values):
            metrics = dict(zip(self.keys, values.tolist(), strict=True))
            metrics.pop(self.absent.get(row), None)
            yield f"node{row:05}", metrics

    def table(self):
        return Table.of(self.rows())

    def write(self, path):
        with path.open("w") as file:
            file.writelines(json.dumps({**metrics, "node": node}) + "\n" for node, metrics in self.rows())


def widen(means, metrics):
    """Eight ranks of each per-GPU metric, then annotated copies, which no fault touches, up to that many."""
    ranked = {}
    for key, mean in means.items():
        ranked |= {f"{key}:{rank}": mean for rank in range(8)} if key.startswith(PER_GPU) else {key: mean}
    copies = (
        (key.replace("/", f":copy{copy}/", 1), mean) for copy in itertools.count(1) for key, mean in ranked.items()
    )
    return dict(itertools.islice(itertools.chain(ranked.items(), copies), max(metrics, len(ranked))))


def simulate(means, nodes, seed, noise="t3", metrics=1500, bad=0.05, shared=0.0):
    """`shared` is the share of the noise's variance that all of a benchmark's metrics on a device have in common."""
    rng = np.random.default_rng(seed)
    means = widen(means, metrics)
    keys, columns = list(means), [Column.of(key) for key in means]

    def matching(pattern):
        return np.array([bool(re.search(pattern, key)) for key in keys])

    fixed = matching("return_code|_bs$")
    sign = np.where(matching("_time|_lat_"), -1, 1) * ~fixed
    spreads = {name: rng.uniform(0.005, 0.08) for name in dict.fromkeys(column.name for column in columns)}
    spread = np.array([spreads[column.name] for column in columns])
    own = NOISES[noise](rng, (nodes, len(keys)), spread * (1 - shared) ** 0.5)
    units = np.unique([f"{column.benchmark} {column.rank}" for column in columns], return_inverse=True)[1]
    common = NOISES[noise](rng, (nodes, units.max() + 1), 0.04)[:, units] ** (sign * spread / 0.04 * shared**0.5)
    values = np.array(list(means.values()), float) * np.where(fixed, 1, own * common)

    order = rng.permutation(nodes).tolist()
    planted = dict(zip(order[: round(bad * nodes)], itertools.cycle(FAULTS)))
    planted |= dict.fromkeys(order[len(planted) :][: nodes // 100], "faster")
    absent = {}
    for row, fault in planted.items():
        gpu, anywhere = rng.integers(8), rng.choice(np.flatnonzero(~fixed))
        if fault == "missing":
            absent[row] = keys[anywhere]
        elif fault == "nan":
            values[row, anywhere] = np.nan
        else:
            pattern, factor = {
                "gpu": (f"^gemm-flops/.*:{gpu}$", 0.9),
                "pcie": (f"^mem-bw/(h2d|d2h)_bw:{gpu}$", 0.5),
                "collective": (r"^nccl-bw/allreduce_\d{7,}_", 0.8),  # messages of 1 MiB and more
                "faster": ("", 1.25),
            }[fault]
            values[row] *= factor ** (sign * matching(pattern))
    return Fleet(keys, values, planted, absent)
