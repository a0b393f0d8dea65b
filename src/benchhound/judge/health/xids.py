"""What each logged Xid and SXid means. The actions follow NVIDIA's catalogue; the severities are ours."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from benchhound.judge.health import bus
from benchhound.judge.health.node import FAIL, UNSURE, WARN, Node, found
from benchhound.judge.verdict import Finding

_LOGGED = "The entry stays in the log until a reboot or dmesg -C."
_RESET = f"Drain the node and reset the GPU (nvidia-smi -r). {_LOGGED}"
_SUPPORT = f"Drain the node, reset the GPU and contact the vendor. {_LOGGED}"
_WATCH = "Nothing is needed now. Watch for more."
_RESTART = "Restart the application that was running."
_DECODE = "Decode its subcode with NVIDIA's Xid catalogue, and reset the GPU if that says so."

_APPLICATION = {
    13: "engine exception",
    31: "page fault",
    32: "bad push buffer",
    43: "channel stopped",
    45: "clean-up after another error",
}
_HARDWARE = {
    48: (FAIL, "double-bit ECC error", _SUPPORT),
    54: (FAIL, "auxiliary power missing", "Check the GPU's power cables."),
    62: (FAIL, "microcontroller halted", _RESET),
    63: (WARN, "row remapped", _WATCH),
    64: (FAIL, "row remap failed", _SUPPORT),
    74: (FAIL, "NVLink error", _DECODE),
    79: (FAIL, "fallen off the bus", "Drain the node, reboot it and contact the vendor."),
    92: (WARN, "many single-bit ECC errors", _WATCH),
    94: (WARN, "contained memory error", _RESTART),
    95: (FAIL, "uncontained memory error", _RESET),
    109: (FAIL, "context switch timed out", _RESET),
    119: (FAIL, "GSP did not answer", _RESET),
    120: (FAIL, "GSP error", _RESET),
    136: (FAIL, "NVLink training failed", _RESET),
    140: (FAIL, "unrecovered ECC error", _SUPPORT),
    143: (FAIL, "GPU failed to start", _RESET),
    171: (FAIL, "uncorrectable DRAM error", _SUPPORT),
    172: (FAIL, "uncorrectable SRAM error", _SUPPORT),
}
_NVLINK_WITH_SEVERITY = range(144, 151)
_RECOVERY_ACTION = 154


def examine(node: Node) -> Iterator[Finding]:
    if reason := node.facts.get("kernel_log_unread"):
        message = f"The kernel log could not be read ({reason}), so Xid errors were not looked for."
        yield found(UNSURE, "kernel_log_closed", "xid", message)
    for event in node.facts.get("switch_errors", []) + node.facts.get("xids", []):
        if event["kind"] == "sxid":
            message = (
                f"{'Fatal' if event['fatal'] else 'Non-fatal'} SXid {event['code']} on the NVSwitch at {event['bus']}."
            )
            yield found(FAIL if event["fatal"] else WARN, "sxid", f"xid/s{event['code']}", message)
            continue
        card = next((card for card in node.cards if card.get("bus") == event["bus"]), {"bus": event["bus"]})
        if ("id" not in card or node.is_judged(card)) and (finding := _xid(event)):
            verdict = WARN if event["bus"] in bus.withheld(node) else finding.verdict
            yield replace(finding, verdict=verdict, device=node.device(card))


def _xid(event: dict[str, Any]) -> Finding | None:
    code, text = event["code"], event["text"]
    if code == _RECOVERY_ACTION:
        action = re.search(r"to 0x(\w+) \((.*?)\)", text)
        if action and action[1] == "0":  # back to none
            return None
        verdict, meaning, step = FAIL, action[2] if action else "recovery needed", f"Do what it names. {_LOGGED}"
    elif code in _NVLINK_WITH_SEVERITY:
        verdict, meaning, step = FAIL if event["fatal"] else WARN, "NVLink error", _DECODE
    else:
        verdict, meaning, step = _HARDWARE.get(code, (WARN, _APPLICATION.get(code, text[:80]), ""))
    times = "once" if event["count"] == 1 else f"{event['count']:,} times"
    message = f"The kernel logged Xid {code} ({meaning}) {times} for {event['bus']}."
    finding = found(verdict, "xid_application" if code in _APPLICATION else "xid", f"xid/{code}", message)
    return replace(finding, next_step=step or finding.next_step)
