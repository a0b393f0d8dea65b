"""Which back end serves a `Where`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from benchhound.backends import local
from benchhound.backends.backend import Backend
from benchhound.backends.ssh import Ssh
from benchhound.store.where import Where


def backend(where: Where, say: Callable[[str], None], wanted: Sequence[str] = ()) -> Backend:
    """Not yet entered. `say` tells the user of a long wait. `wanted` are the nodes that a resumed run needs again."""
    return Ssh(where) if where.hosts else local.Local(where)


def names(where: Where) -> list[str]:
    """The nodes as far as they are known without contacting anything."""
    return [host.name for host in where.hosts] or [local.node_name()]
