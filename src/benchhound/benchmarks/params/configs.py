"""The JSON that describes calls to `cublas-function` and `cudnn-function`."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any, Callable

Config = dict[str, Any]


def parse(text: str) -> list[Config]:
    """One JSON object, several in a row, or an array of them."""
    found: list[Any] = []
    rest = text.strip()
    while rest:
        try:
            value, end = json.JSONDecoder().raw_decode(rest)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"config_json_str is not JSON: {error}.") from error
        found += value if isinstance(value, list) else [value]
        rest = rest[end:].lstrip(", \t\r\n")
    if not found or not all(isinstance(each, dict) and isinstance(each.get("name"), str) for each in found):
        raise ValueError('config_json_str must hold JSON objects, each with a "name".')
    return found


def check_each(text: str | None, names: Collection[str], check: Callable[[Config], None]) -> None:
    for config in [] if text is None else parse(text):
        try:
            if config["name"] not in names:
                raise ValueError(f"the name is one of {', '.join(names)}")
            check(config)
        except (KeyError, ValueError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"in config_json_str's {json.dumps(config)}, {reason}.") from error


def whole_numbers(values: Any, minimum: int) -> bool:
    return isinstance(values, list) and all(type(each) is int and each >= minimum for each in values)
