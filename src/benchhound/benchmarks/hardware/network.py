from __future__ import annotations

import time

from benchhound import Context, Metric, Param, Unsupported, benchmark
from benchhound.benchmarks.loads.collectives import Collective
from benchhound.node.ranks import leader
from benchhound.node.ranks.world import World

_CALLS = (3, 20)  # the fewest and the most that are timed


@benchmark(
    "network",
    params=[
        Param("size", None, "Bytes in each rank's buffer (256 MiB; CPU: 4 MiB).", int, minimum=1 << 16),
        Param("time", 1.0, "Seconds for each collective, if three calls take no longer.", minimum=0),
    ],
    metrics=[Metric("allreduce_busbw", "GB/s", "higher"), Metric("alltoall_bw", "GB/s", "higher")],
    needs=["torch"],
    scope="all_devices",
    timeout=120,
    verified="Every rank compares every element with a whole-number answer worked out on the host.",
)
def network(ctx: Context, size: int | None, time: float) -> None:
    """All-reduce and all-to-all between nodes: the trial by which `check` finds a bad node or link."""
    leader.run(ctx, None, _measure, size=size or (256 << 20 if ctx.group[0].is_gpu else 4 << 20), seconds=time)


def _measure(ctx: Context, world: World, size: int, seconds: float) -> None:
    if world.size == 1:
        raise Unsupported("One rank has no other to exchange data with.")
    team = ctx.job.case.team
    nodes = team.size if team and team.size > 1 else world.size
    # All-reduce is what training does. All-to-all uses every link in the group, where a ring uses a few.
    for name, metric in ("allreduce", "allreduce_busbw"), ("alltoall", "alltoall_bw"):
        ctx.phase(f"running {name}")
        collective = Collective(name, world, ctx.device, "float32", size, in_place=False)
        sent = collective.rounded(size)
        call = collective.prepare(sent)
        call()
        wrong = collective.wrong_values()
        ctx.verify(not wrong, f"{wrong:,} values are wrong after {name} of {sent:,} bytes.")
        world.barrier()
        taken: list[float] = []
        started, elapsed = time.monotonic(), 0.0
        while len(taken) < _CALLS[0] or (len(taken) < _CALLS[1] and elapsed < seconds):
            slowest, elapsed = world.largest([*ctx.device.time(call), time.monotonic() - started])
            taken.append(slowest)
        # Only what leaves the node counts, so that groups of different sizes can be compared.
        share = collective.bus_share if name == "allreduce" else (nodes - 1) / nodes
        ctx.report(metric, samples=[share * sent / each / 1e9 for each in taken])
        del collective, call  # before the next one takes its buffers
