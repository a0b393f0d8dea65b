"""A bisection's result for the terminal and as JSON."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rich.console import Console

from benchhound.judge.culprit import Bisection, Culprit, Side
from benchhound.report import as_json, words
from benchhound.report.console import STYLES, line, open_console


def show(result: Bisection, directory: Path) -> None:
    console = open_console()
    for culprit in result.culprits:
        if len(culprit.candidates) == 1:
            line(console, ("FOUND", STYLES["pass"]), f"  {culprit.after.id}")
            line(console, f"  {culprit.after.subject}\n  {culprit.after.author}, {culprit.after.time}")
        else:
            line(console, ("RANGE", STYLES["inconclusive"]), "  Untestable commits hide the culprit. It is one of:")
            for side in culprit.candidates:
                line(console, f"  {side.id[:10]}  {side.subject}")
        for name, before, after in culprit.changes:
            line(console, f"  {name}: {before} -> {after}")
        _show_sides(console, {"before": culprit.before, "after": culprit.after}, directory)
    if not result.culprits:
        line(console, (result.status.upper().replace("_", " "), STYLES["inconclusive"]), f"  {result.reason}")
        _show_sides(console, {"good": result.good, "bad": result.bad}, directory)
    line(console, f"\n{words.plural(result.builds, 'build')}, {words.plural(result.runs, 'run')}. Logs: {directory}")


def _show_sides(console: Console, sides: dict[str, Side], directory: Path) -> None:
    for name, side in sides.items():
        line(console, "\n", (name, "bold"), f"  {side.id[:10]}  {side.time}  {side.subject}")
        if side.problem and not side.records:
            line(console, f"  {side.problem}")
        for record in side.records:
            metrics = ", ".join(f"{key} {words.measurement(each)}" for key, each in record.metrics.items())
            line(
                console,
                f"  {record.benchmark} on {record.device.label}: {record.outcome.value}; {metrics}".rstrip("; "),
            )
            if record.software:
                line(console, "  " + ", ".join(f"{key} {value}" for key, value in record.software.items()))
            if record.message:
                line(console, f"  {record.message}\n  Log: {directory / record.log}")


def to_json(result: Bisection, directory: Path) -> dict[str, Any]:
    def side(each: Side) -> dict[str, Any]:
        return {**vars(each), "records": [as_json.record(record, directory) for record in each.records]}

    def culprit(each: Culprit) -> dict[str, Any]:
        return {
            "id": each.after.id if len(each.candidates) == 1 else None,
            "parent": each.before.id,
            "candidates": [candidate.id for candidate in each.candidates],
            "confidence": None,
            "changes": [{"metric": name, "before": old, "after": new} for name, old, new in each.changes],
            "before": side(each.before),
            "after": side(each.after),
        }

    return {
        "status": result.status,
        "reason": result.reason,
        "builds": result.builds,
        "runs": result.runs,
        "culprits": [culprit(each) for each in result.culprits],
        "good": side(result.good),
        "bad": side(result.bad),
        "run": str(directory),
    }
