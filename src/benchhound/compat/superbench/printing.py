"""A command's value, as `--query` and `--output` ask for it."""

from __future__ import annotations

import json
from typing import Any

import jmespath
import yaml

from benchhound.errors import InputError


def text(value: Any, form: str, query: str | None) -> str:
    try:
        value = value if query is None else jmespath.search(query, value)
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"--query {query}: {' '.join(str(error).split()).rstrip(' ^.')}.") from None
    if value is None or form == "none":
        return ""
    if form.startswith("json"):
        return json.dumps(value, indent=2, sort_keys=True) + "\n"
    if form.startswith("yaml"):
        return yaml.safe_dump(value)
    rows = [_cells(each) for each in (value if isinstance(value, list) else [value])]
    return _table(rows) if form == "table" else "".join("\t".join(row.values()) + "\n" for row in rows)


def _cells(item: Any) -> dict[str, str]:
    if isinstance(item, dict):
        return {key[:1].upper() + key[1:]: str(each) for key, each in item.items()}
    if isinstance(item, list):
        return {f"Column{number}": str(each) for number, each in enumerate(item, 1)}
    return {"Result": json.dumps(item) if isinstance(item, bool) else str(item)}


def _table(rows: list[dict[str, str]]) -> str:
    widths = {key: max(len(key) + 2, *(len(each.get(key, "")) for each in rows)) for row in rows for key in row}
    head = [{key: key for key in widths}, {key: "-" * width for key, width in widths.items()}] if widths else []
    lines = ("  ".join(row.get(key, "").ljust(width) for key, width in widths.items()) for row in head + rows)
    return "".join(line.rstrip() + "\n" for line in lines)
