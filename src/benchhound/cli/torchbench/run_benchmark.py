from __future__ import annotations

import json
from pathlib import Path

from benchhound.compat.torchbench import models, regression, test_bench, userbenchmark
from benchhound.compat.torchbench.folder import Folder
from benchhound.compat.torchbench.runner import Runner, not_set_up
from benchhound.errors import InputError
from benchhound.judge.verdict import verdict_of

_USAGE = "Name a userbenchmark: test_bench, or a folder of ./userbenchmark. All that follows the name is its own."
_EXAMPLE = "benchhound torchbench run_benchmark mine --output metrics.json"


def main(arguments: list[str], runner: Runner) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(f"usage: benchhound torchbench run_benchmark NAME [ARGUMENT ...]\n\n{_USAGE}\n\n  {_EXAMPLE}")
        return 0
    if not arguments or arguments[0].startswith("-"):
        raise InputError(_USAGE)
    name, *own = arguments
    if name == test_bench.NAME:
        return _test_bench(own, runner)
    (record,) = runner.run(Folder.find(name, Path()).request("run", arguments=own), None)
    print(Path(record.log).read_text().rpartition("\n[benchhound] ")[0], end="")
    return verdict_of(record).exit_status


def _test_bench(arguments: list[str], runner: Runner) -> int:
    given = test_bench.parse(arguments)
    if given.run_bisect:
        bench = test_bench.of_keys(regression.read(given.run_bisect).details, models.HERE)
    else:
        bench = test_bench.of_flags(given, models.HERE, runner)
    request = bench.watched.request
    output = given.output or userbenchmark.stamped(userbenchmark.RESULTS / test_bench.NAME, "metrics-{}.json")
    userbenchmark.writable(output, "--output")
    logs = userbenchmark.stamped(output.parent, "output-{}") if given.debug else None
    records = None if given.dryrun else runner.run(request, logs)
    document = bench.dry_run(runner) if records is None else bench.document(records)
    userbenchmark.save(output, document)
    print(*bench.lines(records), json.dumps(document, indent=4), sep="\n")
    runner.progress.say(f"Saved to {output}")
    # A model's failure is a result: the next script in the chain is there to find it.
    return 3 if any(map(not_set_up, records or ())) else 0
