"""The catalogue as text and as JSON. Plain text, so that `list` starts quickly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from benchhound.spec import Param, Spec


def overview(specs: Sequence[Spec]) -> str:
    rows = _columns([(spec.name, spec.summary) for spec in specs])
    return "\n".join([*rows, "", "`benchhound list NAME` shows a benchmark's parameters and metrics."])


def in_full(spec: Spec) -> str:
    params = [(f"    {param.name}={default_text(param)}", param_help(param)) for param in spec.params]
    metrics = [
        (f"    {metric.name}", ", ".join(filter(None, (metric.unit, metric.better and f"{metric.better} is better"))))
        for metric in spec.metrics
    ]
    lines = [f"{spec.name}: {spec.summary}", f"  needs: {', '.join(spec.needs) or 'nothing'}"]
    if params:
        lines += ["  parameters:", *_columns(params)]
    return "\n".join([*lines, "  metrics:", *_columns(metrics)])


def as_json(spec: Spec) -> dict[str, Any]:
    return {
        "name": spec.name,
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


def _columns(rows: Sequence[tuple[str, str]]) -> list[str]:
    width = max(len(left) for left, _ in rows)
    return [f"{left:<{width}}  {right}".rstrip() for left, right in rows]
