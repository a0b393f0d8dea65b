"""The back end for this machine."""

from __future__ import annotations

import os
import socket
from collections.abc import Mapping
from pathlib import Path

from benchhound.backends import bundle
from benchhound.backends.connection import Connection

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")


def node_name() -> str:
    return socket.gethostname().partition(".")[0]


def connect(python: str, sources: Mapping[str, bytes]) -> Connection:
    env = dict(os.environ)
    # Cases run in their own directories, so relative entries are resolved once, here. An empty entry is
    # the slip in `PYTHONPATH=x:$PYTHONPATH`, and would let the working directory in.
    for name in filter(env.get, _SEARCH_PATHS):
        env[name] = os.pathsep.join(str(Path(entry).absolute()) for entry in env[name].split(os.pathsep) if entry)
    return Connection([python, "-c", bundle.bootstrap()], env, bundle.pack(sources))
