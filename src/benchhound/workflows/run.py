"""Measure: plan the cases, run those that have no result yet, judge, and write the reports."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace

from benchhound.errors import InputError
from benchhound.judge import health
from benchhound.judge.verdict import RunVerdict, judge
from benchhound.node.wire import Job
from benchhound.plan import cases, second_opinion
from benchhound.record import Case, Inventory, Outcome, Record
from benchhound.report import html
from benchhound.report.progress import Progress
from benchhound.store import files, summary
from benchhound.store.run_directory import RECORDS, REPORT, SUMMARY, Manifest, RunDirectory
from benchhound.workflows import check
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
            files.write_atomically(run.path / SUMMARY, summary.render(_as_judged(run, verdict)))
            files.write_atomically(run.path / REPORT, html.run_report(run.manifest, verdict))
    return verdict


def verdict_of_run(run: RunDirectory, command: str | None = None) -> RunVerdict:
    """The same for a run that has just ended and for a stored one. `command` judges it as if that had made it."""
    manifest = replace(run.manifest, command=command or run.manifest.command)
    if not _compares_speeds(manifest):
        return judge(run.plan, run.records, check.examiners(manifest))
    from benchhound.judge.fleet import siblings

    return siblings.without_repeats(judge(run.plan, run.records, [siblings.examine, *check.examiners(manifest)]))


def planned_records(run: RunDirectory, verdict: RunVerdict) -> list[Record]:
    """Without second opinions, so that a node that needed one has the same keys as any other."""
    extra = {case.id for case in run.plan.cases if second_opinion.is_one(case, run.plan)}
    return [record for node in verdict.nodes for record in node.records if record.case not in extra]


def _as_judged(run: RunDirectory, verdict: RunVerdict) -> list[Record]:
    """The summary has no room for health readings, so their return codes must say what they showed."""
    nodes = {node.node: node for node in verdict.nodes}
    return [health.as_judged(record, nodes[record.node]) for record in planned_records(run, verdict)]


def _compares_speeds(manifest: Manifest) -> bool:
    """That takes NumPy, which a prolog should not have to wait for."""
    return manifest.command == "check" and any(w.benchmark not in health.BENCHMARKS for w in manifest.plan.workloads)


def _measure(run: RunDirectory, progress: Progress) -> None:
    done = _done(run)
    if run.plan.cases and all(case.id in done for case in run.plan.cases) and not _second_opinions(run):
        return
    with closing(Session(run.manifest.python, run.sources(), run.path, progress)) as session:
        inventory = session.discover(run.plan.workloads)
        if done:
            _require_same(run, session.node, inventory)
        else:  # nothing is measured yet, so the plan can still follow the hardware
            planned = cases.expand(run.plan.workloads, session.node, inventory)
            run.save_plan(replace(run.plan, cases=planned, nodes={session.node: inventory}))
        _run_cases(run, [case for case in run.plan.cases if case.id not in done], session, inventory, progress)
        while again := _second_opinions(run):
            progress.say("A device looks a little slow. Measuring again, to be sure.")
            # They join the plan before they run, so a resumed run finishes them and a stored one expects them.
            run.save_plan(replace(run.plan, cases=run.plan.cases + again))
            _run_cases(run, again, session, inventory, progress)


def _done(run: RunDirectory) -> set[str]:
    return {record.case for record in run.records if record.outcome is not Outcome.LOST}


def _second_opinions(run: RunDirectory) -> list[Case]:
    if not _compares_speeds(run.manifest):
        return []
    from benchhound.judge.fleet import siblings

    records = [record for node in judge(run.plan, run.records).nodes for record in node.records]
    return second_opinion.cases(run.plan, {record.case for record in siblings.unsettled(records)})


def _run_cases(run: RunDirectory, due: list[Case], session: Session, inventory: Inventory, progress: Progress) -> None:
    left = [cases.relocate(case, inventory) for case in due]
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
