from __future__ import annotations

import os
import re
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Callable

from benchhound import Context, Metric, Param, Unsupported, benchmark
from benchhound.benchmarks.shared_params import BIN_DIR
from benchhound.benchmarks.tools import runner
from benchhound.benchmarks.tools.reading import Reading, Unreadable, is_count, number, whole_lines
from benchhound.node import host

PERFTEST = runner.Tool(
    "Install the package perftest (apt install perftest, dnf install perftest).", r"Version: (\S+)", "--version"
)
ADAPTERS = Path("/sys/class/infiniband")

# To GB/s or microseconds. What older versions call MB is MiB.
_UNITS = {"Gb/sec": 1 / 8, "MiB/sec": 2**20 / 1e9, "MB/sec": 2**20 / 1e9, "usec": 1}
_COLUMN = re.compile(r"#\w+|[^\s#][^\[\]]*\[[^\]]*\]")
_VERIFIED = "Both ends must exit cleanly and every size must have a value. perftest does not check the data."


@dataclass(frozen=True)
class End:
    adapter: str
    options: Sequence[str] = ()


@benchmark(
    "ib-loopback",
    params=[
        Param("ib_index", [], "Adapters by position (all whose port is active).", int, minimum=0),
        Param("commands", ["write"], "RDMA operations.", choices=["write", "read", "send"]),
        Param("msg_size", 0, "Bytes in a message; 0 is every size from 2 B to 8 MiB.", minimum=0),
        Param("iters", 20000, "Messages of each size.", minimum=5),
        Param("gid_index", 0, "The GID to use.", minimum=0),
        BIN_DIR,
    ],
    metrics=[Metric("ib_<command>_bw_<bytes>:<ib_index>", "GB/s", "higher")],
    scope="node",
    timeout=1800,
    verified=_VERIFIED,
)
def ib_loopback(
    ctx: Context,
    ib_index: list[int],
    commands: list[str],
    msg_size: int,
    iters: int,
    gid_index: int,
    bin_dir: str | None,
) -> None:
    """RDMA bandwidth of each InfiniBand adapter to itself, by perftest."""
    programs = [runner.Program(ctx, PERFTEST, f"ib_{command}_bw", bin_dir) for command in commands]
    known = adapters()
    if beyond := [index for index in ib_index if index >= len(known)]:
        raise Unsupported(f"ib_index={beyond[0]}: counting from 0, the adapters here are {', '.join(known)}.")
    chosen = ib_index or [known.index(name) for name in _active(ctx, known)]
    ctx.note(adapters={index: known[index] for index in chosen})

    def measure(job: tuple[int, runner.Program]) -> None:
        index, program = job
        end = End(known[index], ["-x", str(gid_index)])
        _exchange(ctx, program, end, end, msg_size, iters, lambda size: f"{program.name}_{size}:{index}")

    runner.for_each(product(chosen, programs), measure)


@benchmark(
    "ib-traffic",
    params=[
        Param("ib_dev", [], "Adapters by name (all whose port is active)."),
        Param(
            "command",
            ["ib_write_bw"],
            "perftest's programs.",
            choices=[f"ib_{verb}_{kind}" for kind in ("bw", "lat") for verb in ("write", "read", "send")],
        ),
        Param("msg_size", [8388608], "Bytes in a message; 0 is every size.", minimum=0),
        Param(
            "direction",
            ["cpu-to-cpu"],
            "Whose memory the client and the server use.",
            choices=["cpu-to-cpu", "gpu-to-gpu", "gpu-to-cpu", "cpu-to-gpu"],
        ),
        Param("gpu_dev", [], "For GPU memory: the GPU beside each of `ib_dev`.", int, minimum=0),
        Param("iters", 5000, "Messages of each size.", minimum=5),
        Param("bidirectional", False, "Measure bandwidth in both directions at once."),
        BIN_DIR,
    ],
    metrics=[
        Metric("ib_<verb>_bw_<bytes>_<direction>_<round>_<pair>:<server>_<client>:0", "GB/s", "higher"),
        Metric("ib_<verb>_lat_<bytes>_<direction>_<round>_<pair>:<server>_<client>:0", "µs", "lower"),
    ],
    scope="node",
    timeout=3600,
    verified=_VERIFIED,
)
def ib_traffic(
    ctx: Context,
    ib_dev: list[str],
    command: list[str],
    msg_size: list[int],
    direction: list[str],
    gpu_dev: list[int],
    iters: int,
    bidirectional: bool,
    bin_dir: str | None,
) -> None:
    """RDMA bandwidth or latency between each two of this node's adapters, by perftest."""
    programs = [runner.Program(ctx, PERFTEST, name, bin_dir) for name in command]
    known = adapters()
    if unknown := [name for name in ib_dev if name not in [path.name for path in ADAPTERS.iterdir()]]:
        raise Unsupported(f"ib_dev={unknown[0]}: the adapters here are {', '.join(known)}.")
    chosen = list(dict.fromkeys(ib_dev)) or _active(ctx, known)
    if len(chosen) < 2:
        raise Unsupported(f"Traffic needs two adapters, and there is only {chosen[0]}. ib-loopback tests one.")
    if any("gpu" in each for each in direction) and len(gpu_dev) != len(chosen):
        raise Unsupported(f"GPU memory needs -p gpu_dev= with one GPU for each of {', '.join(chosen)}.")
    use_gpu = "--use_rocm" if Path("/dev/kfd").exists() else "--use_cuda"

    def measure(job: tuple[runner.Program, int, str, tuple[int, int, int, int]]) -> None:
        program, size, way, (round_, pair, first, second) = job
        both_ways = ["-b"] if bidirectional and program.name.endswith("_bw") else []
        server, client = (
            End(chosen[index], [*both_ways, *([f"{use_gpu}={gpu_dev[index]}"] if memory == "gpu" else [])])
            for index, memory in ((first, way[-3:]), (second, way[:3]))
        )
        suffix = f"{way}_{round_}_{pair}:{server.adapter}_{client.adapter}:0"
        _exchange(ctx, program, server, client, size, iters, lambda size: f"{program.name}_{size}_{suffix}")

    runner.for_each(product(programs, msg_size, direction, pairs(len(chosen))), measure)


def argv(end: End, size: int, iters: int, port: int) -> list[str]:
    """The server's. The client's has the server's address after it."""
    sizes = ["-s", str(size)] if size else ["-a"]
    return [*sizes, "-F", "-n", str(iters), "-d", end.adapter, "-p", str(port), "--report_gbits", *end.options]


def parse(text: str, size: int, metric: Callable[[int], str]) -> Reading:
    """The average bandwidth or latency of one size, or of all if that is 0."""
    reading = Reading(dict.fromkeys(map(metric, [size] if size else [2**power for power in range(1, 24)])))
    column, scale, width = 0, 0.0, 0
    for line in whole_lines(text):
        cells = line.split()
        if cells[:1] == ["#bytes"]:
            names = _COLUMN.findall(line)
            for place, name in enumerate(names):
                if (found := re.fullmatch(r"(?:BW average|t_avg)\[(.*)\]", name)) and found[1] in _UNITS:
                    column, scale, width = place, _UNITS[found[1]], len(names)
        elif column and len(cells) >= width and is_count(cells[0]) and metric(int(cells[0])) in reading.metrics:
            value = number(cells[column])
            reading.metrics[metric(int(cells[0]))] = value and value * scale
    if not column:
        raise Unreadable("it has no column of averages in a known unit")
    return reading


def pairs(count: int) -> list[tuple[int, int, int, int]]:
    """Round, place in the round, server and client: every two adapters once, by the circle method."""
    seats, schedule = list(range(count + count % 2)), []
    for round_ in range(len(seats) - 1):
        facing = [(seats[seat], seats[-1 - seat]) for seat in range(len(seats) // 2)]
        schedule += [(round_, place, *pair) for place, pair in enumerate(p for p in facing if count not in p)]
        seats.append(seats.pop(1))
    return schedule


def adapters() -> list[str]:
    """The InfiniBand adapters in natural order. Ethernet (RoCE) ones count only where there is no other."""
    found = sorted(ADAPTERS.glob("*"), key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(9), path.name))
    if not found:
        raise Unsupported(f"No InfiniBand adapter was found in {ADAPTERS}.")
    infiniband = [path for path in found if host.read(path / "ports/1/link_layer") == "InfiniBand"]
    return [path.name for path in infiniband or found]


def _active(ctx: Context, names: list[str]) -> list[str]:
    active = [name for name in names if "ACTIVE" in host.read(ADAPTERS / name / "ports/1/state")]
    ctx.note(inactive_adapters=[name for name in names if name not in active])
    if not active:
        raise Unsupported(f"No port of {', '.join(names)} is active.")
    return active


def _exchange(
    ctx: Context, program: runner.Program, server: End, client: End, size: int, iters: int, metric: Callable[[int], str]
) -> None:
    about = f"on {server.adapter}" if server == client else f"from {client.adapter} to {server.adapter}"
    ctx.phase(f"running {program.name} {about}")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    serving = program.start(argv(server, size, iters, port), preexec_fn=_beside(server))
    # The client does not retry, and a trial connection would use up the server's only one.
    while not _listening(port):
        if serving.poll() is not None:
            raise program.exited(runner.wait(serving), about)
        time.sleep(0.02)
    asked = runner.wait(program.start([*argv(client, size, iters, port), "127.0.0.1"], preexec_fn=_beside(client)))
    if asked.status:
        serving.kill()  # it may still be waiting for this client
    served = runner.wait(serving)
    program.report(asked, lambda text: parse(text, size, metric), about)
    if served.status:
        raise program.exited(served, f"{about} (the server)")


def _beside(end: End) -> Callable[[], None] | None:
    """From another NUMA node, the link between the sockets would be measured too."""
    near = runner.cores(ADAPTERS / end.adapter / "device/local_cpulist")
    return (lambda: os.sched_setaffinity(0, near)) if near else None


def _listening(port: int) -> bool:
    sockets = host.read("/proc/net/tcp") + "\n" + host.read("/proc/net/tcp6")
    return bool(re.search(rf":{port:04X} 0+:0000 0A ", sockets))
