"""Real git repositories to bisect."""

import os
import subprocess
import textwrap

_IDENTITY = {"NAME": "Test Suite", "EMAIL": "tests@example.invalid"}
_ENV = {
    **os.environ,
    **{f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in _IDENTITY.items()},
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ALLOW_PROTOCOL": "file",
}


class Repo:
    def __init__(self, path):
        self.path = path
        self.commits = []
        path.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments, **env):
        argv = ["git", "-C", self.path, *arguments]
        return subprocess.run(argv, env=_ENV | env, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, files=None, subject=None, time=None):
        for name, text in (files or {}).items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(textwrap.dedent(text))
        self.git("add", "--all")
        dated = {"GIT_COMMITTER_DATE": time} if time else {}
        self.git("commit", "--quiet", "--allow-empty", "-m", subject or f"Change {len(self.commits)}", **dated)
        self.commits.append(self.git("rev-parse", "HEAD"))
        return self.commits[-1]

    @property
    def ends(self):
        return "--repo", self.path, "--good", self.commits[0], "--bad", self.commits[-1]


def snapshot(folder):
    """Every file below a folder, with its size and time."""
    return {path: (path.lstat().st_size, path.lstat().st_mtime_ns) for path in folder.rglob("*") if not path.is_dir()}
