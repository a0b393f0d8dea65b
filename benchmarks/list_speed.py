"""`benchhound list` against one `import torch`, in CPU time, interleaved. The target is 20% or less.

python benchmarks/list_speed.py
"""

import json
import resource
import statistics
import subprocess
import sys

ROUNDS = 7
TARGET = 0.20
REFERENCE = "import torch"
COMMANDS = {
    REFERENCE: ["-c", "import torch"],
    "benchhound list": ["-m", "benchhound", "list"],
    "benchhound list --json": ["-m", "benchhound", "list", "--json"],
}


def run(arguments: list[str]) -> tuple[float, bytes]:
    """CPU seconds, which a busy machine disturbs far less than wall time, and the output."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, output


def main() -> int:
    warm_up = {name: run(arguments)[1] for name, arguments in COMMANDS.items()}
    print(f"{len(json.loads(warm_up['benchhound list --json'])['benchmarks'])} benchmarks, {ROUNDS} rounds")
    rounds = [{name: run(arguments)[0] for name, arguments in COMMANDS.items()} for _ in range(ROUNDS)]
    shares = {name: statistics.median(each[name] / each[REFERENCE] for each in rounds) for name in COMMANDS}
    for name, share in shares.items():
        print(f"{name:<24}{statistics.median(each[name] for each in rounds):7.3f} s{share:8.1%}")
    return int(any(share > TARGET for name, share in shares.items() if name != REFERENCE))


if __name__ == "__main__":
    sys.exit(main())
