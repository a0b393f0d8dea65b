from __future__ import annotations

import re
from typing import Any

from benchhound import Context, Metric, Param, Unsupported, benchmark
from benchhound.benchmarks.shared_params import BIN_DIR
from benchhound.benchmarks.tools import runner
from benchhound.benchmarks.tools.reading import Reading, Unreadable, number, whole_lines

GPCNET = runner.Tool(
    "Build github.com/netbench/GPCNET with your MPI and give -p bin_dir= its folder.", r"Tests (v\d\S*)"
)
# Each program's rows, and their metrics.
_ROWS = {
    "network_test": {
        "RR Two-sided Lat": "rr_two-sided_lat",
        "RR Get Lat": "rr_get_lat",
        "RR Two-sided BW": "rr_two-sided_bw",
        "RR Put BW": "rr_put_bw",
        "RR Two-sided BW+Sync": "rr_two-sided+sync_bw",
        "Nat Two-sided BW": "nat_two-sided_bw",
        "Multiple Allreduce": "multiple_allreduce_time",
        "Multiple Alltoall": "multiple_alltoall_bw",
    },
    "network_load_test": {
        "RR Two-sided Lat": "rr_two-sided_lat_x",
        "RR Two-sided BW+Sync": "rr_two-sided+sync_bw_x",
        "Multiple Allreduce": "multiple_allreduce_x",
    },
}
_PARAMS = [
    Param("hosts", [], "The nodes on which mpirun starts it. Each needs the program at the same path."),
    Param("proc_num", 1, "Ranks on each node.", minimum=1),
    BIN_DIR,
]
_VERIFIED = "It must have run on all the nodes named, and every row must have a value. Too few nodes never pass."


@benchmark(
    "gpcnet-network-test",
    params=_PARAMS,
    metrics=[
        Metric("<pattern>_lat_<avg|99%>", "µs", "lower"),
        Metric("multiple_allreduce_time_<avg|99%>", "µs", "lower"),
        Metric("<pattern>_bw_<avg|99%>", "MiB/s/rank", "higher"),
    ],
    scope="node",
    timeout=1800,
    check=lambda given: _check_hosts(given["hosts"], least=2),
    verified=_VERIFIED,
)
def network_test(ctx: Context, **given: Any) -> None:
    """MPI latency and bandwidth between two or more nodes, by GPCNet."""
    _measure(ctx, "network_test", **given)


@benchmark(
    "gpcnet-network-load-test",
    params=_PARAMS,
    metrics=[Metric("<pattern>_x_<avg|99%>", "x", "lower")],
    scope="node",
    timeout=3600,
    check=lambda given: _check_hosts(given["hosts"], least=10),
    verified=_VERIFIED,
)
def network_load_test(ctx: Context, **given: Any) -> None:
    """How much congestion slows MPI traffic between ten or more nodes, by GPCNet."""
    _measure(ctx, "network_load_test", **given)


def argv(mpirun: str, hosts: list[str], ranks: int) -> list[str]:
    """What goes before the program, which takes no arguments. Open MPI and MPICH both read it."""
    return [mpirun, "-np", str(len(hosts) * ranks), "-host", ",".join(f"{host}:{ranks}" for host in hosts)]


def parse(text: str, program: str, nodes: int) -> Reading:
    if refusal := re.search(r"must be run on at least (\d+) nodes", text):
        return Reading(failure=Unsupported(f"{program} needs {refusal[1]} different nodes, and MPI gave it fewer."))
    ran_on = re.search(r"Test with \d+ MPI ranks \((\d+) nodes\)", text)
    if not ran_on or ran_on[1] != str(nodes):
        raise Unreadable(f"it does not say that it ran on the {nodes} nodes named")
    rows = _ROWS[program]
    reading = Reading({f"{metric}_{figure}": None for metric in rows.values() for figure in ("avg", "99%")})
    # The load test's earlier tables have rows of the same names.
    results = text.partition("Key Results")[2] if program == "network_load_test" else text
    names: list[str] = []
    for line in whole_lines(results):
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if "Avg" in cells:
            names = cells
        elif names and len(cells) == len(names) and (metric := rows.get(cells[0].partition(" (")[0])):
            row = dict(zip(names, cells))
            for figure in ("Avg", "99%"):
                reading.metrics[f"{metric}_{figure.lower()}"] = number(row.get(figure, "").removesuffix("X"))
    return reading


def _check_hosts(hosts: list[str], least: int) -> None:
    if len(set(hosts)) < least:
        raise ValueError(f"it needs {least} nodes or more, and -p hosts= names {len(set(hosts))}.")
    if odd := [host for host in hosts if not re.fullmatch(r"\w[\w.-]*", host, re.A)]:
        raise ValueError(f"hosts takes host names, not '{odd[0]}'.")


def _measure(ctx: Context, name: str, hosts: list[str], proc_num: int, bin_dir: str | None) -> None:
    program = runner.Program(ctx, GPCNET, name, bin_dir)
    hosts = list(dict.fromkeys(hosts))
    launcher = argv(runner.mpirun(), hosts, proc_num)
    program.run([], lambda text: parse(text, name, len(hosts)), launcher=launcher, env=runner.MPI_AS_ROOT)
