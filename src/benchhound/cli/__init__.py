"""Flags in, exit status out. Each command imports what it needs only when it runs."""

from __future__ import annotations

import sys
import traceback
from typing import Annotated, NoReturn

import typer

from benchhound import __version__
from benchhound.cli import baseline, bisect, check, compare, diagnose, history, listing, output, report, run, summary
from benchhound.errors import InputError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Exit status: 0 all is well, 1 a fault was found, 2 bad input, 3 could not tell.",
)
app.command("check")(check.check)
app.command("run")(run.run)
app.command("diagnose")(diagnose.diagnose)
app.command("baseline")(baseline.baseline)
app.command("summary")(summary.summary)
app.command("compare")(compare.compare)
app.command("history")(history.history)
app.command("report")(report.report)
app.command("bisect")(bisect.bisect)
app.command("list")(listing.list_benchmarks)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"benchhound {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """An AI job got slow or broke. Is it a machine or the software, and which GPU or commit?"""


def main() -> None:
    try:
        app(prog_name="benchhound")
    except InputError as error:
        _stop(str(error), 2)
    except OSError as error:
        _stop(f"{error}. What was measured so far is kept.", 3)
    except Exception as error:  # not Python's status 1, which would read as "a fault was found"
        traceback.print_exc()
        _stop(f"this is a bug in benchhound ({type(error).__name__}). Please report it with the lines above.", 3)


def _stop(message: str, status: int) -> NoReturn:
    print(f"benchhound: {message}", file=sys.stderr)
    if "--json" in sys.argv:
        output.print_json({"error": message})
    sys.exit(status)
