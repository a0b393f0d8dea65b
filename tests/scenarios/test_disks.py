"""A disk that fills or turns read-only, and two runs at once, lose nothing that was measured."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.cli import require, skip_or_fail

from benchhound.store import files

pytestmark = pytest.mark.bare_node

MISHAPS = {
    "No space left on device": "subprocess.run(['sh', '-c', 'cat /dev/zero > {disk}/other'])",
    "Read-only file system": "subprocess.run(['mount', '-o', 'remount,bind,ro', '{disk}'], check=True)",
}


@pytest.fixture
def disk(hound):
    """A file system of 256 KiB that only benchhound and its children see. What it ends with is copied to `after`."""
    private = [require("unshare"), "--user", "--map-root-user", "--mount"]
    if subprocess.run([*private, "true"]).returncode:
        skip_or_fail("needs user namespaces")
    script = 'mount -t tmpfs -o size=256k tmpfs disk || exit 99; eval "$FIRST"; "$@"; s=$?; cp -r disk after; exit $s'
    hound.argv = [*private, "sh", "-c", script, "sh", *hound.argv]
    (hound.folder / "disk").mkdir()
    return hound.folder / "disk"


@pytest.mark.parametrize("error", MISHAPS)
def test_a_run_whose_disk_fails_goes_on_elsewhere(hound, disk, error):
    # The first record must be stored, or the file is open for writing and cannot be made read-only.
    waits = f"while not os.path.exists('{disk}/run/records.jsonl'): time.sleep(0.02)\ntime.sleep(0.2)\n"
    spoils = f"{waits}{MISHAPS[error].format(disk=disk)}\nctx.note(long='x' * 20_000); passes(ctx)"
    file = hound.benchmarks(first="passes(ctx)", second=spoils)
    stopped = hound("run", file, "-d", "cpu", "-o", disk / "run", "--json", env={"TMPDIR": hound.folder})

    assert stopped.status == 3
    assert f"{disk}/run: {error}" in stopped.json["error"]
    assert stopped.stderr.count("Logs are being lost") == 1
    spare = Path(re.search(r"copied to (\S+),", stopped.json["error"])[1])
    measured = (spare / "records.jsonl").read_text()
    assert [json.loads(line)["outcome"] for line in measured.splitlines()] == ["ok", "ok"]
    assert (hound.folder / "after/run/records.jsonl").read_text().startswith(measured.splitlines(True)[0])
    assert hound("run", "--resume", spare).status == 0
    assert (spare / "records.jsonl").read_text() == measured


def test_on_a_disk_that_is_already_full_nothing_runs(hound, disk):
    fill = {"FIRST": "cat /dev/zero > disk/other 2> /dev/null"}
    refused = hound("run", "--command", f"touch {hound.folder}/ran", "-o", disk / "run", env=fill)
    assert refused.status == 2
    assert "No space left on device. Choose another -o" in refused.stderr
    assert not (hound.folder / "ran").exists()
    assert not list((hound.folder / "after/run").iterdir())


def test_a_write_that_is_interrupted_leaves_the_old_file_and_nothing_else(tmp_path):
    def pieces():
        yield b"new"
        raise KeyboardInterrupt

    files.write_atomically(tmp_path / "report", "old")
    with pytest.raises(KeyboardInterrupt):
        files.write_atomically(tmp_path / "report", pieces())
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"report": "old"}


def test_two_writers_of_one_file_never_mix(tmp_path):
    def pieces():
        yield b"one " * 10_000
        files.write_atomically(tmp_path / "report", "the other")
        yield b"end"

    files.write_atomically(tmp_path / "report", pieces())
    assert (tmp_path / "report").read_text() == "one " * 10_000 + "end"


def test_runs_that_start_in_the_same_second_get_a_directory_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(files.output_directory, [None] * 8))) == len(os.listdir("outputs")) == 8  # noqa: PTH208


def test_a_second_run_into_a_directory_is_refused_while_the_first_runs_and_after(hound):
    second = f"{' '.join(hound.argv)} run --command true -o run 2> refusal; echo $?"
    assert hound("run", "--command", second, "-o", "run", "--json").record["metrics"]["value"] == 2
    assert "Another benchhound" in (hound.folder / "refusal").read_text()
    measured = (hound.folder / "run/records.jsonl").read_text()
    assert hound("run", "--command", "true", "-o", "run").status == 2
    assert (hound.folder / "run/records.jsonl").read_text() == measured
