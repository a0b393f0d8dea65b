"""The mean and percentiles that the inference benchmarks report."""

from __future__ import annotations

import statistics

from benchhound import Context, Metric

_PERCENTILES = ("50", "90", "95", "99", "99.9")


def latency_metrics(name: str) -> list[Metric]:
    return [Metric(each, "ms", "lower") for each in (name, *(f"{name}_{at}" for at in _PERCENTILES))]


def report_latencies(ctx: Context, name: str, milliseconds: list[float]) -> None:
    ctx.report(name, statistics.fmean(milliseconds), samples=milliseconds)
    ordered = sorted(milliseconds)
    for at in _PERCENTILES:
        ctx.report(f"{name}_{at}", ordered[round(float(at) / 100 * (len(ordered) - 1))])
