"""Run directories of `watch`, written as its probe would for made-up data-parallel jobs."""

import json

import numpy as np

from benchhound.jobs.watch.speed.steps import ROW
from benchhound.probe import layout

TRACED = 128  # steps


def write_rank(folder, rank, size, host, numbers, columns, traces, **status):
    """`traces` are (step, events, moments in seconds)."""
    stem = folder / layout.RANKS / f"{host}.{rank}"
    if not stem.parent.exists():
        stem.parent.mkdir(parents=True)
        (folder / "watch.json").write_text(json.dumps({"command": "simulated", "status": 0, "schema": 2}))
    rows = np.zeros(len(numbers), ROW)
    for name, values in ({"number": numbers} | dict.fromkeys(layout.READINGS, np.nan) | columns).items():
        rows[name] = values
    status = {"rank": rank, "size": size, "host": host, "pid": rank + 1, "steps_by": "optimizer", **status}
    lines = (
        f"{n}\t{json.dumps([';'.join(events), [round(1e6 * m) for m in moments]])}\n" for n, events, moments in traces
    )
    stem.with_name(stem.name + layout.STATUS).write_text(
        json.dumps({"steps": int(numbers[-1]), "ended": "exited", **status})
    )
    stem.with_name(stem.name + layout.STEPS).write_bytes(rows.tobytes())
    stem.with_name(stem.name + layout.TRACES).write_text("".join(lines))


def data_parallel(folder, compute, data=0.0, transfer=0.005, groups=1, gpu=None, cores="ff", **more):
    """`compute` is ranks by steps, eight ranks to a host. Each step is an all-reduce of all, or of each of some groups.

    Returns the mean step time. `more` are other columns of `probe/layout.py`.
    """
    (size, steps), data = compute.shape, np.broadcast_to(data, compute.shape)
    own, numbers, members = compute + data, np.arange(1, compute.shape[1] + 1), len(compute) // groups
    done = own.reshape(groups, members, steps).max(axis=1) + np.broadcast_to(transfer, (groups, steps))
    seconds = done.max(axis=0)
    for rank in range(size):
        group = rank // members
        events = [
            "data",
            f"allreduce {group + 1}/{group * members}/{members}",
            "wait 1",
            f"barrier 0/0/{size}",
            "wait 3",
        ]
        d, o, e = data[rank], own[rank], done[group]
        moments = np.array([0 * d, d, o, o, o, e, e, e, e, seconds, seconds]).T[-TRACED:].tolist()
        columns = {"seconds": seconds, "data": d, "wait": seconds - o, "cpu": o, "events": len(events)}
        columns |= {name: np.broadcast_to(values, compute.shape)[rank] for name, values in more.items()}
        traces = zip(numbers[-TRACED:], [events] * TRACED, moments, strict=False)
        write_rank(folder, rank, size, f"gpu{rank // 8}", numbers, columns, traces, gpu=gpu, cores=cores)
    return float(seconds.mean())
