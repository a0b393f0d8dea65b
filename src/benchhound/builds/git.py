"""Reads the user's repository, and makes checkouts that borrow its objects without writing to it."""

from __future__ import annotations

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from benchhound.errors import InputError

_TIMEOUT = 1800.0
# Set inside a git hook, these would aim every command at the user's own checkout.
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_OFFLINE = {"GIT_ALLOW_PROTOCOL": "file", "GIT_LFS_SKIP_SMUDGE": "1", "GIT_OPTIONAL_LOCKS": "0"}


class GitError(Exception):
    pass


@dataclass(frozen=True)
class Commit:
    id: str
    parents: list[str]
    author: str
    time: str  # the committer's, in ISO 8601
    subject: str


class Repository:
    def __init__(self, path: Path) -> None:
        try:
            self.git_dir = Path(_git(path, "rev-parse", "--absolute-git-dir"))
            bare = _git(path, "rev-parse", "--is-inside-work-tree") != "true"
            self.path = self.git_dir if bare else Path(_git(path, "rev-parse", "--show-toplevel"))
        except GitError as error:
            raise InputError(f"--repo {path}: {error}") from error

    def resolve(self, revision: str, flag: str) -> str:
        try:
            return _git(self.path, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except GitError as error:
            raise InputError(f"{flag} {revision}: no such commit in {self.path}. Fetch it first.") from error

    def line(self, good: str, bad: str) -> list[Commit]:
        """A chain of parents from `good` to `bad`, by first parents wherever those lead back to `good`."""
        if good == bad:
            raise InputError("--good and --bad are the same commit.")
        between = {commit.id: commit for commit in self._log("--ancestry-path", f"{good}..{bad}")}
        if not between:
            swapped = self._log("-1", "--ancestry-path", f"{bad}..{good}")
            remedy = "Swap them." if swapped else "Use their merge base as --good, or fetch the missing history."
            raise InputError(f"--good {good[:10]} is not an ancestor of --bad {bad[:10]}. {remedy}")
        between[good] = self._log("-1", good)[0]
        chain = [between[bad]]
        while chain[-1].id != good:
            chain.append(next(between[parent] for parent in chain[-1].parents if parent in between))
        return chain[::-1]

    def check_out(self, commit: str, target: Path) -> None:
        """Not a `git worktree`, which would register itself in the user's repository."""
        common = self.path / _git(self.path, "rev-parse", "--git-common-dir")
        target.mkdir(parents=True, exist_ok=True)
        _git(target, "init", "--quiet", "--template=", *(["--object-format=sha256"] if len(commit) == 64 else []))
        (target / ".git/objects/info/alternates").write_bytes(bytes(common / "objects") + b"\n")
        if (common / "shallow").exists():
            shutil.copyfile(common / "shallow", target / ".git/shallow")
        # Builds derive their version from tags.
        tags = _git(self.path, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        (target / ".git/packed-refs").write_bytes(os.fsencode(tags + "\n" if tags else ""))
        _git(target, "checkout", "--quiet", "--detach", commit)
        if (target / ".gitmodules").exists():
            self._check_out_submodules(commit, target)

    def _check_out_submodules(self, commit: str, target: Path) -> None:
        for entry in _git(target, "ls-tree", "-r", "-z", commit).split("\0"):
            details, _, path = entry.partition("\t")
            if details.startswith("160000") and (self.path / path / ".git").exists():
                try:
                    Repository(self.path / path).check_out(details.split()[2], target / path)
                except (GitError, InputError) as error:
                    raise GitError(f"submodule {path}: {error}") from error

    def _log(self, *selection: str) -> list[Commit]:
        layout = "--format=%H%n%P%n%an <%ae>%n%cI%n%s"
        text = _git(self.path, "log", "-z", "--no-show-signature", layout, *selection, "--")
        entries = (entry.split("\n", 4) for entry in text.split("\0") if entry)
        return [Commit(sha, parents.split(), author, time, subject) for sha, parents, author, time, subject in entries]


def _git(directory: Path, *arguments: str) -> str:
    env = {name: value for name, value in os.environ.items() if name not in _REDIRECTS} | _OFFLINE
    argv = ["git", "-C", str(directory), "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT)
    except FileNotFoundError:
        raise InputError("git is not on the PATH. Install it.") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"git {arguments[0]} took more than {_TIMEOUT:g} s.") from None
    if done.returncode:
        raise GitError(os.fsdecode(done.stderr).strip().partition("\n")[0].removeprefix("fatal: "))
    return os.fsdecode(done.stdout).removesuffix("\n")
