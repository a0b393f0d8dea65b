"""Diagnoses a table of plain numbers, such as a results-summary.jsonl, with no rules."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from benchhound.errors import InputError
from benchhound.judge import causes
from benchhound.judge.diagnosis import Diagnosis, NamedDevice
from benchhound.judge.expected import expectation
from benchhound.judge.fleet import evidence, failures, kinds, metrics, noise, parts, wording
from benchhound.judge.fleet.failures import Failure
from benchhound.judge.fleet.metrics import Measure
from benchhound.judge.fleet.noise import Floats, grouped
from benchhound.judge.metric_names import is_bookkeeping
from benchhound.judge.rules.matching import baseline_for
from benchhound.judge.verdict import Finding, NodeVerdict, Verdict
from benchhound.record import Inventory
from benchhound.store.table import Table

_BASELINE = "the baseline"
_SHORT_OF_BASELINE = 0.1
_QUIET, _WORRYING = 0.03, 0.18  # a median spread, and a loss
_FAST_FEW_MARGIN = math.log(20)
_AGAIN = "Read that benchmark's log on the node, and run it again."
_FAILURES: dict[str, tuple[causes.Kind, str, str]] = {
    "check_failed": ("hardware", "bad", "Keep jobs off it and run it again. If only it fails, replace it."),
    "benchmark_failed": ("unknown", "failed or missing", _AGAIN),
    "not_a_number": ("unknown", "not a number", _AGAIN),
    "no_work": ("unknown", "not positive", f"Nothing was measured. {_AGAIN}"),
    "missing_result": ("unknown", "missing", f"Check that the node has all its devices. {_AGAIN}"),
}


@dataclass(frozen=True)
class _Slow:
    """A value that is too slow."""

    row: int
    measure: int
    device: NamedDevice | None  # None if the node as a whole is to blame
    value: float
    expected: float
    against: str  # where `expected` is from
    margin: float
    verdict: Verdict = Verdict.FAIL


def diagnose(table: Table, baseline: Mapping[str, float] | None = None, gpu: str | None = None) -> Diagnosis:
    """`gpu` is the model in these nodes, which brings in its published floors."""
    measures = metrics.measures(table)
    values = metrics.values(table, measures, np.arange(len(table.nodes)))
    present = _present(table, measures, values)
    given = _given(measures, baseline or {})
    failed = list(failures.failures(table, measures))
    slow = list(_below_floors(measures, values, gpu)) if gpu else []
    expected = np.full(values.shape, np.nan, np.float32)
    notes: list[str] = []
    groups = kinds.kinds(measures, values)
    for rows in groups:
        own = values if len(groups) == 1 else values[:, rows]
        failed += failures.no_work(measures, own, rows)
        failed += failures.disagreements(table, measures, rows)
        failed += failures.missing(measures, present[:, rows], rows, notes)
        # A small kind is one that is faster than the rest, so it takes more to call one of its nodes slow.
        doubt = _FAST_FEW_MARGIN if len(rows) < len(table.nodes) / 10 else 0
        slow += [
            each if each.against == _BASELINE else replace(each, margin=each.margin - doubt)
            for each in _compare(measures, own, rows, given, expected)
        ]
    marginal = {each.row for each in slow if each.margin < 0}
    slow = [each for each in slow if each.margin >= 0]

    findings: dict[int, list[Finding]] = defaultdict(list)
    flagged = np.zeros(table.values.shape, bool)
    for row, finding in (*_fold_failures(failed, measures), *_fold_slow(slow, measures)):
        findings[row].append(finding)
    cells: list[Failure | _Slow] = [*failed, *slow]
    for cell in cells:
        flagged[cell.row, measures[cell.measure].places] = True
    compared = np.any(~np.isnan(expected) & present, axis=0)
    if gpu:
        compared |= present[[number for number, floor in enumerate(_floors(measures, gpu)) if floor]].any(axis=0)
    nodes = [_node(name, findings.get(row, []), compared[row]) for row, name in enumerate(table.nodes)]

    notes += _notes(table, measures, groups, anchored=bool(gpu) or not np.isnan(given).all())
    notes += _uncovered(measures, given) if baseline else []
    if close := sorted(marginal - set(findings)):
        names = wording.listed((table.nodes[row] for row in close), 5)
        notes.append(f"Somewhat slow, but within what noise can do, and so passed: {names}.")
    of_column = np.empty(len(table.columns), np.intp)
    for number, each in enumerate(measures):
        of_column[each.places] = number
    verdict = Verdict.worst([*(node.verdict for node in nodes), *[Verdict.INCONCLUSIVE] * len(table.gaps)])
    units, better = [measures[each].unit for each in of_column], [measures[each].better for each in of_column]
    return Diagnosis(verdict, nodes, table, units, better, expected[of_column].T, flagged, table.gaps + notes)


def below_baseline(table: Table, baseline: Mapping[str, float]) -> tuple[list[tuple[int, Finding]], list[str]]:
    """Only that comparison, for a run, whose peers are compared from its records. Findings by row, and notes."""
    measures, rows = metrics.measures(table), np.arange(len(table.nodes))
    values, given = metrics.values(table, measures, rows), _given(measures, baseline)
    slow = _compare(measures, values, rows, given, np.empty_like(values))
    found = _fold_slow([each for each in slow if each.against == _BASELINE and each.margin >= 0], measures)
    return list(found), list(_uncovered(measures, given))


def _given(measures: list[Measure], baseline: Mapping[str, float]) -> Floats:
    given = np.array([baseline_for(each.column.key, baseline) if each.better else None for each in measures], float)
    if baseline and np.isnan(given).all():
        raise InputError(f"The baseline has none of these results' speeds; it has {wording.listed(baseline)}.")
    return given


def _uncovered(measures: list[Measure], given: Floats) -> Iterator[str]:
    if names := [
        each.column.name for each, known in zip(measures, given, strict=True) if each.better and np.isnan(known)
    ]:
        yield f"Not in the baseline, so compared only with peers: {wording.listed(names)}."


def _present(table: Table, measures: list[Measure], values: Floats) -> NDArray[np.bool_]:
    present: NDArray[np.bool_] = ~np.isnan(values)
    measure_at = {place: number for number, each in enumerate(measures) for place in each.places}
    for row, place in table.texts:
        present[measure_at[place], row] = True
    return present


def _compare(
    measures: list[Measure], values: Floats, rows: NDArray[np.intp], given: Floats, expected: Floats
) -> Iterator[_Slow]:
    """Among nodes of one kind. Fills in their columns of `expected`."""
    usable = np.any(values > 0, axis=1)
    speeds = [number for number, each in enumerate(measures) if each.better and usable[number]]
    if not speeds:
        return
    positive = values[speeds]
    positive[positive <= 0] = np.nan
    counts = np.count_nonzero(~np.isnan(positive), axis=1)
    series = [measures[number].series() for number in speeds]
    baseline = np.where(given[speeds] > 0, given[speeds], np.nan)
    learnt = noise.learn(positive, series, None if np.isnan(baseline).all() else baseline)
    expected[np.array(speeds)[:, None], rows] = learnt.expected[:, None]
    from_baseline = np.isclose(learnt.expected, baseline, rtol=1e-5, atol=0)
    quiet_few = len(rows) < evidence.FEW and np.median(learnt.scale) < _QUIET
    for suspect in evidence.suspects(learnt, series):
        # A few nodes cannot prove that one large drop is not noise, but where all else agrees it is no pass.
        worrying = quiet_few and not suspect.clear and learnt.losses[suspect.series[0], suspect.peer] > _WORRYING
        for place in suspect.series:
            against, verdict = f"the median of {counts[place]:,} nodes", Verdict.FAIL
            if from_baseline[place]:
                against = _BASELINE
            elif counts[place] == 2:  # and nothing says which of the two is the odd one
                against, verdict = "the only other node's", Verdict.INCONCLUSIVE
            device = measures[speeds[place]].device if suspect.device else None
            seen, usual = float(positive[place, suspect.peer]), float(learnt.expected[place])
            margin, verdict = (0.0, Verdict.INCONCLUSIVE) if worrying else (suspect.margin, verdict)
            yield _Slow(int(rows[suspect.peer]), speeds[place], device, seen, usual, against, margin, verdict)
    for place, peer, shared in _short_of_baseline(learnt, series, from_baseline):
        device = None if shared else measures[speeds[place]].device
        seen, usual = float(positive[place, peer]), float(learnt.expected[place])
        yield _Slow(int(rows[peer]), speeds[place], device, seen, usual, _BASELINE, 0)
    if len(rows) < 3:
        yield from _compare_ranks(measures, values, rows, expected)


def _short_of_baseline(
    learnt: noise.Noise, series: list[noise.Series], from_baseline: NDArray[np.bool_]
) -> Iterator[tuple[int, int, bool]]:
    """A metric whose median falls short is not noise, however heavy the tail. Series, peer, and if on most ranks."""
    for pool in grouped(each.pool for each in series).values():
        if places := [place for place in pool if from_baseline[place]]:
            losses = learnt.losses[places]
            known = losses[~np.isnan(losses)]
            bar = max(_SHORT_OF_BASELINE, 6 * float(learnt.scale[places].max()) / math.sqrt(len(known)))
            if np.median(known) > bar:
                short = losses > _SHORT_OF_BASELINE
                for at, peer in zip(*np.nonzero(short), strict=True):
                    yield places[at], int(peer), bool(short[:, peer].sum() > len(pool) / 2)


def _compare_ranks(
    measures: list[Measure], values: Floats, rows: NDArray[np.intp], expected: Floats
) -> Iterator[_Slow]:
    """One or two nodes are too few peers, but each has several devices."""
    ranked = [
        number for number, each in enumerate(measures) if each.better and each.device and each.column.rank is not None
    ]
    pools = [[ranked[at] for at in own] for own in grouped(measures[number].column.name for number in ranked).values()]
    for count, chosen in grouped(map(len, pools)).items():
        if count < 3:
            continue
        cells = np.array([pools[at] for at in chosen])
        series = [replace(measures[own[0]].series(), device=None) for own in cells]
        for place, row in enumerate(rows):
            own = np.where(values[cells, place] > 0, values[cells, place], np.nan)
            learnt = noise.learn(own, series)
            expected[cells, row] = np.where(
                np.isnan(expected[cells, row]), learnt.expected[:, None], expected[cells, row]
            )
            for suspect in evidence.suspects(learnt, series):
                for at in suspect.series:
                    number, seen = int(cells[at, suspect.peer]), float(own[at, suspect.peer])
                    against = f"the median of the node's {count} ranks"
                    usual = float(learnt.expected[at])
                    yield _Slow(int(row), number, measures[number].device, seen, usual, against, suspect.margin)


def _floors(measures: list[Measure], gpu: str) -> list[float | None]:
    eight = len({each.device for each in measures if each.device and each.device.kind == "GPU"}) == 8
    floors = []
    for each in measures:
        benchmark, metric = each.column.benchmark.partition(":")[0], each.column.metric.lower()
        metric = re.sub(r"^((fp|tf|bf)\d+(_tc)?)$", r"\1_flops", metric).replace("_mem_bw", "_bw")  # the old names
        applies = each.part is not parts.HOST and (eight or each.part is not parts.COLLECTIVE)
        published = expectation(gpu, benchmark, metric) if applies else None
        floors.append(published.floor if published else None)
    return floors


def _below_floors(measures: list[Measure], values: Floats, gpu: str) -> Iterator[_Slow]:
    floors = _floors(measures, gpu)
    for pool in grouped(each.column.name for each in measures).values():
        if floor := floors[pool[0]]:
            below = (values[pool] > 0) & (values[pool] < floor)
            everywhere = np.all(below, axis=0)
            for at, row in zip(*np.nonzero(below), strict=True):
                device = None if everywhere[row] else measures[pool[at]].device
                yield _Slow(int(row), pool[at], device, float(values[pool[at], row]), floor, f"the floor for {gpu}", 0)


def _fold_slow(slow: list[_Slow], measures: list[Measure]) -> Iterator[tuple[int, Finding]]:
    """One finding for each node and device."""
    slow = sorted(slow, key=lambda each: (each.verdict is not Verdict.FAIL, -each.margin))
    whole = {(each.row, measures[each.measure].part, each.verdict) for each in slow if each.device is None}
    # A certain finding about the node covers its devices; a doubtful one covers only doubts.
    whole |= {(row, part, Verdict.INCONCLUSIVE) for row, part, _ in whole}
    blamed = [None if (each.row, measures[each.measure].part, each.verdict) in whole else each.device for each in slow]
    for (row, device), places in grouped((each.row, device) for each, device in zip(slow, blamed, strict=True)).items():
        own = [slow[place] for place in places]
        first, measure = own[0], measures[own[0].measure]
        involved = [measures[number] for number in dict.fromkeys(each.measure for each in own)]
        slowness = wording.slowness(first.value, first.expected)
        subjects = wording.listed(each.part.subject or each.column.benchmark for each in involved)
        message = (
            f"{device.label if device else 'The node'} is {slowness} in {subjects}: "
            f"{measure.column.key} is {wording.amount(first.value, measure.unit)}, "
            f"and {first.against} is {wording.amount(first.expected)}.{wording.also(len(involved) - 1, 'slow')}"
        )
        next_step = measure.part.next_step
        if first.verdict is Verdict.INCONCLUSIVE:
            next_step = "So few nodes cannot settle it. Measure it again, add nodes, or give --baseline or --gpu."
        benchmarks = tuple(dict.fromkeys(each.column.benchmark for each in involved))
        kind: causes.Kind = "unknown" if measure.part in (parts.OTHER, parts.MODEL, parts.LAUNCH) else "hardware"
        yield (
            row,
            Finding(
                first.verdict, kind, measure.part.cause, measure.column.key, device, message, next_step, benchmarks
            ),
        )


def _fold_failures(failed: list[Failure], measures: list[Measure]) -> Iterator[tuple[int, Finding]]:
    """One finding for each node and device. What a failed benchmark did not report belongs to its failure."""
    order = list(_FAILURES)
    failed = sorted(failed, key=lambda each: (order.index(each.cause), each.verdict is not Verdict.FAIL, each.measure))
    devices = defaultdict(set)
    for measure in measures:
        devices[measure.column.benchmark].add(measure.device)
    folded: dict[tuple[int, NamedDevice | None], list[Failure]] = defaultdict(list)
    for (row, benchmark), places in grouped(
        (each.row, measures[each.measure].column.benchmark) for each in failed
    ).items():
        own = [failed[place] for place in places]
        hit = {measures[each.measure].device for each in own}
        whole = len(hit) > 1 and (None in hit or hit >= devices[benchmark] - {None})
        for each in own:
            folded[row, None if whole else measures[each.measure].device].append(each)
    for (row, device), own in folded.items():
        first = own[0]
        kind, state, next_step = _FAILURES[first.cause]
        key = measures[first.measure].column.key
        benchmarks = tuple(dict.fromkeys(measures[each.measure].column.benchmark for each in own))
        state = (
            state
            if first.cause == own[-1].cause or own[-1].cause == "missing_result" == first.cause
            else "bad or missing"
        )
        if first.cause == "benchmark_failed" and all(each.cause == "missing_result" for each in own[1:]):
            state = "missing"
        message = f"{key} {first.seen}.{wording.also(len({each.measure for each in own}) - 1, state)}"
        declined = {measures[each.measure].column.benchmark for each in own if each.cause == "benchmark_failed"}
        verdict = Verdict.worst(
            each.verdict
            for each in own
            if each.cause != "missing_result" or measures[each.measure].column.benchmark not in declined
        )
        yield row, Finding(verdict, kind, first.cause, key, device, message, next_step, benchmarks)


def _node(name: str, findings: list[Finding], compared: bool) -> NodeVerdict:
    if not findings and not compared:
        message = "None of its results could be compared: it has no peers, or no metric with a known direction."
        next_step = "Give the results of more nodes, or --baseline, --gpu or --rules."
        findings = [Finding(Verdict.INCONCLUSIVE, "setup", "nothing_to_compare", "", None, message, next_step)]
    findings.sort(key=lambda finding: finding.verdict is not Verdict.FAIL)
    verdict = Verdict.worst(finding.verdict for finding in findings) if findings else Verdict.PASS
    return NodeVerdict(name, verdict, Inventory(), findings, [], [])


def _notes(table: Table, measures: list[Measure], groups: list[NDArray[np.intp]], anchored: bool) -> Iterator[str]:
    if len(groups) > 1:
        each_kind = [f"{len(rows):,} like {table.nodes[rows[0]]}" for rows in groups]
        yield (
            f"The numbers suggest {len(groups)} kinds of hardware, which were judged apart: "
            f"{wording.listed(each_kind, 8)}. If all should be alike, the slower kinds are faulty."
        )
    if min(map(len, groups)) < 5 and any(each.better for each in measures):
        yield "With fewer than five like nodes the spread is partly assumed, so only large differences show."
    if not anchored:
        yield "The file names no hardware, so a fault that all nodes share would pass. Give --gpu or --baseline."
    unknown = [
        each.column.name
        for each in measures
        if not each.better and not each.unit and not is_bookkeeping(each.column.name)
    ]
    if unknown:
        yield f"Not compared, since their better direction is not known: {wording.listed(unknown)}. Use --rules."
