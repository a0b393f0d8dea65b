"""What a launch mode puts around one process: its variables, and its prefix, which is shell text."""

from __future__ import annotations

import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from benchhound.record import Mode

_CODE = Path(__file__).parents[2]
_CALL_MAIN = """\
import importlib, sys
sys.path[:] = [sys.argv[1]] + [entry for entry in sys.path if entry]
importlib.import_module(sys.argv[2]).main(*sys.argv[3:])
"""


def python(module: str, *arguments: object, interpreter: str | None = None) -> list[str]:
    """The command that calls one of our modules' `main` in a new interpreter."""
    return [interpreter or sys.executable, "-c", _CALL_MAIN, str(_CODE), module, *map(str, arguments)]


def environment(mode: Mode, rank: int, processes: int) -> dict[str, str]:
    return {"PROC_RANK": str(rank), **{name: _filled(text, rank, processes) for name, text in mode.env.items()}}


def before(argv: Sequence[str], mode: Mode, rank: int, processes: int) -> list[str]:
    if not mode.prefix:
        return list(argv)
    return [shutil.which("bash") or "/bin/sh", "-c", f"{_filled(mode.prefix, rank, processes)} {shlex.join(argv)}"]


def _filled(text: str, rank: int, processes: int) -> str:
    return text.replace("{proc_rank}", str(rank)).replace("{proc_num}", str(processes))
