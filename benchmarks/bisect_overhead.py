"""What bisect itself adds to a run and to a build, against the same commands run bare.

python benchmarks/bisect_overhead.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

COMMITS, FILES = 64, 50
# Logs when it ran, and prints a number that is noisy enough to need a few hundred runs.
WORKLOAD = 'date +%s.%N >> "$STAMPS"; echo $(($(cat level) + $(od -An -N1 -tu1 /dev/urandom) % 10))'


def make_repository(path):
    identity = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid")
    subprocess.run(["git", "init", "--quiet", path], check=True)
    for number in range(COMMITS):
        for name in range(FILES):
            (path / f"module_{name}.py").write_text(f"VERSION = {number if name == number % FILES else 0}\n" * 100)
        (path / "level").write_text("108" if number >= 40 else "100")
        subprocess.run(["git", "add", "--all"], cwd=path, check=True)
        subprocess.run(["git", *identity, "commit", "--quiet", "-m", str(number)], cwd=path, check=True)


def gaps(stamps):
    """From the start of one run to the start of the next, which takes in everything done between them."""
    return [later - earlier for earlier, later in pairwise(map(float, stamps.read_text().split()))]


def main():
    with tempfile.TemporaryDirectory() as scratch:
        repository, search, bare, driven = (Path(scratch, name) for name in ("repo", "search", "bare", "driven"))
        make_repository(repository)
        for _ in range(200):
            subprocess.run(
                WORKLOAD, shell=True, cwd=repository, env={**os.environ, "STAMPS": str(bare)}, capture_output=True
            )
        ends = ("--repo", repository, "--good", f"HEAD~{COMMITS - 1}", "--bad", "HEAD")
        start = time.monotonic()
        subprocess.run(
            [sys.executable, "-m", "benchhound", "bisect", *ends, "--command", WORKLOAD, "-o", search],
            env={**os.environ, "STAMPS": str(driven)},
            capture_output=True,
            check=True,
        )
        total = time.monotonic() - start
        entries = map(json.loads, (search / "observations.jsonl").read_text().splitlines())
        builds = [entry["seconds"] for entry in entries if entry["kind"] == "build"]
        alone, within = median(gaps(bare)), median(gaps(driven))
        print(f"a run:   {alone * 1e3:.1f} ms bare, {within * 1e3:.1f} ms in a search ({within / alone:.1f}x)")
        print(f"         {(within - alone) * 1e3:.1f} ms added (target: under 20)")
        print(f"a build: {median(builds) * 1e3:.0f} ms for the checkout and the overlay (target: under 200)")
        print(f"in all:  {len(builds)} builds and {len(gaps(driven)) + 1} runs in {total:.1f} s")


if __name__ == "__main__":
    main()
