"""Finds benchmarks: built in, offered by an installed package, or in a user's file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

import benchhound.benchmarks
from benchhound.benchmarks.models import catalogue as models
from benchhound.errors import InputError, did_you_mean
from benchhound.plan.source import read_specs
from benchhound.spec import ENGINE, Param, Spec

ENTRY_POINTS = "benchhound.benchmarks"
# Each folder's engine. Where two hold a benchmark of one name, the first is the default.
_FOLDERS = {"hardware": "native", "tools": "tool", "health": ""}


class Catalogue:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}  # users' sources by module name; these travel with the job

    def all(self) -> list[Spec]:
        """A benchmark with two engines is here twice, the default first."""
        return [*built_in(), *self._installed()]

    def find(self, name: str) -> list[Spec]:
        """By name (its default engine), or as `FILE.py` (every benchmark in it) or `FILE.py:NAME`."""
        file, _, inner = name.rpartition(".py:")
        if name.endswith(".py"):
            return self._read(Path(name))
        specs = self._read(Path(f"{file}.py")) if file else built_in()
        if not file and all(spec.name != inner for spec in specs):
            specs = self.all()  # only now, so that a broken plug-in cannot stop a built-in benchmark
        for spec in specs:
            if spec.name == inner:
                return [spec]
        hint = did_you_mean(inner, (spec.name for spec in specs))
        raise InputError(f"There is no benchmark '{inner}'.{hint} `benchhound list` shows them all.")

    def _read(self, path: Path) -> list[Spec]:
        import hashlib  # loads OpenSSL, which the built-in benchmarks can do without

        try:
            source = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read the benchmark file {path}: {error.strerror}.") from error
        # Named by content, so that a file called torch.py or json.py shadows nothing.
        module = f"benchhound_user_{hashlib.sha256(source).hexdigest()[:12]}"
        specs = read_specs(source, str(path), module)
        if not specs:
            raise InputError(f"{path} holds no benchmark. Mark a top-level function with @benchmark(...).")
        self.files[module] = source
        return specs

    def _installed(self) -> list[Spec]:
        from importlib.metadata import entry_points  # slow to import, and most runs never get here

        modules = sorted({point.module for point in entry_points(group=ENTRY_POINTS)})
        return [spec for module in modules for spec in self._read(_locate(module))]


@cache
def built_in() -> Sequence[Spec]:
    root = Path(benchhound.benchmarks.__file__).parent
    specs = [
        replace(spec, engine=engine)
        for folder, engine in _FOLDERS.items()
        for path in sorted((root / folder).glob("*.py"))
        if b"@benchmark(" in (source := path.read_bytes())
        for spec in read_specs(source, str(path), f"benchhound.benchmarks.{folder}.{path.stem}")
    ]
    specs.sort(key=lambda spec: (not spec.engine, spec.name))
    return (*(_naming_its_engine(spec, specs) for spec in specs), *models.specs())


def engines(spec: Spec) -> dict[str, Spec]:
    """The implementations of a benchmark, the default first. Only a built-in hardware benchmark has any."""
    return {other.engine: other for other in built_in() if spec.engine and other.name == spec.name}


def _naming_its_engine(spec: Spec, specs: Sequence[Spec]) -> Spec:
    if not spec.engine:
        return spec
    choices = [other.engine for other in specs if other.name == spec.name]
    return replace(spec, params=[*spec.params, Param(ENGINE, spec.engine, "What measures.", choices=choices)])


def _locate(module: str) -> Path:
    """A module's file, found without importing the packages above it."""
    top, *rest = module.split(".")
    found = find_spec(top)
    for part in rest:
        found = found and PathFinder.find_spec(part, list(found.submodule_search_locations or []))
    if not found or not found.origin:
        raise InputError(f"The entry point '{module}' in '{ENTRY_POINTS}' names no module. Reinstall its package.")
    return Path(found.origin)
