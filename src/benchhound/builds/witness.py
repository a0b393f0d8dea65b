"""Checks that the code which ran is the commit's.

A version string proves nothing: it seldom changes between commits. So each Python process in the overlay
notes where it really imported the project's packages from.
"""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

from benchhound.builds.builder import BuildError
from benchhound.builds.git import Repository


class Witness:
    def __init__(self, place: Path, checkouts: dict[Path, Repository]) -> None:
        self._place = place.resolve()
        self._notes = self._place / "imported"
        self._checked: set[str] = set()
        self._modules = {
            path.stem: (path, repository)
            for checkout, repository in checkouts.items()
            for folder in (checkout, checkout / "src")
            for path in (*folder.glob("*.py"), *(init.parent for init in folder.glob("*/__init__.py")))
            if path.stem.isidentifier() and path.stem not in sys.stdlib_module_names
        }

    @property
    def env(self) -> dict[str, str]:
        return {"BENCHHOUND_WITNESS_NAMES": " ".join(self._modules), "BENCHHOUND_WITNESS_FILE": str(self._notes)}

    @staticmethod
    def install(site: Path) -> None:
        shutil.copyfile(Path(__file__).with_name("witness_hook.py"), site / "_benchhound_witness.py")
        (site / "benchhound_witness.pth").write_text("import _benchhound_witness\n")

    def check(self) -> None:
        if not self._notes.exists():
            return
        notes = set(self._notes.read_text(errors="surrogateescape").splitlines())
        self._notes.unlink()
        for note in sorted(notes - self._checked):
            name, _, origin = note.partition(" ")
            if name in self._modules:
                self._check_module(name, Path(origin).resolve())
            self._checked.add(note)

    def _check_module(self, name: str, origin: Path) -> None:
        source, repository = self._modules[name]
        loaded = origin.parent if origin.stem == "__init__" else origin
        if loaded == source.resolve():
            return
        pairs = [(path, loaded / path.relative_to(source)) for path in source.rglob("*.py")] or [(source, loaded)]
        common = [(ours, theirs) for ours, theirs in pairs if theirs.is_file()]
        if not loaded.is_relative_to(self._place):
            if 2 * len(common) >= len(pairs):  # otherwise it is another project's package of the same name
                raise BuildError(f"'{name}' was imported from {loaded}, not from this commit. Have --build install it.")
            return
        # A build may generate or patch a file, but what it installs must not be another commit's version.
        changed = [theirs for ours, theirs in common if theirs.read_bytes() not in (ours.read_bytes(), b"")]
        for path, stale in zip(changed, repository.has_version_of(changed) if changed else [], strict=True):
            if stale:
                raise BuildError(f"The build installed another commit's {path.name}. Clear the build's cache.")
