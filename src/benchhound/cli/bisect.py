from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from benchhound.cli import options
from benchhound.cli.output import print_json
from benchhound.errors import InputError


def bisect(
    repo: Annotated[Path, typer.Option(metavar="DIR", help="The git repository. It is only read.")],
    good: Annotated[str, typer.Option(metavar="COMMIT", help="Where the workload is as it should be.")],
    bad: Annotated[str, typer.Option(metavar="COMMIT", help="A later commit, where it is not.")],
    benchmarks: options.Benchmarks = None,
    command: options.Command = None,
    build: Annotated[str | None, typer.Option(metavar="CMD", help="Shell command that builds a checkout.")] = None,
    params: options.Params = None,
    device: options.Device = "auto",
    test: options.Test = None,
    bs: options.BatchSize = None,
    precision: options.Precision = None,
    size: options.Size = None,
    accuracy: options.Accuracy = False,
    compile: options.Compile = False,
    timeout: options.Timeout = None,
    build_timeout: Annotated[float, typer.Option(metavar="SECONDS", help="Deadline for each build.")] = 21600,
    python: options.Python = None,
    output_dir: options.OutputDir = None,
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Name the commit that changed a workload's result. The same -o resumes a search.

    \b
    benchhound bisect --repo . --good v1.2 --bad main --command 'pytest -x tests/test_io.py'
    """
    from benchhound.backends.local import node_name
    from benchhound.builds.git import Repository
    from benchhound.cli import measuring
    from benchhound.plan import workloads
    from benchhound.record import Launch
    from benchhound.report import bisection
    from benchhound.report.progress import Progress
    from benchhound.store.bisection import BisectionDirectory, Question
    from benchhound.workflows.bisect import CommitSearch

    settings = options.settings(
        params, test=test, bs=bs, precision=precision, size=size, accuracy=accuracy, compile=compile
    )
    request = workloads.request(benchmarks or [], settings, command=command, device=device, timeout=timeout)
    if build is not None and not build.strip():
        raise InputError("--build is empty. Give it a shell command, or leave it out.")
    build_timeout = workloads.deadline(build_timeout, build_timeout)
    repository = Repository(repo)
    line = repository.line(repository.resolve(good, "--good"), repository.resolve(bad, "--bad"))
    wanted = [replace(workload, launch=Launch()) for workload in request.workloads]  # each commit has its own
    question = Question(
        str(repository.path), line[0].id, line[-1].id, build, wanted, options.interpreter(python), node_name()
    )
    if dry_run:
        measuring.show_plan(request, json)

    with closing(BisectionDirectory(output_dir, question)) as state, Progress() as progress:
        progress.say(f"{len(line) - 1} commits to search. To resume after an interruption, add -o {state.path}")
        result = CommitSearch(repository, line, state, request.files, build_timeout, progress).run()
    if json:
        print_json(bisection.to_json(result, state.path))
    else:
        bisection.show(result, state.path)
    raise typer.Exit(0 if result.status == "found" else 3)
