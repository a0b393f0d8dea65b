"""From a userbenchmark's name to its work. `test_bench` is built in, and any other is a folder."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from benchhound.compat.torchbench import test_bench
from benchhound.compat.torchbench.folder import Folder, Measured
from benchhound.compat.torchbench.regression import Regression
from benchhound.compat.torchbench.runner import Runner
from benchhound.compat.torchbench.userbenchmark import Userbenchmark
from benchhound.errors import InputError


def by_arguments(name: str, arguments: Sequence[str], roots: Sequence[Path], runner: Runner) -> Userbenchmark:
    if name != test_bench.NAME:
        return Measured(Folder.find(name, *roots), arguments)
    given = test_bench.parse(arguments)
    if given.dryrun or given.run_bisect or given.output:
        raise InputError("--dryrun, --run-bisect and --output do not go in --userbenchmark-args.")
    return test_bench.of_flags(given, roots, runner)


def by_regression(flagged: Regression, path: Path, arguments: Sequence[str], roots: Sequence[Path]) -> Userbenchmark:
    """Only what is flagged, which is saved at `path`. test_bench's keys say all that its arguments did."""
    if flagged.name == test_bench.NAME:
        return test_bench.of_keys(flagged.details, roots)
    own = [*arguments, "--run-bisect", str(path.absolute())]
    return Measured(Folder.find(flagged.name, *roots), own, list(flagged.details))
