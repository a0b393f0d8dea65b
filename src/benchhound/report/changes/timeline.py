"""What `history` says."""

from __future__ import annotations

from collections import Counter
from functools import partial

from markupsafe import Markup

from benchhound.judge.changes.comparison import CHANGES
from benchhound.judge.changes.history import ENOUGH_RUNS, ChangePoint, Group, History, Latest
from benchhound.judge.changes.segments import LASTING
from benchhound.judge.verdict import Verdict
from benchhound.report import words
from benchhound.report.changes import bisect_command, phrases
from benchhound.report.changes.document import Document, Section
from benchhound.report.changes.phrases import Json, percent

_TONES = {"regression": Verdict.FAIL, "improvement": Verdict.PASS, "missing": Verdict.INCONCLUSIVE}
_DIFFERENCES_SHOWN = 5
_PLOTS_IN_A_GROUP = 4
_GROUPS_PLOTTED = 40  # the latest, since each takes a moment to draw


def to_json(history: History) -> Json:
    runs = history.runs
    return {
        "verdict": history.verdict,
        "runs": [run.name for run in runs],
        "change_points": [
            _change_json(history, change, index)
            for index, group in enumerate(history.groups)
            for change in group.changes
        ],
        "groups": [
            {
                "good": phrases.side_json(runs[group.good]),
                "bad": phrases.side_json(runs[group.bad]),
                "environment": [phrases.difference_json(each) for each in group.environment],
            }
            for group in history.groups
        ],
        "failing": [_latest_json(each) for each in history.failing],
        "unconfirmed": [_latest_json(each) for each in history.unconfirmed],
        "not_comparable": [
            phrases.difference_json(each) | {"after": runs[at].name} for at, each in history.not_comparable
        ],
        "unreadable": history.unreadable,
    }


def _change_json(history: History, change: ChangePoint, index: int) -> Json:
    return phrases.subject_json(change.subject) | {
        "kind": change.kind,
        "shape": change.shape,
        "delta": change.delta,
        "before": history.runs[change.before].name,
        "after": history.runs[change.after].name,
        "good": change.old,
        "bad": change.new,
        "group": index,
        "bisect": _advice(history, history.groups[index], change).command,
    }


def _latest_json(latest: Latest) -> Json:
    return phrases.subject_json(latest.subject) | {"value": latest.value, "delta": latest.delta}


def _advice(history: History, group: Group, change: ChangePoint) -> bisect_command.Advice:
    return bisect_command.advise(change.subject, history.runs[group.good], history.runs[group.bad])


def describe(history: History) -> Document:
    runs = history.runs
    facts = [
        f"{words.plural(len(runs), 'run')}, from {runs[0].name} to {runs[-1].name}.",
        f"A change must last {LASTING} runs and be at least {100 * history.threshold:g}%.",
    ]
    plotted = len(history.groups) - _GROUPS_PLOTTED
    sections = [_group(history, group, index >= plotted) for index, group in enumerate(history.groups)]
    unlike = [
        (str(each.benchmark), each.field, phrases.setting(each.good), phrases.setting(each.bad), runs[at].name)
        for at, each in history.not_comparable
    ]
    apart = ["Runs that did different work are followed apart. To join them, add --vary FIELD."] if unlike else []
    sections += [
        Section("Not comparable", None, ("benchmark", "field", "was", "is", "from"), unlike, apart),
        _latest("Failed or missing in the last run", Verdict.INCONCLUSIVE, history.failing),
        _latest("Worse in the last run, which may be a spike", None, history.unconfirmed),
        Section("Not read", Verdict.INCONCLUSIVE, ("problem",), [(each,) for each in history.unreadable]),
    ]
    return Document("history", history.verdict, _headline(history), facts, sections)


def _headline(history: History) -> str:
    counts = Counter(change.kind for change in history.change_points)
    found = phrases.counted((counts[kind], kind) for kind in CHANGES)
    parts = [f"{found} at {words.plural(len(history.groups), 'point')}" if found else ""]
    if not history.judged:
        parts.append(f"no metric was measured in {ENOUGH_RUNS} like runs, which is the least that can show a change")
    elif not found:
        parts.append(f"no lasting change in {words.plural(history.judged, 'metric')}")
    parts.append(phrases.counted([(len(history.failing), "failed or missing in the last run")]))
    parts.append(phrases.counted([(len(history.unconfirmed), "worse in the last run, unconfirmed")]))
    parts.append("the last run cannot be read" if history.latest_unreadable else "")
    return "; ".join(filter(None, parts))


def _group(history: History, group: Group, plotted: bool) -> Section:
    first, names = group.changes[0], [run.name for run in history.runs]
    if first.shape == "drift":
        title = f"Slow drift from {names[first.before]} to {names[first.after]}"
    else:
        title = f"Between {names[first.before]} and {names[first.after]}"
    rows = [
        (
            phrases.label(each.subject),
            each.kind,
            phrases.value(each.old, each.subject),
            phrases.value(each.new, each.subject),
            percent(each.delta),
        )
        for each in group.changes
    ]
    notes = phrases.undirected(each.subject for each in group.changes if each.shape != "status")
    if (group.good, group.bad) != (first.before, first.after):
        notes.append(f"Noise leaves the place open, from {names[group.good]} to {names[group.bad]}.")
    listed = [each for each in group.environment if not each.field.endswith("torch_git_version")]  # the command has it
    shown = [f"{each.field} {phrases.setting(each.good)} to {phrases.setting(each.bad)}" for each in listed]
    more = [f"{left} more"] if (left := len(shown) - _DIFFERENCES_SHOWN) > 0 else []
    notes += [f"Also changed: {'; '.join(shown[:_DIFFERENCES_SHOWN] + more)}."] if shown else []
    advice = _advice(history, group, first)
    notes += [*phrases.hardware(group.environment), advice.note]
    drawn = [each for each in group.changes if each.shape != "status"][:_PLOTS_IN_A_GROUP]
    figure = partial(_plot, history, drawn) if drawn and plotted else None
    header = ("metric", "kind", "before", "after", "change")
    return Section(title, _TONES.get(first.kind), header, rows, notes, advice.command, figure)


def _plot(history: History, changes: list[ChangePoint]) -> Markup:
    from benchhound.report.changes import plots

    return plots.timelines(history, changes)


def _latest(title: str, tone: Verdict | None, found: list[Latest]) -> Section:
    rows = [
        (phrases.label(each.subject), f"{phrases.value(each.value, each.subject)} {percent(each.delta)}".strip())
        for each in found
    ]
    return Section(title, tone, ("metric", "last run"), rows)
