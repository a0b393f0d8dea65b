"""`--drain` and `--cordon`: keep new work off the nodes that failed."""

from __future__ import annotations

from collections.abc import Callable

from benchhound.backends.backend import Backend
from benchhound.backends.clients import Refused
from benchhound.judge.verdict import NodeVerdict, RunVerdict, Verdict

_REASON_CHARACTERS = 200
_TOO_MANY_TO_BELIEVE = 3


def failed_nodes(backend: Backend, verdict: RunVerdict, say: Callable[[str], None]) -> None:
    failed = [node for node in verdict.nodes if node.verdict is Verdict.FAIL]
    measured = [node for node in verdict.nodes if node.verdict is not Verdict.INCONCLUSIVE]
    if len(failed) == len(measured) >= _TOO_MANY_TO_BELIEVE:
        # A slip in a command, or a broken package, must not close a cluster.
        failed = [node for node in failed if _blames_hardware(node)]
        if len(failed) < len(measured):
            say("No node passed, so the work itself is suspect. Nodes with no hardware fault stay in service.")
    for node in failed:
        try:
            say(backend.take_out(node.node, reason(node)))
        except Refused as error:
            say(f"{node.node} failed, and is STILL IN SERVICE: {error}.")


def reason(node: NodeVerdict) -> str:
    """Its most urgent finding, on one line."""
    first = node.findings[0]
    device = f" on {first.device.label}" if first.device and first.device.is_gpu else ""
    text = "".join(each if each.isprintable() else " " for each in f"{first.metric}{device}: {first.message}")
    return f"benchhound: {' '.join(text.split())}"[:_REASON_CHARACTERS]


def _blames_hardware(node: NodeVerdict) -> bool:
    return any(each.verdict is Verdict.FAIL and each.kind == "hardware" for each in node.findings)
