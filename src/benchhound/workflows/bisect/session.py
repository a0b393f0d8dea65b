"""A whole bisection, from its directory to its reports."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from benchhound.builds.builder import remove
from benchhound.judge.bisection.culprit import Bisection, Culprit
from benchhound.report.bisection import files
from benchhound.report.progress import Progress
from benchhound.store.bisection import BUILDS, OBSERVATIONS, BisectionDirectory
from benchhound.store.where import Where
from benchhound.workflows.bisect.bench import Bench, Limits
from benchhound.workflows.bisect.interactive import InteractiveProber
from benchhound.workflows.bisect.prober import Prober
from benchhound.workflows.bisect.targets import Target
from benchhound.workflows.fleet import Fleet


def bisect(
    target: Target,
    state: BisectionDirectory,
    where: Where,
    sources: Mapping[str, bytes],
    limits: Limits,
    reproduce: Callable[[Culprit], str],
    progress: Progress,
) -> Bisection:
    for line in state.damaged_lines:
        progress.say(f"{state.path / OBSERVATIONS}:{line} is cut off or damaged, so that step is made again.")
    with Fleet.open(replace(where, python=state.question.python), sources, state.path, progress) as fleet:
        kind = InteractiveProber if state.question.interactive else Prober
        prober = kind(state, Bench(state, fleet, limits), limits, progress)
        searched, culprits = target.search(prober, state)
    culprits = [replace(culprit, reproduce=reproduce(culprit)) for culprit in culprits]
    result = prober.conclude(searched, culprits)
    progress.status("")
    files.write(result, state.path)
    if not prober.spent:  # a larger budget can still use the builds
        remove(state.path / BUILDS)
    return result
