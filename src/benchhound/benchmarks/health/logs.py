"""The errors that NVIDIA's driver and fabric manager have logged."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import Any

from benchhound.node.logs import xids

_READERS = (["dmesg"], ["journalctl", "--dmesg", "--quiet", "--no-pager"])  # the second serves the group adm
_SECONDS = 5
_TAIL_BYTES = 1 << 24


class Unreadable(Exception):
    pass


def kernel_log() -> str:
    """Since the machine was started, as far back as the kernel has kept it."""
    reasons = []
    for argv in _READERS:
        try:
            done = subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            reasons.append(f"{argv[0]}: {getattr(error, 'strerror', 'no answer')}")
            continue
        # journalctl succeeds with nothing to show for a user who may not see the kernel's messages.
        if done.returncode == 0 and (argv[0] == "dmesg" or "kernel:" in done.stdout):
            return done.stdout
        reasons.append(done.stderr.strip().partition("\n")[0] or f"{argv[0]} failed")
    raise Unreadable(reasons[0])


def tail(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            start = file.read(2)
            file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES) & ~1)
            encoding = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(start, "utf-8")
            return file.read(_TAIL_BYTES).decode(encoding, errors="replace")
    except OSError as error:
        raise Unreadable(f"{path}: {error.strerror}") from error


def driver_errors(log: str) -> list[dict[str, Any]]:
    """One entry for each kind, number and address, with a count and the latest text."""
    found = [(match["kind"].lower(), match["code"], match["bus"], match["text"]) for match in xids.XID.finditer(log)]
    numbered = {xids.address(bus) for kind, code, bus, _ in found if (kind, code) == ("xid", "79")}
    fallen = [match["bus"] for match in xids.FALLEN.finditer(log)]
    return _fold(
        found + [("xid", "79", bus, "fallen off the bus") for bus in fallen if xids.address(bus) not in numbered]
    )


def switch_errors(log: str) -> list[dict[str, Any]]:
    """Since the fabric manager last started: its log outlives a reboot."""
    latest = log.rpartition("Fabric Manager version")[2]
    return _fold([("sxid", match["code"], match["bus"], match["text"]) for match in xids.SWITCH.finditer(latest)])


def _fold(found: list[tuple[str, str, str, str]]) -> list[dict[str, Any]]:
    events: dict[tuple[str, int, str], dict[str, Any]] = {}
    for kind, code, bus, text in found:
        key = kind, int(code), xids.address(bus)
        event = events.setdefault(key, {**dict(zip(("kind", "code", "bus"), key)), "count": 0, "fatal": False})
        event.update(count=event["count"] + 1, text=text.strip()[:200])
        # One SXid takes several lines, and only some of them say how bad it is.
        event["fatal"] |= xids.is_fatal(text)
    return list(events.values())
