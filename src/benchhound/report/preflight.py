"""What each node lacks, said as soon as it has answered."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from benchhound.plan import hosts
from benchhound.record import Inventory, Problem


def lines(found: Mapping[str, Inventory | Problem]) -> list[str]:
    """Nodes that lack the same thing share a line."""
    lacking = defaultdict(list)
    for node, each in found.items():
        if isinstance(each, Problem):
            lacking[each.message].append(node)
            continue
        if each.gpu_problem:
            lacking[each.gpu_problem.message].append(node)
        if each.lacks:
            lacking[f"{each.system.get('interpreter', 'Its Python')} has no {', '.join(each.lacks)}."].append(node)
    return [f"{hosts.fold(nodes)}: {what}" for what, nodes in lacking.items()]
