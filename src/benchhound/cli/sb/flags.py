"""Flags that several `sb` commands take."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

OutputDir = Annotated[
    Path | None, Option("--output-dir", metavar="DIR", help="Where to write [default: outputs/<timestamp>]")
]
