"""`benchhound sb ...`: SuperBench's commands and flags."""

from __future__ import annotations

import json

import typer

from benchhound import __version__
from benchhound.cli.sb import result

app = typer.Typer(help="SuperBench's commands, flags and files.", no_args_is_help=True)
app.add_typer(result.app, name="result")


@app.command()
def version() -> None:
    """Print benchhound's version, as a JSON string."""
    print(json.dumps(__version__))
