"""The standard streams, and the one way `--json` is printed."""

from __future__ import annotations

import errno
import io
import json
import sys
from typing import Any

from benchhound.record import SCHEMA

INTERRUPTED = 130  # the exit status after Ctrl-C


def print_json(fields: dict[str, Any]) -> None:
    print(json.dumps({"schema": SCHEMA, **fields}, indent=2, allow_nan=False))


class _Unheard(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            return len(data)


def outlive_readers() -> None:
    """A reader that leaves, as `| head` does, must neither stop a run nor change its exit status."""
    for name, fd in (("stdout", 1), ("stderr", 2)):
        stream = getattr(sys, name)
        if stream is not None and stream is getattr(sys, f"__{name}__"):
            raw = io.BufferedWriter(_Unheard(fd, "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(raw, stream.encoding, "backslashreplace", line_buffering=True))
