"""Variables whose names mark them as secret reach the nodes, and stay out of the run directory."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import replace

from benchhound.errors import InputError
from benchhound.record import Plan

HIDDEN = "<not stored>"
# PGPASSWORD is one. TOKENIZERS_PARALLELISM and NCCL_IB_PKEY are not.
_SECRET = re.compile(r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(^|_|API)KEY)(_|$)|_PASS$", re.I)


def is_secret(name: str) -> bool:
    return bool(_SECRET.search(name))


def hidden(plan: Plan) -> Plan:
    return _with_variables(plan, lambda name, value: HIDDEN if is_secret(name) else value)


def restored(plan: Plan) -> Plan:
    """From this process's environment."""

    def value_of(name: str, value: str) -> str:
        if value == HIDDEN and name not in os.environ:
            raise InputError(f"The run sets {name}, whose value is not stored. Export it, then resume.")
        return os.environ[name] if value == HIDDEN else value

    return _with_variables(plan, value_of)


def _with_variables(plan: Plan, value_of: Callable[[str, str], str]) -> Plan:
    def changed(env: dict[str, str]) -> dict[str, str]:
        return {name: value_of(name, value) for name, value in env.items()}

    workloads = [
        replace(
            each,
            launch=replace(each.launch, env=changed(each.launch.env)),
            mode=each.mode and replace(each.mode, env=changed(each.mode.env)),
        )
        for each in plan.workloads
    ]
    return replace(plan, workloads=workloads)
