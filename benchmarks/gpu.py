"""Runs every GPU-marked test and prints the speed ratios, from a plain checkout with no network.

    python benchmarks/gpu.py

It installs nothing. The ratios need torch, and the tests pytest and hypothesis as well. Whatever goes through the
command line also needs benchhound's own dependencies (pyproject.toml). A package that the machine lacks can be
brought in a folder (pip install --target FOLDER NAME) and named in PYTHONPATH.
Without a GPU the tests skip and the ratios are the CPU's.
Exits 0 if all is well, 1 if a test failed or a target was missed, and 3 if something could not be run.
"""

import argparse
import contextlib
import re
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOR_TESTS = ("pytest", "hypothesis")
END = time.monotonic() + 470  # under 8 minutes in all
LONGEST_STEP = 280  # so that one that hangs leaves time for the next


def lacking(modules):
    return ", ".join(name for name in modules if not find_spec(name))


def missing_for(*argv):
    """Which package a command lacks, if any. Each imports few of benchhound's dependencies, so it is tried."""
    with contextlib.suppress(subprocess.TimeoutExpired):  # a hang is for the tests to show
        said = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, timeout=30).stderr
        return next(iter(re.findall(r"No module named '[\w.]+'", said)), "")
    return ""


def python_with_checkout(folder):
    """An interpreter that sees this one's packages and the checkout, even when it is started with -I."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    packages.mkdir(parents=True, exist_ok=True)
    (packages / "checkout.pth").write_text("\n".join([str(ROOT / "src"), *sys.path[1:]]))
    return Path(folder, "bin", "python")


def step(name, *argv):
    print(f"\n== {name}", flush=True)
    seconds = max(0, min(LONGEST_STEP, END - time.monotonic()))
    try:
        return subprocess.run(argv, cwd=ROOT, timeout=seconds).returncode
    except subprocess.TimeoutExpired:
        print(f"Stopped after {seconds:.0f} s.")
        return 3


def main():
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    if lacking(["torch"]):
        print("This needs torch.")
        return 3
    statuses, notes = [], []
    with tempfile.TemporaryDirectory() as folder:
        python = python_with_checkout(folder)
        no_check = missing_for(python, "-m", "benchhound", "check", "--level", "health", "-o", Path(folder, "run"))
        if absent := lacking(FOR_TESTS):
            notes.append(f"Not run, for want of {absent}: the tests.")
        else:
            # Only these files, since others import packages that no GPU test needs.
            marked = [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if "mark.gpu" in path.read_text()]
            options = ("-q", "-ra", "--tb=short", "-m", "gpu", "-o", "addopts=--import-mode=importlib")
            if no_check:
                notes.append(f"Not run: the test of `check`. {no_check}")
                options += ("-k", "not test_the_quick_check_passes")
            statuses.append(step("tests", python, "-m", "pytest", *options, "-p", "no:cacheprovider", *marked))
        statuses.append(step("ratios", python, "benchmarks/hardware_ratios.py"))
        if no_list := missing_for(python, "-m", "benchhound", "list", "--json"):
            notes.append(f"Not run: the speed of `list`. {no_list}")
        else:
            statuses.append(step("list", python, "benchmarks/list_speed.py"))
    print("", *notes, sep="\n")
    return 1 if set(statuses) - {0, 3} else 3 if notes or 3 in statuses else 0


if __name__ == "__main__":
    sys.exit(main())
