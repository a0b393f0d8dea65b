"""Lists every expected (node, device, case) before anything is measured."""

from __future__ import annotations

from dataclasses import replace
from itertools import count

from benchhound.plan import devices
from benchhound.record import Case, Inventory, Outcome, Problem, Workload


def expand(workloads: list[Workload], node: str, inventory: Inventory) -> list[Case]:
    cases, steps = [], count()
    # Repeats are the outer loop, so that a drifting machine treats all workloads alike.
    for repeat in range(max(workload.repeat for workload in workloads)):
        for index, workload in enumerate(workloads):
            if repeat >= workload.repeat:
                continue
            together = next(steps)
            targets = devices.select(workload.device, workload.scope, inventory)
            for device, blocked in sorted(targets, key=lambda target: not target[0].is_gpu):
                # A busy CPU would starve the threads that feed the GPUs.
                alone = workload.scope == "devices_in_turn" or not device.is_gpu
                name = f"{node}/{index + 1:02}-{workload.benchmark}-{device.id}-{repeat}"
                cases.append(Case(name, node, index, device, repeat, next(steps) if alone else together, blocked))
    return cases


def relocate(case: Case, inventory: Inventory) -> Case:
    """The same case on a node as it is now. GPUs are found again by UUID, since their order can change."""
    if case.blocked or not case.device.is_gpu:
        return case
    for gpu in inventory.gpus:
        if gpu.id == case.device.id:
            return replace(case, device=gpu)
    gone = Problem(Outcome.LOST, "gpu_gone", f"{case.device.id} was there when the run began, and is not now.")
    return replace(case, blocked=inventory.gpu_problem or gone)
