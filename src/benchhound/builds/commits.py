"""A place for each commit: its own checkout and its own overlay environment."""

from __future__ import annotations

import shutil
from pathlib import Path

from benchhound.builds.git import Repository
from benchhound.builds.overlay import Environment
from benchhound.record import Launch

# Whatever the user's pip configuration says, an install goes to the overlay.
_PIP_STAYS_HERE = {"PIP_USER": "0", "PIP_TARGET": "", "PIP_PREFIX": "", "PIP_PYTHON": ""}


class CommitBuilds:
    def __init__(self, repository: Repository, python: str, root: Path, from_source: bool) -> None:
        """`from_source` imports straight from the checkout, for a project with no build step."""
        self._repository = repository
        self._environment = Environment.of(python)
        self._root = root
        self._from_source = from_source

    def exists(self, commit: str) -> bool:
        return self._place(commit).is_dir()

    def prepare(self, commit: str) -> None:
        """Raises `GitError` if the commit cannot be checked out."""
        self.discard(commit)
        self._repository.check_out(commit, self._place(commit) / "checkout")
        self._environment.overlay(self._place(commit) / "env")

    def launch(self, commit: str) -> Launch:
        checkout, env = self._place(commit) / "checkout", self._place(commit) / "env"
        prepend = {"PATH": [str(env / "bin")]}
        if self._from_source:
            prepend["PYTHONPATH"] = [str(checkout), str(checkout / "src")]
        return Launch(str(env / "bin" / "python"), str(checkout), {"VIRTUAL_ENV": str(env), **_PIP_STAYS_HERE}, prepend)

    def discard(self, commit: str) -> None:
        shutil.rmtree(self._place(commit), ignore_errors=True)

    def discard_all(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)

    def _place(self, commit: str) -> Path:
        return self._root / commit[:16]
