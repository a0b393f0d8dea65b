from __future__ import annotations

import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from benchhound import Context, Metric, Param, benchmark
from benchhound.node import host

_COUNTERS = ("link_downed", "link_error_recovery", "symbol_error", "port_rcv_errors")


@benchmark(
    "host-health",
    params=[
        Param("sysfs", "/sys", "Where the kernel's files are mounted."),
        Param("skip", None, "Checks to leave out.", many=True, choices=["infiniband", "host_ecc", "scratch"]),
    ],
    metrics=[Metric("scratch_free", "GB"), Metric("ib_ports")],
    scope="node",
    timeout=60,
    verified="Reads back a file that it wrote. Every reading is judged.",
)
def host_health(ctx: Context, sysfs: str, skip: list[str] | None) -> None:
    """InfiniBand ports and their counters, host memory errors, and scratch space."""
    root = Path(sysfs)
    if not root.is_dir():
        raise FileNotFoundError(f"{sysfs} is not a directory")
    ctx.phase("reading InfiniBand ports")
    ports = {
        f"{port.parents[1].name}:{port.name}": _port(port) for port in sorted(root.glob("class/infiniband/*/ports/*"))
    }
    controllers = sorted(root.glob("devices/system/edac/mc/mc[0-9]*"))
    memory = {each.name: {kind: _count(each / f"{kind}_count") for kind in ("ce", "ue")} for each in controllers}
    ctx.note(ports=ports, memory_errors=memory)
    ctx.report("ib_ports", len(ports))

    ctx.phase("writing to scratch space")
    ctx.report("scratch_free", shutil.disk_usage(tempfile.gettempdir()).free / 1e9)
    data = os.urandom(1 << 16)
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        ctx.verify(file.read() == data, "A file in the scratch directory changed between writing and reading.")


def _port(port: Path) -> dict[str, Any]:
    rate = re.match(r"\d+(\.\d+)?", host.read(port / "rate"))
    return {
        "model": host.read(port.parents[1] / "hca_type"),
        "link_layer": host.read(port / "link_layer"),
        # These read like "4: ACTIVE".
        **{name: host.read(port / name).rpartition(": ")[2] for name in ("state", "phys_state")},
        "rate": float(rate[0]) if rate else None,
        "counters": {name: count for name in _COUNTERS if (count := _count(port / "counters" / name)) is not None},
    }


def _count(path: Path) -> int | None:
    text = host.read(path)
    return int(text) if text.isdecimal() else None
