"""What `compare` says."""

from __future__ import annotations

import statistics
from functools import partial

from markupsafe import Markup

from benchhound.judge import fingerprints
from benchhound.judge.changes import statuses
from benchhound.judge.changes.comparison import Compared, Comparison, Kind
from benchhound.judge.changes.sides import Side
from benchhound.judge.changes.statuses import Standing
from benchhound.judge.verdict import Verdict
from benchhound.report.changes import phrases
from benchhound.report.changes.document import Document, Section
from benchhound.report.changes.phrases import Json, percent

# For each kind: its section's title, its word in the headline, and its colour.
_KINDS: dict[Kind, tuple[str, str, Verdict | None]] = {
    "regression": ("Regressions", "regression", Verdict.FAIL),
    "improvement": ("Improvements", "improvement", Verdict.PASS),
    "failing": ("Failing, with no working result to compare with", "failing", Verdict.INCONCLUSIVE),
    "missing": ("Missing", "missing", Verdict.INCONCLUSIVE),
    "undecided": ("Could not tell", "undecided", Verdict.INCONCLUSIVE),
    "new": ("New", "new", None),
    "unchanged": ("Unchanged", "unchanged", None),
    "skipped": ("Not judged", "not judged", None),
}
_FEW = 6  # so few unchanged metrics are worth showing


def to_json(comparison: Comparison) -> Json:
    return {
        "verdict": comparison.verdict,
        "changes": [_metric_json(each) for each in comparison.changes],
        "metrics": [_metric_json(each) for each in comparison.metrics],
        "not_comparable": [phrases.difference_json(each) for each in comparison.not_comparable],
        "environment": [phrases.difference_json(each) for each in comparison.environment],
        "method": comparison.method,
        "threshold": comparison.threshold,
        "good": phrases.side_json(comparison.good),
        "bad": phrases.side_json(comparison.bad),
        "workloads": [
            {"benchmark": each.benchmark, "parameters": each.params, "device": each.device}
            for each in comparison.bad.workloads
        ],
    }


def _metric_json(compared: Compared) -> Json:
    fields = ("kind", "delta", "interval", "good", "bad", "processes", "detectable")
    return phrases.subject_json(compared.subject) | {name: getattr(compared, name) for name in fields}


def describe(comparison: Comparison) -> Document:
    facts = [f"Good: {_side(comparison.good)}", f"Bad: {_side(comparison.bad)}", _method(comparison)]
    drawn = [each for each in comparison.of_kind(*_KINDS) if each.delta is not None]
    regressions, *others = (_section(comparison, kind) for kind in _KINDS)
    plot = [Section("Change by metric", figure=partial(_plot, comparison, drawn))] if drawn else []
    sections = [_not_comparable(comparison), regressions, *plot, *others]
    rows = [(each.field, phrases.setting(each.good), phrases.setting(each.bad)) for each in comparison.environment]
    sections.append(Section("What differs between the environments", None, ("", "good", "bad"), rows))
    facts += phrases.hardware(comparison.environment)
    return Document("compare", comparison.verdict, _headline(comparison), facts, sections)


def _plot(comparison: Comparison, drawn: list[Compared]) -> Markup:
    from benchhound.report.changes import plots

    return plots.intervals(drawn, comparison.threshold)


def _side(side: Side) -> str:
    torch = " ".join(filter(None, (side.version, side.commit and side.commit[:10])))
    return side.name + (f" (torch {torch})" if torch else "")


def _method(comparison: Comparison) -> str:
    threshold = f"{100 * comparison.threshold:g}%"
    if comparison.method == "threshold":
        return f"With one number for each metric the noise is unknown, so a change is any move of over {threshold}."
    counts = sorted({count for each in comparison.metrics for count in each.processes if count}) or [0]
    processes = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
    how = ", interleaved" if comparison.method == "interleaved" else ""
    said = f"{processes} {'process' if counts == [1] else 'processes'} a side{how}."
    if any(each.interval for each in comparison.metrics):
        said += f" All intervals hold together with at least 95% confidence. Changes under {threshold} are ignored."
    return said


def _shown(comparison: Comparison, kind: Kind) -> list[Compared]:
    """That a case passed on both sides goes without saying, where it has numbers."""
    with_numbers = {each.subject.work for each in comparison.metrics if not each.subject.is_outcome}
    return [
        each
        for each in comparison.of_kind(kind)
        if not (kind == "unchanged" and each.subject.is_outcome and each.subject.work in with_numbers)
    ]


def _headline(comparison: Comparison) -> str:
    unlike = dict.fromkeys(f"{each.benchmark} differs in {each.field}" for each in comparison.not_comparable)
    parts = [phrases.counted((len(_shown(comparison, kind)), word) for kind, (_, word, _) in _KINDS.items())]
    parts += [f"not comparable: {', '.join(list(unlike)[:3])}"] if unlike else []
    quiet = [each.detectable for each in comparison.of_kind("unchanged", "undecided") if each.detectable is not None]
    if quiet and comparison.method != "threshold":
        middle, most = (percent(each, "") for each in (statistics.median(quiet), max(quiet)))
        noisiest = "" if most == middle else f" ({most} in the noisiest metric)"
        parts.append(f"the smallest change that could have shown is {middle}{noisiest}")
    return "; ".join(filter(None, parts)) or "nothing was measured that could be compared"


def _not_comparable(comparison: Comparison) -> Section:
    rows = [
        (str(each.benchmark), each.field, phrases.setting(each.good), phrases.setting(each.bad))
        for each in comparison.not_comparable
    ]
    notes = ["The two sides did different work. Run them alike."] if rows else []
    if rows and comparison.method != "threshold":
        flags = " ".join(dict.fromkeys(f"--vary {each.field}" for each in comparison.not_comparable))
        notes.append(f"If that difference is the one you are testing, add {flags}.")
    return Section("Not comparable", Verdict.INCONCLUSIVE, ("benchmark", "field", "good", "bad"), rows, notes)


def _section(comparison: Comparison, kind: Kind) -> Section:
    own = _shown(comparison, kind)
    rows = [_row(each) for each in own]
    header = ("metric", "good", "bad", "change", "interval")
    width = max([3, *(index + 1 for row in rows for index, cell in enumerate(row) if cell)])
    title, _, tone = _KINDS[kind]
    minor = kind == "skipped" or (kind == "unchanged" and len(own) > _FEW)
    return Section(title, tone, header[:width], [row[:width] for row in rows], _notes(comparison, own), minor=minor)


def _row(compared: Compared) -> tuple[str, ...]:
    subject = compared.subject
    good, bad = (phrases.value(each, subject) for each in (compared.good, compared.bad))
    interval = " to ".join(map(percent, compared.interval or ()))
    return phrases.label(subject), good, bad, percent(compared.delta), interval


def _is_label(value: float | str | None) -> bool:
    return isinstance(value, str) and statuses.of_text(value).standing is Standing.NEUTRAL


def _notes(comparison: Comparison, own: list[Compared]) -> list[str]:
    numbers = [each for each in own if isinstance(each.good, float) and isinstance(each.bad, float)]
    notes = phrases.undirected(each.subject for each in numbers if each.kind == "regression")
    changed = {
        each.subject.name for each in own if each.kind == "regression" and _is_label(each.good) and _is_label(each.bad)
    }
    if fingerprints.METRIC in changed:
        notes.append("A fingerprint that changed is numeric drift: the same weights and inputs gave other results.")
    if changed - {None, fingerprints.METRIC}:
        notes.append("A word that changed counts as a regression. To leave it out, name the rest with --metric.")
    if any(each.kind == "missing" for each in numbers):
        notes.append("Where there are two values, only some of the bad side's processes reported the metric.")
    undecided = [each for each in numbers if each.kind == "undecided"]
    if any(min(each.processes) < 2 for each in undecided):
        notes.append("One process says nothing about noise. Run both sides with --repeat 10.")
    elif any(not each.strayed for each in undecided):
        remedy = "Raise --repeat" + ("" if comparison.method == "interleaved" else " on both sides")
        limit = f"{100 * comparison.rules_out:g}%"
        notes.append(f"The noise could hide a regression of {limit}. {remedy}, or use a quieter machine.")
    if any(each.strayed for each in undecided):
        notes.append("Several processes were far off the rest, which the interval leaves out. They may be the change.")
    if any(each.drifted for each in undecided):
        notes.append("Values crept within the runs. Measuring with --good-python and --bad-python cancels that.")
    if any(each.subject.is_outcome and each.kind == "unchanged" and each.metric == "command" for each in own):
        notes.append("Only the command's exit status was compared. To judge its speed, add --metric wall_time.")
    return notes
