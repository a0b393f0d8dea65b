"""Finds where a result changes along a line of candidates. A pure function of its observations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

_CONFIRMING_RUNS = 2  # of each end before the search, and of each side of the change after it


@dataclass(frozen=True)
class Observation:
    index: int
    result: str | None  # None if the candidate cannot be built or tested


@dataclass(frozen=True)
class Probe:
    index: int


@dataclass(frozen=True)
class Answer:
    status: Literal["found", "range", "not_reproduced", "inconclusive"]
    reason: str = ""
    last_good: int | None = None
    first_bad: int | None = None


def next_step(count: int, observations: Iterable[Observation]) -> Probe | Answer:
    """Candidate 0 is the good end, and `count - 1` the bad one."""
    seen: dict[int, list[str | None]] = defaultdict(list)
    for observation in observations:
        seen[observation.index].append(observation.result)
    if any(len(set(results)) > 1 for results in seen.values()):
        return Answer("inconclusive", "One commit gave different results on different runs.")
    ends = {0: "good", count - 1: "bad"}
    for index, name in ends.items():
        if None in seen[index]:
            return Answer("inconclusive", f"The {name} end cannot be built or tested.")
    if step := _confirm(seen, ends):
        return step
    good, bad = seen[0][0], seen[count - 1][0]
    if good == bad:
        return Answer("not_reproduced", "Both ends give the same result.")

    # Any third result, such as another failure, says nothing about this change.
    first_bad = min(index for index, results in seen.items() if results[:1] == [bad])
    last_good = max(index for index, results in seen.items() if results[:1] == [good] and index < first_bad)
    tried = sorted(index for index, results in seen.items() if results and last_good <= index <= first_bad)
    left, right = max(pairwise(tried), key=lambda gap: gap[1] - gap[0])
    if right - left > 1:  # the widest gap, which steps clear of a block of untestable commits
        return Probe((left + right) // 2)
    status: Literal["found", "range"] = "found" if first_bad - last_good == 1 else "range"
    return _confirm(seen, (last_good, first_bad)) or Answer(status, "", last_good, first_bad)


def _confirm(seen: dict[int, list[str | None]], indices: Iterable[int]) -> Probe | None:
    index = min(indices, key=lambda index: len(seen[index]))
    return Probe(index) if len(seen[index]) < _CONFIRMING_RUNS else None
