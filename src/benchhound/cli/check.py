from __future__ import annotations

from typing import Annotated

import typer

from benchhound.cli import options
from benchhound.errors import InputError, did_you_mean


def check(
    context: typer.Context,
    level: Annotated[str, typer.Option(metavar="quick|standard|full", help="How long to burn in.")] = "quick",
    device: options.Device = "auto",
    timeout: options.Timeout = None,
    python: options.Python = None,
    output_dir: options.OutputDir = None,
    resume: options.Resume = None,
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Validate this machine: its GPUs, CPU and memory.

    \b
    benchhound check
    benchhound check --level standard --python /opt/train/bin/python
    """
    from benchhound.cli import measuring
    from benchhound.workflows import check

    if resume:
        measuring.resume(context, resume, json)
    if level not in check.LEVELS:
        raise InputError(f"--level is one of {', '.join(check.LEVELS)}.{did_you_mean(level, check.LEVELS)}")
    request = check.request(level, device, timeout)
    measuring.start("check", request, options.interpreter(python), output_dir, dry_run, json)
