"""The two terminal streams: progress goes to stderr and the result to stdout."""

from __future__ import annotations

import sys

from rich.console import Console
from rich.text import Text

from benchhound.report import words

STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}
_LOG_WIDTH = 110


def open_console(stderr: bool = False) -> Console:
    # No markup, emoji or highlighting: much of what is printed is other people's text.
    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr,
        markup=False,
        emoji=False,
        highlight=False,
        width=None if terminal else _LOG_WIDTH,
        force_interactive=None if terminal else False,  # FORCE_COLOR may colour a log, but must not redraw in it
    )


def line(console: Console, *parts: str | tuple[str, str]) -> None:
    """Never broken in the middle, so that paths and commands can be copied."""
    pieces = [(words.plain(part), "") if isinstance(part, str) else (words.plain(part[0]), part[1]) for part in parts]
    console.print(Text.assemble(*pieces), soft_wrap=True)
