"""Matplotlib figures as inline SVG. Importing this is slow, so do it only when there is something to draw."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from benchhound.report import words

INK, PASS, FAIL, UNSURE, ACCENT = "#808590", "#2f9e55", "#e0454c", "#c98a10", "#3b82d6"  # legible on light and dark

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "benchhound",
    "text.parse_math": False,  # a `$` in a metric's name is only a dollar sign
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
}


@contextmanager
def figure(width: float = 9, height: float = 3) -> Iterator[Figure]:
    """Draw, and call `inline`, inside this block."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type,unused-ignore]
        yield Figure((width, height), layout="constrained")


def inline(drawn: Figure) -> Markup:
    buffer = io.StringIO()
    drawn.savefig(buffer, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = buffer.getvalue()
    return Markup(words.plain(text[text.index("<svg") :]))
