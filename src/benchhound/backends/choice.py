"""Which back end serves a `Where`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from benchhound.backends import local
from benchhound.backends.backend import Backend
from benchhound.backends.ssh import Ssh
from benchhound.store.where import Where


def backend(where: Where, say: Callable[[str], None], wanted: Sequence[str] = ()) -> Backend:
    """Not yet entered. `say` tells the user of a long wait. `wanted` are the nodes that a resumed run needs again."""
    if where.slurm:
        from benchhound.backends.slurm import Slurm

        return Slurm(where, say, wanted)
    if where.kubernetes:
        from benchhound.backends.kubernetes import Kubernetes

        return Kubernetes(where, say, wanted)
    return Ssh(where) if where.hosts else local.Local(where)


def names(where: Where) -> list[str]:
    """The nodes as far as they are known without contacting anything."""
    if where.slurm:
        count = where.slurm.nodes or 1
        return where.slurm.names or [
            f"(Slurm node {n + 1})" if count > 1 else "(each Slurm node)" for n in range(count)
        ]
    if where.kubernetes:
        return where.kubernetes.names or ["(each Kubernetes node)"]
    return [host.name for host in where.hosts] or [local.node_name()]
