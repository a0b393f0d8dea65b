"""ByteDance's three jobs, from "Understanding Stragglers in Large Model Training Using What-if Analysis"."""

import json
from collections import defaultdict
from itertools import groupby

import numpy as np
import pytest
import simulated_runs
import yaml
from support.cli import shared_data

from benchhound.jobs.watch import judging


def channel(operation, replica, stage, replicas, stages):
    """Empty for what involves no other worker."""

    def worker(stage):
        return stage * replicas + replica

    if operation.endswith(("send", "recv")):
        onward = 1 if operation.startswith("forward") else -1
        sender = stage if operation.endswith("send") else stage - onward
        return f"{operation[-4:]} {worker(sender)}>{worker(sender + onward)}"
    return {
        "params-all-gather": f"allgather data/{stage}/{replicas}",
        "grads-reduce-scatter": f"reduce_scatter data/{stage}/{replicas}",
        "embedding-grads-all-reduce": f"allreduce embedding/{replica}/2",
        "optimizer-clip-main-grad": f"allreduce 0/0/{replicas * stages}",
    }.get(operation, "")


def as_watched(name, folder):
    import pyarrow.parquet

    meta = yaml.safe_load(shared_data(f"jobs/stragglers/meta-{name}.yaml").read_text())
    replicas, stages, workers = meta["dp_size"], meta["pp_size"], defaultdict(lambda: defaultdict(list))
    for row in pyarrow.parquet.read_table(shared_data(f"jobs/stragglers/trace-{name}.parquet")).to_pylist():
        workers[row["dp_rank"], row["stage"]][row["step"]].append((row["start_ts"], row["optype"], row["duration"]))
    for (replica, stage), steps in workers.items():
        traces, waits = [], []
        for number, rows in sorted(steps.items()):
            events, moments, now = [], [], 0
            # End to end, as for the published figure: the gaps between operations hold waits that were not recorded.
            for _, group in groupby(sorted(rows), lambda row: row[0]):
                together, first = list(group), len(events)
                since, now = now, now + max(length for _, _, length in together)
                if calls := [
                    call for _, kind, _ in together if (call := channel(kind, replica, stage, replicas, stages))
                ]:
                    events += calls + [f"wait {first + at}" for at in range(len(calls))]
                    moments += [since] * (2 * len(calls) + 1) + [now] * (2 * len(calls) - 1)
            traces.append((number, events, [*moments, now]))
            waits.append(np.diff(moments)[::2].sum())
        columns = {"seconds": [moments[-1] for _, _, moments in traces], "wait": waits}
        rank = stage * replicas + replica
        simulated_runs.write_rank(folder, rank, len(workers), f"worker{rank}", sorted(steps), columns, traces, gpu=0)
    return judging.stored(folder)


@pytest.mark.parametrize(
    ("name", "blamed", "warned"), [("AR", [0], None), ("SE", [], "uneven_work"), ("ST", [], "uneven_stages")]
)
def test_the_replay_gives_the_published_slowdown_and_blames_only_the_slow_worker(name, blamed, warned, tmp_path):
    published = json.loads(shared_data(f"jobs/stragglers/result-{name}.json").read_text())["blocking_slowdown"]
    watched = as_watched(name, tmp_path)
    assert watched.speed.slowdown == pytest.approx(published, rel=0.05)
    assert [rank for each in watched.findings for rank in each.found.ranks] == blamed
    assert watched.findings[0].cause == warned or watched.findings[0].cost == pytest.approx(1 - 1 / published, abs=0.03)
