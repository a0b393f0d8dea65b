"""Phrases that findings about a fleet share."""

from __future__ import annotations

from collections.abc import Iterable


def amount(value: float, unit: str = "") -> str:
    return f"{f'{value:,.0f}' if 1000 <= abs(value) < 1e15 else f'{value:.4g}'} {unit}".strip()


def slowness(value: float, expected: float) -> str:
    """For a value that is worse than expected, in either direction."""
    speed = min(value, expected) / max(value, expected)
    return f"{1 - speed:.0%} slow" if speed > 1 / 3 else f"{amount(round(1 / speed))} times too slow"


def listed(names: Iterable[str], most: int = 3) -> str:
    names = list(dict.fromkeys(names))
    if len(names) > most:
        names[most:] = [f"{len(names) - most:,} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def also(count: int, state: str) -> str:
    return f" {count:,} related metric{' is' if count == 1 else 's are'} {state} too." if count else ""
