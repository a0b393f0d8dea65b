"""Lists every expected (node, device, case) before anything is measured."""

from __future__ import annotations

from dataclasses import replace
from itertools import count

from benchhound.plan import devices
from benchhound.record import Case, DeviceInfo, Inventory, Outcome, Problem, Workload


def expand(workloads: list[Workload], node: str, inventory: Inventory) -> list[Case]:
    cases, steps = [], count()
    # Repeats are the outer loop, so that a drifting machine treats all workloads alike.
    for repeat in range(max(workload.repeat for workload in workloads)):
        for index, workload in enumerate(workloads):
            if repeat >= workload.repeat:
                continue
            together = next(steps)
            targets = devices.select(workload.device, workload.scope, inventory)
            gpus = [device for device, blocked in targets if device.is_gpu and not blocked]
            whole = _as_one(gpus) if gpus and workload.scope == "all_devices" else None
            if whole:
                targets = [(whole, None), *(target for target in targets if target[0] not in gpus)]
            for device, blocked in sorted(targets, key=lambda target: not target[0].is_gpu):
                # A busy CPU would starve the threads that feed the GPUs.
                alone = workload.scope == "devices_in_turn" or not device.is_gpu
                name = f"{node}/{index + 1:02}-{workload.benchmark}-{device.id}-{repeat}"
                step = next(steps) if alone else together
                cases.append(Case(name, node, index, device, repeat, step, blocked, gpus if device is whole else []))
    return cases


def relocate(case: Case, inventory: Inventory) -> Case:
    """The same case on a node as it is now. GPUs are found again by UUID, since their order can change."""
    if case.blocked or not case.device.is_gpu:
        return case
    present = {gpu.id: gpu for gpu in inventory.gpus}
    for gpu in case.group or [case.device]:
        if gpu.id not in present:
            gone = Problem(Outcome.LOST, "gpu_gone", f"{gpu.id} was there when the run began, and is not now.")
            # Lost whatever the reason, so that resuming again, once that is mended, runs it.
            return replace(case, blocked=replace(inventory.gpu_problem or gone, outcome=Outcome.LOST))
    group = [present[gpu.id] for gpu in case.group]
    return replace(case, device=_as_one(group) if group else present[case.device.id], group=group)


def _as_one(gpus: list[DeviceInfo]) -> DeviceInfo:
    """Stands for the whole group, so that its failure is not laid on whichever GPU comes first."""
    return DeviceInfo("gpus", gpus[0].kind, mask=",".join(gpu.mask for gpu in gpus))
