"""Reads a shell command's metrics from the last line it printed."""

from __future__ import annotations

import json
import math
import re
import statistics
from collections.abc import Iterator
from typing import Any

from benchhound.record import Measurement, Outcome, Problem

_NUMBER = re.compile(r"[-+]?((\d+(?:\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.I)


def read_metrics(line: str, seconds: float) -> tuple[dict[str, Measurement], Problem | None]:
    """The metrics, `wall_time` among them, and the problem if one of them is not finite."""
    metrics = {"wall_time": Measurement(seconds, "s", "lower")}
    problem = None
    for name, value in _entries(line):
        if isinstance(value, str):
            metrics[name] = Measurement(value)
            continue
        numbers = value if isinstance(value, list) else [value]
        bad = [number for number in numbers if not math.isfinite(number)]
        if bad:
            metrics[name] = Measurement(str(bad[0]))
            problem = problem or Problem(Outcome.WRONG_ANSWER, "not_finite", f"'{name}' is {bad[0]}.")
        elif isinstance(value, list):
            middle = statistics.median_low(numbers) / 2 + statistics.median_high(numbers) / 2  # cannot overflow
            metrics[name] = Measurement(middle, samples=numbers)
        else:
            metrics[name] = Measurement(value)
    return metrics, problem


def _entries(line: str) -> list[tuple[str, Any]]:
    if _NUMBER.fullmatch(line):
        return [("value", _number(line))]
    try:
        parsed = json.loads(line, parse_int=_number)
        return list(_flatten(parsed, "")) if isinstance(parsed, dict) else []
    except (ValueError, RecursionError):
        return []


def _number(text: str) -> float:
    # Whole numbers stay whole while every reader of JSON can hold them exactly.
    return int(text) if re.fullmatch(r"[-+]?\d{1,15}", text) else float(text)


def _flatten(entries: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in entries.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}/")
        elif type(value) in (int, float, str) or _is_samples(value):
            yield prefix + key, value
        else:
            yield prefix + key, json.dumps(value)  # true, null and the like are statuses


def _is_samples(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) in (int, float) for item in value)
