"""`benchhound sb ...`: SuperBench's commands and flags."""

from __future__ import annotations

import typer

from benchhound import __version__
from benchhound.cli.sb import benchmark, measure, node, result
from benchhound.cli.sb.flags import Command, Form, Output, Query

app = typer.Typer(help="SuperBench's commands, flags and files.", no_args_is_help=True)
app.command(cls=Command)(measure.deploy)
app.command(cls=Command)(measure.run)
app.command("exec", cls=Command)(measure.execute)
app.add_typer(node.app, name="node")
app.add_typer(benchmark.app, name="benchmark")
app.add_typer(result.app, name="result")


@app.command(cls=Command)
def version(form: Output = Form.JSON, query: Query = None) -> None:
    """Print benchhound's version, as a JSON string.

    \b
    benchhound sb version
    """
    from benchhound.compat.superbench import printing

    print(printing.text(__version__, form.value, query), end="")
