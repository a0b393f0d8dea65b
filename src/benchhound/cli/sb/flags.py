"""Flags that several `sb` commands take."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from benchhound.cli.overrides import SeveralOverrides

_OF_LOGGING = ("--debug", "--verbose", "--only-show-errors")


class Command(SeveralOverrides):
    """Every `sb` command accepts SuperBench's logging switches. The logs here are always complete."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [word for word in args if word not in _OF_LOGGING])


OutputDir = Annotated[
    Path | None, Option("--output-dir", metavar="DIR", help="Where to write [default: outputs/<timestamp>]")
]
