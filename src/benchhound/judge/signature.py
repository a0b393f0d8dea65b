"""What a run came to, in a form that is the same every time the same thing happens."""

from __future__ import annotations

import re
from collections.abc import Sequence

from benchhound.record import Outcome, Record

# Messages hold paths, addresses and times. The exception's type and the exit status do not.
_STABLE = re.compile(r"\b\w*(?:Error|Exception)\b|\bstatus \d+|\bSIG[A-Z]+")


def signature(records: Sequence[Record]) -> str | None:
    """None if the run says nothing about the commit."""
    if not records or any(record.outcome in (Outcome.UNSUPPORTED, Outcome.LOST) for record in records):
        return None
    return "; ".join(sorted({f"{record.benchmark}: {_ending(record)}" for record in records}))


def statuses(record: Record) -> dict[str, str]:
    return {name: each.value for name, each in sorted(record.metrics.items()) if isinstance(each.value, str)}


def _ending(record: Record) -> str:
    marks = dict.fromkeys(_STABLE.findall(record.message))
    return " ".join([record.outcome.value, *marks, *(f"{name}={value}" for name, value in statuses(record).items())])
