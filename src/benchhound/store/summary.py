"""`results-summary.jsonl`: one flat object a node, keyed `<benchmark>[/<run>]/<metric>[:<rank>]`."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from benchhound.record import Outcome, Record, to_json

_RETURN_CODES = {Outcome.OK: 0, Outcome.WRONG_ANSWER: 3, Outcome.UNSUPPORTED: 34, Outcome.TIMED_OUT: 124}
_RUNTIME_FAILURE = 4


def render(records: Iterable[Record]) -> str:
    return "".join(to_json({**row, "node": node}) + "\n" for node, row in rows(records).items())


def rows(records: Iterable[Record]) -> dict[str, dict[str, float | str]]:
    found: dict[str, dict[str, float | str]] = defaultdict(dict)
    for (node, name), own in named(records).items():
        found[node] |= _columns(name, own)
    return found


def named(records: Iterable[Record]) -> dict[tuple[str, str], list[Record]]:
    """By node and by the benchmark's name in keys, which is annotated wherever two results would share a key."""
    records = list(records)
    on_gpus = {(record.node, record.benchmark) for record in records if record.device.is_gpu}
    kinds: dict[tuple[str, bool], list[Record]] = defaultdict(list)
    for record in records:
        kinds[record.benchmark, not record.device.is_gpu and (record.node, record.benchmark) in on_gpus].append(record)
    found: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for (benchmark, beside_gpus), own in kinds.items():
        settings = [{**record.params, "version": record.version} for record in own]
        keys = sorted({key for each in settings for key in each})
        varied = [key for key in keys if len({repr(each.get(key)) for each in settings}) > 1]
        taken: Counter[tuple[str, str, str, int]] = Counter()
        for record, each in zip(own, settings, strict=True):
            words = ["cpu"] * beside_gpus + [f"{key}={_word(each.get(key))}" for key in varied]
            place = (record.node, ",".join(words), record.device.id, record.repeat)
            taken[place] += 1
            words += [f"again={taken[place] - 1}"] * (taken[place] > 1)
            found[record.node, f"{benchmark}:{','.join(words)}" if words else benchmark].append(record)
    return found


def _word(value: object) -> str:
    """Without the slash and the colon, which divide a key."""
    return re.sub(r"[^\w.+-]", "_", "+".join(map(str, value)) if isinstance(value, list | tuple) else str(value))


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
