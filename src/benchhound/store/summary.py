"""`results-summary.jsonl`: one flat object a node, keyed `<benchmark>[/<run>]/<metric>[:<rank>]`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from benchhound.record import Outcome, Record, to_json

_RETURN_CODES = {Outcome.OK: 0, Outcome.WRONG_ANSWER: 3, Outcome.UNSUPPORTED: 34, Outcome.TIMED_OUT: 124}
_RUNTIME_FAILURE = 4


def render(records: Iterable[Record]) -> str:
    nodes: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        nodes[record.node][record.benchmark].append(record)
    lines = []
    for node, benchmarks in nodes.items():
        row: dict[str, float | str] = {}
        for name, own in benchmarks.items():
            on_gpus = [record for record in own if record.device.is_gpu]
            on_cpu = [record for record in own if not record.device.is_gpu]
            row |= _columns(name, on_gpus) | _columns(f"{name}:cpu" if on_gpus else name, on_cpu)
        lines.append(to_json({**row, "node": node}) + "\n")
    return "".join(lines)


def _columns(name: str, records: list[Record]) -> dict[str, float | str]:
    ranked = len({record.device.id for record in records}) > 1
    repeated = any(record.repeat for record in records)
    columns: dict[str, float | str] = {}
    codes: dict[str, int] = {}
    for record in records:
        # The rank is the device's own number, so one failed GPU never relabels the others.
        rank = f":{record.device.index}" if ranked else ""
        run = f"/{record.repeat}" if repeated else ""
        key = f"{name}/return_code{rank}"
        codes[key] = codes.get(key) or _RETURN_CODES.get(record.outcome, _RUNTIME_FAILURE)
        columns |= {f"{name}{run}/{metric}{rank}": each.value for metric, each in record.metrics.items()}
    return {**columns, **codes}
