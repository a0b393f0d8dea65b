"""Reads results into a table, from a run's records or from any `results-summary.jsonl`, and reads baselines."""

from __future__ import annotations

import codecs
import io
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import msgspec

from benchhound.errors import InputError
from benchhound.record import Record
from benchhound.store import files, summary
from benchhound.store.table import Column, Table

_FORM = 'Each line must be one JSON object with a "node", as in a results-summary.jsonl.'


def from_records(records: list[Record]) -> Table:
    meanings = {
        Column.of(key).name: (record.metrics[metric].unit, record.metrics[metric].better)
        for key, record, metric in summary.cells(records)
        if metric
    }
    return replace(Table.of(summary.rows(records).items()), meanings=meanings)


def read_summary(path: Path) -> Table:
    gaps: list[str] = []
    with open_text(path) as file:
        table = Table.of(_rows(path, file, gaps))
    if not table.nodes:
        raise InputError(f"{path} has no results. {_FORM}")
    return replace(table, gaps=gaps)


def read_baseline(path: Path) -> dict[str, float]:
    form = "A baseline is one JSON object from metric names to numbers, as `benchhound baseline` writes."
    with open_text(path) as file:
        try:
            entries = json.load(file)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON ({error}). {form}") from error
    if isinstance(entries, dict) and "schema" in entries:  # as `baseline --json` prints it
        entries = entries.get("baseline")
    if not isinstance(entries, dict) or not entries:
        raise InputError(f"{path} is not a baseline. {form}")
    baseline = {}
    for key, value in entries.items():
        try:
            baseline[key] = float(value)  # SuperBench writes very small numbers as strings
        except (TypeError, ValueError, OverflowError):
            baseline[key] = math.nan
        if not math.isfinite(baseline[key]):
            raise InputError(f"{path}: '{key}' is {str(value)[:40]}, not a finite number. {form}")
    return baseline


def baseline_text(baseline: dict[str, float]) -> str:
    return json.dumps(baseline, indent=2) + "\n"


def write_baseline(given: Path, baseline: dict[str, float], inputs: Iterable[Path | None]) -> Path:
    path = given / "baseline.json" if given.is_dir() or not (given.suffix or given.exists()) else given
    if path.resolve() in [each.resolve() for each in inputs if each] or (path.exists() and not path.is_file()):
        raise InputError(f"Will not write over {path}. Choose another -o.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write_atomically(path, baseline_text(baseline))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another -o.") from error
    return path


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """UTF-8 or UTF-16, with or without a byte-order mark. A pipe will do."""
    try:
        with path.open("rb") as raw:
            start = raw.peek(2)[:2]
            encoding = "utf-8-sig"
            if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                encoding = "utf-16"
            elif b"\0" in start:
                encoding = "utf-16-le" if start[0] else "utf-16-be"
            yield io.TextIOWrapper(raw, encoding, errors="backslashreplace")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _rows(path: Path, lines: Iterable[str], gaps: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    seen: dict[str, int] = {}
    broken = 0
    for number, line in enumerate(lines, 1):
        line = line.strip().lstrip("\ufeff")  # files joined with cat keep their marks
        if not line.strip("\x1a\0"):
            continue
        if broken:
            raise InputError(f"{path}:{broken} is not valid JSON. {_FORM}")
        try:
            row = _decode(line)
        except (ValueError, RecursionError):
            broken = number
            continue
        node = row.pop("node", None) if isinstance(row, dict) else None
        if not isinstance(node, str | int) or node == "":
            raise InputError(f"{path}:{number} names no node. {_FORM}")
        if (first := seen.setdefault(str(node), number)) != number:
            raise InputError(f"{path}: lines {first} and {number} are both for node '{node}'. Remove or rename one.")
        yield str(node), row
    if broken and not seen:
        raise InputError(f"{path}:{broken} is not valid JSON. {_FORM}")
    if broken:
        gaps.append(f"The last line of {path.name}, line {broken}, is cut off or damaged, so one node was not read.")


def _decode(line: str) -> Any:
    try:
        return msgspec.json.decode(line)
    except (msgspec.DecodeError, UnicodeError):
        return json.loads(line)  # slower, but takes NaN and Infinity, which SuperBench writes
