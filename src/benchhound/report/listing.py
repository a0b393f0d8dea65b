"""The catalogue as text and as JSON. Plain text, so that `list` starts quickly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from benchhound.spec import Param, Spec


def by_name(specs: Sequence[Spec]) -> list[list[Spec]]:
    """Each benchmark's engines, the default first."""
    groups: dict[str, list[Spec]] = {}
    for spec in specs:
        groups.setdefault(spec.name if spec.engine else spec.entry + spec.name, []).append(spec)
    return list(groups.values())


def overview(specs: Sequence[Spec]) -> str:
    rows = [(own[0].name, ", ".join(spec.engine for spec in own), own[0].summary) for own in by_name(specs)]
    advice = "`benchhound list NAME` shows parameters and metrics. Where there are two engines, -p engine= chooses."
    return "\n".join([*_columns(rows), "", advice])


def in_full(spec: Spec) -> str:
    params = [(f"    {param.name}={default_text(param)}", param_help(param)) for param in spec.params]
    metrics = [
        (f"    {metric.name}", ", ".join(filter(None, (metric.unit, metric.better and f"{metric.better} is better"))))
        for metric in spec.metrics
    ]
    needs = ", ".join(spec.needs) or ("its program" if spec.engine == "tool" else "nothing")
    title = f"{spec.name} ({spec.engine})" if spec.engine else spec.name
    lines = [f"{title}: {spec.summary}", f"  needs: {needs}"]
    if spec.verified:
        lines.append(f"  verified: {spec.verified}")
    if params:
        lines += ["  parameters:", *_columns(params)]
    return "\n".join([*lines, "  metrics:", *_columns(metrics)])


def as_json(engines: Sequence[Spec]) -> dict[str, Any]:
    """The default engine at the top, and each engine under its name."""
    each = {spec.engine: _described(spec) for spec in engines if spec.engine}
    return {"name": engines[0].name, **_described(engines[0]), "engines": each}


def _described(spec: Spec) -> dict[str, Any]:
    return {
        "summary": spec.summary,
        "version": spec.version,
        "needs": list(spec.needs),
        "parameters": {
            param.name: {
                "type": param.item_type.__name__,
                "list": param.is_list,
                "default": param.default,
                "choices": list(param.choices),
                "help": param.help,
            }
            for param in spec.params
        },
        "metrics": {metric.name: {"unit": metric.unit, "better": metric.better} for metric in spec.metrics},
    }


def default_text(param: Param) -> str:
    if param.default is None:
        return ""
    if isinstance(param.default, (list, tuple)):
        return ",".join(map(str, param.default))
    return str(param.default).lower() if isinstance(param.default, bool) else str(param.default)


def param_help(param: Param) -> str:
    choices = f" {'Any' if param.is_list else 'One'} of: {', '.join(map(str, param.choices))}."
    return (param.help + (choices if param.choices else "")).strip()


def _columns(rows: Sequence[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
