"""Measure: plan the cases, run those that have no result yet, judge, and write the reports."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace

from benchhound.errors import InputError
from benchhound.judge.verdict import RunVerdict, judge
from benchhound.node.wire import Job
from benchhound.plan import cases
from benchhound.record import Inventory, Outcome
from benchhound.report import html
from benchhound.report.progress import Progress
from benchhound.store import files, summary
from benchhound.store.run_directory import RECORDS, REPORT, SUMMARY, RunDirectory
from benchhound.workflows.session import Session


def complete(run: RunDirectory, progress: Progress) -> RunVerdict:
    """Serves a new run and a resumed one alike. The reports are written even after Ctrl-C."""
    for line in run.damaged_lines:
        progress.say(f"{run.path / RECORDS}:{line} is cut off or damaged, so its case runs again.")
    with closing(run):
        try:
            _measure(run, progress)
        finally:
            verdict = verdict_of_run(run)
            measured = [record for node in verdict.nodes for record in node.records]
            files.write_atomically(run.path / SUMMARY, summary.render(measured))
            files.write_atomically(run.path / REPORT, html.run_report(run.manifest, verdict))
    return verdict


def verdict_of_run(run: RunDirectory) -> RunVerdict:
    """The same for a run that has just ended and for a stored one."""
    return judge(run.plan, run.records)


def _measure(run: RunDirectory, progress: Progress) -> None:
    done = {record.case for record in run.records if record.outcome is not Outcome.LOST}
    if run.plan.cases and all(case.id in done for case in run.plan.cases):
        return
    with closing(Session(run.manifest.python, run.sources(), run.path, progress)) as session:
        inventory = session.discover(run.plan.workloads)
        if done:
            _require_same(run, session.node, inventory)
        else:  # nothing is measured yet, so the plan can still follow the hardware
            planned = cases.expand(run.plan.workloads, session.node, inventory)
            run.save_plan(replace(run.plan, cases=planned, nodes={session.node: inventory}))
        left = [cases.relocate(case, inventory) for case in run.plan.cases if case.id not in done]
        progress.expect(sum(not case.blocked for case in left))
        for record in session.run([Job(case, run.plan.workloads[case.workload]) for case in left]):
            run.add(record)


def _require_same(run: RunDirectory, node: str, inventory: Inventory) -> None:
    """One run describes one machine and one torch."""
    if node not in run.plan.nodes:
        raise InputError(f"{run.path} was measured on {', '.join(run.plan.nodes)}, not on {node}. Resume it there.")
    then, now = (each.packages.get("torch") for each in (run.plan.nodes[node], inventory))
    if then and now and then != now:
        raise InputError(f"{run.path} was measured with torch {then}, and now there is {now}. Start a new run.")
