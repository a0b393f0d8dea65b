"""The cases of workloads that run across nodes: one on each node of each group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from benchhound.plan import cases, patterns
from benchhound.record import Case, Inventory, Outcome, Problem, Team, Workload

_NO_PARTNER = Problem(Outcome.UNSUPPORTED, "no_partner", "This pattern pairs nodes, and there is no second one.")


def expand(workloads: list[Workload], nodes: Mapping[str, Inventory]) -> list[Case]:
    """`nodes` are those that answered. One that cannot run a workload is left out of its groups, and says why."""
    found = []
    for repeat in range(max(workload.repeat for workload in workloads)):
        for index, workload in enumerate(workloads):
            if repeat >= workload.repeat or not (workload.mode and workload.mode.pattern):
                continue
            own = {node: alone(workload, index, node, nodes[node], repeat) for node in sorted(nodes)}
            found += [case for case in own.values() if case.blocked]
            able = {node: nodes[node] for node, case in own.items() if not case.blocked}
            rounds = patterns.rounds(workload.mode.pattern, able)
            found += [case for number, groups in enumerate(rounds) for case in of_round(own, number, groups)]
            found += [] if rounds else [replace(own[node], blocked=_NO_PARTNER) for node in able]
    return found


def alone(workload: Workload, index: int, node: str, inventory: Inventory, repeat: int = 0) -> Case:
    """The node's part in the workload, before it has a team."""
    own = cases.of_workload(workload, index, node, inventory, repeat)
    return next((case for case in own if case.blocked), own[0])


def of_round(own: Mapping[str, Case], number: int, groups: patterns.Round) -> list[Case]:
    found = []
    for index, group in enumerate(groups):
        for position, node in enumerate(group):
            case = own[node]
            team = Team(f"{case.workload}.{case.repeat}.{number}.{index}", len(group), position, number, index)
            found.append(replace(case, id=f"{case.id}-round{number}", team=team))
    return found


def by_round(planned: Iterable[Case]) -> list[list[list[Case]]]:
    """The rounds in the plan's order, each a list of teams, each a list of cases by position."""
    rounds: dict[tuple[int, int, int], dict[str, list[Case]]] = defaultdict(lambda: defaultdict(list))
    for case in planned:
        if case.team:
            rounds[case.workload, case.repeat, case.team.round][case.team.id].append(case)
    return [list(each.values()) for each in rounds.values()]
