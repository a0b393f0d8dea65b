"""`results-summary.jsonl`: one flat object a node, keyed `<benchmark>[/<run>]/<metric>[:<rank>]`."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from benchhound.record import Outcome, Record, to_json

RETURN_CODES = {Outcome.OK: 0, Outcome.WRONG_ANSWER: 3, Outcome.UNSUPPORTED: 34, Outcome.TIMED_OUT: 124}
RUNTIME_FAILURE = 4


def render(records: Iterable[Record]) -> str:
    return "".join(to_json({**row, "node": node}) + "\n" for node, row in rows(records).items())


def rows(records: Iterable[Record]) -> dict[str, dict[str, float | str]]:
    found: dict[str, dict[str, float | str]] = defaultdict(dict)
    for key, record, metric in cells(records):
        row = found[record.node]
        code = RETURN_CODES.get(record.outcome, RUNTIME_FAILURE)
        row[key] = record.metrics[metric].value if metric else row.get(key) or code
    return found


def cells(records: Iterable[Record]) -> Iterator[tuple[str, Record, str]]:
    """Each key with its record and metric. The metric is "" for a return code, which all repeats share."""
    for (_, name), own in named(records).items():
        ranked = len({(record.device.id, record.rank) for record in own}) > 1
        repeated = any(record.repeat for record in own)
        # The rank is the device's own number, so one failed GPU never relabels the others.
        ranks = [f":{each.device.index if each.rank is None else each.rank}" if ranked else "" for each in own]
        for record, rank in zip(own, ranks, strict=True):
            run = f"/{record.repeat}" if repeated else ""
            yield from ((f"{name}{run}/{metric}{rank}", record, metric) for metric in record.metrics)
        yield from ((f"{name}/return_code{rank}", record, "") for record, rank in zip(own, ranks, strict=True))


def named(records: Iterable[Record]) -> dict[tuple[str, str], list[Record]]:
    """By node and by the benchmark's name in keys, which is annotated wherever two results would share a key."""
    records = list(records)
    on_gpus = {(record.node, record.benchmark) for record in records if record.device.is_gpu}
    kinds: dict[tuple[str, bool], list[Record]] = defaultdict(list)
    for record in records:
        beside_gpus = not record.device.is_gpu and (record.node, record.benchmark) in on_gpus
        kinds[record.label or record.benchmark, beside_gpus].append(record)
    found: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for (benchmark, beside_gpus), own in kinds.items():
        settings = [{**record.params, "version": record.version} for record in own]
        keys = sorted({key for each in settings for key in each})
        varied = [key for key in keys if len({repr(each.get(key)) for each in settings}) > 1]
        taken: Counter[tuple[object, ...]] = Counter()
        in_rounds = any(record.team and record.team.round for record in own)
        for record, each in zip(own, settings, strict=True):
            words = ["cpu"] * beside_gpus + [f"{key}={_word(each.get(key))}" for key in varied]
            words += [f"round={record.team.round}"] if record.team and in_rounds else []
            place = (record.node, ",".join(words), record.device.id, record.rank, record.repeat)
            taken[place] += 1
            words += [f"again={taken[place] - 1}"] * (taken[place] > 1)
            found[record.node, f"{benchmark}:{','.join(words)}" if words else benchmark].append(record)
    return found


def _word(value: object) -> str:
    """Without the slash and the colon, which divide a key."""
    return re.sub(r"[^\w.+-]", "_", "+".join(map(str, value)) if isinstance(value, list | tuple) else str(value))
