from __future__ import annotations

import os
import sys
import unittest

from benchhound.compat.torchbench import flags, unit_tests
from benchhound.compat.torchbench.runner import Runner
from benchhound.errors import InputError, did_you_mean


def main(arguments: list[str], runner: Runner) -> int:
    parser = flags.Parser(
        "test",
        "Test each model: test_<model>_<example|train|eval|check_device>_<device>.",
        "-k test_llama_v2_7b_16h_example_cuda",
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="TestBenchmark.TEST", help="whole names")
    add("-k", dest="patterns", action="append", default=[], help="only tests with this in their name; * is a wildcard")
    add("-v", "--verbose", dest="verbosity", action="store_const", const=2, default=1, help="name each test")
    add("-q", "--quiet", dest="verbosity", action="store_const", const=0)
    add("-f", "--failfast", action="store_true", help="stop at the first failure")
    add("--size", choices=["full", "tiny"], default="full", help="tiny shrinks each model")
    given = parser.parse_intermixed_args(arguments)

    devices = list(dict.fromkeys([*runner.devices, *filter(None, [os.environ.get("ACCELERATOR")])]))
    every = unit_tests.names(devices)
    if not (chosen := unit_tests.select(every, given.names, given.patterns)):
        asked = " ".join(given.names + given.patterns)
        on_a_gpu = unit_tests.select(unit_tests.names(["cuda"]), given.names, given.patterns)
        hint = " There is no GPU here." if on_a_gpu else did_you_mean(asked, every)
        raise InputError(f"No test matches {asked}.{hint}")
    suite = unit_tests.suite({name: every[name] for name in chosen}, given.size, _seconds(), runner)
    runner.progress.pause()
    result = unittest.TextTestRunner(sys.stderr, verbosity=given.verbosity, failfast=given.failfast).run(suite)
    if not result.wasSuccessful():
        return 1
    unmeasured = [reason for _, reason in result.skipped if reason.startswith(unit_tests.NOT_SET_UP)]
    return 3 if unmeasured or len(result.skipped) == result.testsRun else 0


def _seconds() -> float:
    text = os.environ.get("TIMEOUT") or "300"
    try:
        return float(text)
    except ValueError:
        raise InputError(f"TIMEOUT={text}: give a number of seconds.") from None
