"""A fleet on one screen: the findings, what was assumed, and the verdict nearest the prompt."""

from __future__ import annotations

from collections import Counter, defaultdict
from itertools import groupby
from pathlib import Path

from rich.table import Table
from rich.text import Text

from benchhound.judge.diagnosis import Diagnosis, Summary
from benchhound.judge.fleet.wording import listed
from benchhound.judge.verdict import Finding, Verdict
from benchhound.report import words
from benchhound.report.console import STYLES, line, open_console

_TROUBLES_SHOWN = 8
_EXAMPLES = 3
_NAMES = 60


def show_diagnosis(found: Diagnosis, reports: list[Path]) -> None:
    """Nodes with the same trouble stand together, since they need the same next step."""
    console = open_console()
    troubles: dict[tuple[Verdict, str, str], list[tuple[str, Finding]]] = defaultdict(list)
    for node in found.nodes:
        for finding in node.findings:
            troubles[finding.verdict, finding.cause, finding.next_step].append((node.node, finding))
    urgency = [Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.PASS]
    ordered = sorted(troubles.items(), key=lambda item: (urgency.index(item[0][0]), -len(item[1])))
    for (verdict, cause, next_step), own in ordered[:_TROUBLES_SHOWN]:
        title = f"{cause.replace('_', ' ').capitalize()} on {words.plural(len({name for name, _ in own}), 'node')}"
        style = STYLES["fail" if verdict is Verdict.FAIL else "inconclusive"]
        line(
            console,
            (title, style),
            {Verdict.INCONCLUSIVE: " (not certain)", Verdict.PASS: " (warning)"}.get(verdict, ""),
        )
        shown = own if len(own) <= 2 * _EXAMPLES else own[:_EXAMPLES]
        for name, finding in shown:
            card = f" [{words.device(finding.device)}]" if finding.device and finding.device.name else ""
            line(console, "  ", (name, "bold"), "  ", finding.message, card)
        if rest := own[len(shown) :]:
            places = (f"{name} ({each.device.label})" if each.device else name for name, each in rest)
            line(console, "  Also ", listed(places, _NAMES), ".")
        line(console, "  ", ("Next: ", "bold"), next_step, "\n")
    if hidden := [name for _, own in ordered[_TROUBLES_SHOWN:] for name, _ in own]:
        line(console, f"More findings, on {listed(hidden, _NAMES)}: see --json or --report.\n")
    for note in found.notes:
        line(console, ("Note: ", "bold"), note)
    counts = Counter(node.verdict for node in found.nodes)
    states = zip(urgency, ("failed", "could not be judged", "passed"), strict=True)
    tally = ", ".join(f"{counts[verdict]:,} {state}" for verdict, state in states if counts[verdict])
    size = f"{words.plural(len(found.nodes), 'node')} with {words.plural(len(found.table.columns), 'metric')}"
    line(console, (found.verdict.value.upper(), STYLES[found.verdict.value]), f"  of {size}, {tally}")
    for path in reports:
        line(console, f"Report: {path}")


def show_summary(found: Summary) -> None:
    console = open_console()
    for (category, statistics), rows in groupby(found.rows, lambda row: (row.category, tuple(row.statistics))):
        table = Table(box=None, pad_edge=False)
        table.add_column(Text(words.plain(category)), overflow="fold")
        table.add_column("unit", no_wrap=True)
        for statistic in statistics:
            table.add_column(statistic, justify="right", no_wrap=True)
        for row in rows:
            name = row.metric.removeprefix(f"{category}/") or "(no match)"
            numbers = ["-" if value is None else words.number(value) for value in row.statistics.values()]
            table.add_row(*(Text(words.plain(cell)) for cell in (name, row.unit, *numbers)))
        console.print(table, "")
    for note in found.notes:
        line(console, ("Note: ", "bold"), note)
    line(console, words.plural(len(found.table.nodes), "node"))
