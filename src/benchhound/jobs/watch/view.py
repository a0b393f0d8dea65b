"""What `watch` says: its findings, where a step's time goes, and a heat map of ranks by time."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any

from benchhound.findings import Severity, Verdict
from benchhound.jobs.explain import view as explain
from benchhound.jobs.explain.labels import Origin
from benchhound.jobs.watch.result import JobFinding, Watched
from benchhound.report.document import Document, Gauge, Paragraph, Section
from benchhound.wording import natural, plural

_STEPS_BY = {
    "batch": "its data loader",
    "collective": "its collectives",
    "backward": "its backward passes",
    "reduction": "DDP's reductions",
}


def to_json(watched: Watched) -> dict[str, Any]:
    found = {
        "verdict": watched.verdict,
        "run": str(watched.path),
        "status": watched.status,
        "findings": [_finding(each, _hosts(watched)) for each in watched.findings],
        "doubt": watched.speed.doubt or None,
        "hosts": _hosts(watched),
        "steps": max((rank.steps for rank in watched.ranks), default=0),
        "step_seconds": None,
        "slowdown": watched.speed.slowdown,
        "ranks": [],
    }
    if watched.speed.steps:
        from benchhound.jobs.watch.speed import view

        found |= view.to_json(watched.speed.steps)
    return found


def _finding(finding: JobFinding, hosts: list[str]) -> dict[str, Any]:
    found, command = finding.found, explain.command(finding.found, hosts)
    return {
        "cause": finding.symptom,
        "reason": found.cause,
        "kind": found.kind,
        "severity": finding.severity,
        "ranks": found.ranks,
        "hosts": found.hosts,
        "where": _file_and_line(found.where),
        "cost": finding.cost,
        "cost_doubt": _cost(finding) if finding.saving and finding.cost is None else None,
        "step": finding.step,
        "message": found.message,
        "next_step": found.next_step + f" Then: {command}" * bool(command),
    }


def _file_and_line(where: str) -> str | None:
    """Without the function, which stacks give before it and tracebacks after it."""
    found = re.fullmatch(r"(?:\S+ \()?(.+:\d+)(?:\)| in \S+)?", where)
    return found[1] if found else None


def alert(finding: JobFinding) -> str:
    return f"{finding.found.message} {_cost(finding)}".strip()


def describe(watched: Watched) -> Document:
    speed, failed = watched.speed, [each for each in watched.findings if each.severity is Severity.FAIL]
    findings, gauges = [_section(each, _hosts(watched)) for each in watched.findings], _gauges(watched)
    on_a_terminal, in_a_file = findings[::-1], findings  # the gravest nearest the prompt, or at the top
    if speed.steps:
        from benchhound.jobs.watch.speed import view

        blamed = {rank for each in failed for rank in each.found.ranks}
        split = view.split(speed, blamed)
        on_a_terminal[:0] = [split, view.heat_strip(speed, blamed)]
        in_a_file += [split, view.heat_map(speed, blamed), view.step_times(speed.steps), view.gpus(speed.steps, blamed)]
        gauges += view.gauges(speed.steps)
    if failed:
        headline = _headline(failed[0])
    elif watched.ranks:
        headline = speed.doubt or "No rank hung or held the others back."
    else:
        headline = speed.doubt or "It is not hung. To judge its speed, start it under `benchhound watch`."
    in_a_file += explain.appendix_of(watched.blame) if watched.blame else []
    return Document(
        "watch",
        watched.verdict,
        headline,
        [_facts(watched), *watched.notes],
        [replace(each, terminal_only=True) for each in on_a_terminal],
        source=watched.path,
        appendix=lambda: in_a_file,
        gauges=gauges,
    )


def _headline(finding: JobFinding) -> str:
    """Without its evidence, which stands just above."""
    if not finding.saving:
        return finding.found.message
    said = re.split(r"(?<=[.]) ", finding.found.message)[0]
    return said if finding.cost is None else f"{said} {_cost(finding)}"


def _section(finding: JobFinding, hosts: list[str]) -> Section:
    found = finding.found
    blocks = [Paragraph(found.message), Paragraph(found.where, "Code"), Paragraph(_cost(finding), "Cost")]
    tone = Verdict.FAIL if finding.severity is Severity.FAIL else None
    blocks.append(Paragraph(found.next_step, "Next"))
    aside = f"({finding.symptom}{', a warning' * (tone is None)})"
    return Section(found.cause.heading, tone, blocks=blocks, command=explain.command(found, hosts), aside=aside)


def _cost(finding: JobFinding) -> str:
    if finding.saving and finding.saving.doubt:
        return f"A replay cannot tell what mending it would save: {finding.saving.doubt}."
    return "" if finding.cost is None else f"Mending it would save {finding.cost:.0%} of the step time."


def _hosts(watched: Watched) -> list[str]:
    return sorted({rank.host for rank in watched.ranks}, key=natural)


def _facts(watched: Watched) -> str:
    said = f"Watched {watched.command}"
    if ranks := watched.ranks:
        said += f": {plural(len(ranks), 'rank')} on {plural(len(_hosts(watched)), 'host')}"
        said += f", {plural(max(rank.steps for rank in ranks), 'step')}"
        said += f" by {_STEPS_BY[ranks[0].steps_by]}" if ranks[0].steps_by in _STEPS_BY else ""
    return said + ("." if watched.status is None else f". It ended with status {watched.status}.")


def _gauges(watched: Watched) -> list[Gauge]:
    steps = [({"rank": rank.rank, "host": rank.host}, rank.steps) for rank in watched.ranks]
    findings = {
        (each.symptom, each.cause, each.severity.value, culprit.rank, culprit.host): each.cost
        for each in watched.findings
        for culprit in each.found.culprits or [Origin()]
    }
    names = ("cause", "reason", "severity", "rank", "host")
    labelled = [(dict(zip(names, key, strict=True)), cost) for key, cost in findings.items()]
    return [
        Gauge("watch_running", "1 until the job has ended.", [({}, watched.status is None)]),
        Gauge("watch_quiet_seconds", "Since any rank last made progress.", [({}, watched.quiet_seconds)]),
        Gauge("watch_steps", "How many steps a rank has made.", steps),
        Gauge("watch_finding", "1 for each finding and rank.", [(labels, 1) for labels, _ in labelled]),
        Gauge(
            "watch_cost",
            "The share of the step time that mending a finding would save.",
            [(labels, math.nan if cost is None else cost) for labels, cost in labelled],
        ),
    ]
