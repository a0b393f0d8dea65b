from __future__ import annotations

from typing import Annotated

import typer

from benchhound.cli import options
from benchhound.cli.output import print_json


def explain(
    log: Annotated[str, typer.Argument(metavar="LOG", help="A job's, NCCL's or the kernel's log; - for stdin.")],
    json: options.Json = False,
) -> None:
    """Find the first real cause in a failure log, and say what to do next.

    \b
    benchhound explain slurm-1234.out
    dmesg | benchhound explain -
    """
    from benchhound.node.logs import clues
    from benchhound.report import explanation
    from benchhound.store import logs

    found = clues.scan(logs.chunks(log))
    if json:
        print_json(explanation.to_json(found))
    else:
        explanation.show(found)
    raise typer.Exit(1 if found.causes else 3)
