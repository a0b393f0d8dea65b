"""A run's result on one screen: what was measured, then the findings and the verdict nearest the prompt."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from benchhound.judge.verdict import Finding, NodeVerdict, RunVerdict, Verdict, verdict_of
from benchhound.record import Measurement, Outcome, Record
from benchhound.report import words
from benchhound.report.console import STYLES, line, open_console
from benchhound.store.run_directory import REPORT

_FINDINGS_SHOWN = 4


def show_run(verdict: RunVerdict, directory: Path, brief: bool) -> None:
    """`brief` leaves out the lesser metrics, so that a whole node fits."""
    console = open_console()
    for node in verdict.nodes:
        facts = [*words.hardware(node.inventory), words.software(node.inventory)]
        line(console, (node.node, "bold"), "  ", "; ".join(filter(None, facts)))
        console.print(_results(node, brief))
        if note := words.not_applicable(node):
            console.print(Text(note))
        for finding in node.findings[:_FINDINGS_SHOWN]:
            _show_finding(console, finding, directory)
        if len(node.findings) > _FINDINGS_SHOWN:
            line(console, f"\nThe report has {words.plural(len(node.findings) - _FINDINGS_SHOWN, 'more finding')}.")
        word = node.verdict.value
        line(console, "\n", (word.upper(), STYLES[word]), f"  {node.node}: {words.headline(node)}")
    line(console, f"Report: {directory / REPORT}")


def _results(node: NodeVerdict, brief: bool) -> Table:
    # Like GPUs share a row, which shows the spread between them. Those with another outcome get their own.
    groups: dict[tuple[str, str, str, Outcome], list[Record]] = defaultdict(list)
    for record in node.records:
        groups[record.benchmark, str(record.params), record.device.name, record.outcome].append(record)
    table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    for no_wrap in (True, False, True, False):
        table.add_column(no_wrap=no_wrap, overflow="fold")
    for (benchmark, _, _, outcome), records in groups.items():
        style = STYLES[verdict_of(records[0]).value]
        cells = (benchmark, _devices(records), _metrics(records, brief))
        name, where, metrics = (Text(words.plain(cell)) for cell in cells)
        table.add_row(name, where, Text(outcome.value, style), metrics)
    return table


def _devices(records: list[Record]) -> str:
    counts = Counter(record.device for record in records)
    indices = sorted(device.index for device in counts)
    if len(counts) == 1:
        label = records[0].device.label
    elif indices == list(range(indices[0], indices[-1] + 1)):
        label = f"GPU {indices[0]}-{indices[-1]}"
    else:
        label = "GPU " + ",".join(map(str, indices))
    repeats = max(counts.values())
    return f"{label} x{repeats}" if repeats > 1 else label


def _metrics(records: list[Record], brief: bool) -> str:
    by_name: dict[str, list[Measurement]] = defaultdict(list)
    for record in records:
        for name, measured in (words.key_metrics(record) if brief else record.metrics).items():
            by_name[name].append(measured)
    return "\n".join(f"{name} {_spread(found)}" for name, found in by_name.items())


def _spread(found: list[Measurement]) -> str:
    numbers = [each.value for each in found if not isinstance(each.value, str)]
    if len(numbers) < len(found):
        return ", ".join(dict.fromkeys(map(words.measurement, found)))
    middle = f"{words.number(statistics.median(numbers))} {found[0].unit}".strip()
    if min(numbers) == max(numbers):
        return middle
    return f"{middle} ({words.number(min(numbers))} to {words.number(max(numbers))})"


def _show_finding(console: Console, finding: Finding, directory: Path) -> None:
    style = STYLES["fail" if finding.verdict is Verdict.FAIL else "inconclusive"]
    line(console, "\n", (words.title(finding), style))
    line(console, "  ", finding.message)
    line(console, "  ", ("Next: ", "bold"), finding.next_step)
    if finding.log:
        line(console, "  ", ("Log: ", "bold"), str(directory / finding.log))
