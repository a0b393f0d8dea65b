"""The CPU time and memory of the whole `diagnose` command, against a bare `json.loads` of the same lines.

python benchmarks/diagnose_speed.py BASELINE.json
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

BARE = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"


def prepare(folder, baseline, nodes):
    """In a process of its own, since a child's peak memory starts from its parent's."""
    from simulated_fleet import simulate, widen

    means = json.loads(baseline.read_text())
    simulate(means, nodes, seed=0).write(folder / "results.jsonl")
    expected = widen(means, 1500)
    (folder / "baseline.json").write_text(json.dumps(expected))
    twice = {key: mean / 2 if "_time" in key or "_lat_" in key else mean * 2 for key, mean in expected.items()}
    (folder / "twice.json").write_text(json.dumps(twice))
    benchmarks = sorted({key.split("/")[0].split(":")[0] for key in expected})
    rules = {
        name: {
            "function": function,
            "criteria": f"lambda x: {criteria}",
            "categories": name,
            "metrics": [f"{benchmark}:*.*/.*{ending}" for benchmark in benchmarks],
        }
        for name, function, criteria, ending in (
            ("rates", "variance", "x < -0.4", "(bw|flops|iops)"),
            ("times", "variance", "x > 0.8", "(time|lat_ns)"),
            ("codes", "failure_check", "x > 0", "return_code"),
        )
    }
    (folder / "rules.yaml").write_text(json.dumps({"superbench": {"rules": rules}}))


def measure(*arguments):
    """CPU seconds and peak megabytes."""
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in (0, 1), f"{arguments} gave no verdict"
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path, help="a SuperBench baseline, for its means")
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    print(f"{'nodes':>6}  {'':12}{'CPU s':>7}{'x json.loads':>14}{'peak MB':>9}")
    for nodes in given.nodes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            writer = multiprocessing.Process(target=prepare, args=(folder, given.baseline, nodes))
            writer.start()
            writer.join()
            diagnose = ["-m", "benchhound", "diagnose", folder / "results.jsonl", "--json"]
            commands = {
                "json.loads": ["-c", BARE, folder / "results.jsonl"],
                "no rules": diagnose,
                "rules": [*diagnose, "--rules", folder / "rules.yaml", "--baseline", folder / "baseline.json"],
                "all slow": [*diagnose, "--baseline", folder / "twice.json"],
            }
            rounds = [{what: measure(*command) for what, command in commands.items()} for _ in range(given.rounds)]
        for what in commands:
            seconds = statistics.median(each[what][0] for each in rounds)
            ratio = statistics.median(each[what][0] / each["json.loads"][0] for each in rounds)
            print(f"{nodes:6}  {what:12}{seconds:7.2f}{ratio:14.2f}{max(each[what][1] for each in rounds):9.0f}")


if __name__ == "__main__":
    main()
