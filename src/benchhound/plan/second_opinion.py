"""Cases added to a plan once results are in, to confirm or clear a suspect."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from benchhound.record import Case, Plan


def cases(plan: Plan, doubted: Collection[str]) -> list[Case]:
    """The workloads of the doubted cases, once more and at most once.

    On all their devices, since a GPU that runs alone is cooler and has the bus to itself.
    """
    wanted = {(case.node, case.workload) for case in plan.cases if case.id in doubted}
    wanted -= {(case.node, case.workload) for case in plan.cases if is_one(case, plan)}
    after = 1 + max((case.step for case in plan.cases), default=0)
    return [
        replace(case, id=f"{case.id}-again", repeat=plan.workloads[case.workload].repeat, step=after + case.step)
        for case in plan.cases
        if (case.node, case.workload) in wanted and case.repeat == 0 and not case.blocked
    ]


def is_one(case: Case, plan: Plan) -> bool:
    return case.repeat >= plan.workloads[case.workload].repeat
