from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from benchhound import Context, Metric, Param, Unsupported, benchmark
from benchhound.benchmarks.params.shared import BIN_DIR
from benchhound.benchmarks.tools import runner
from benchhound.benchmarks.tools.reading import Reading, Unreadable, entries, entry, json_object, slug
from benchhound.node.context import Failure
from benchhound.record import DeviceInfo, Outcome

DCGM = runner.Tool(
    "Install NVIDIA's package datacenter-gpu-manager and start its service, nvidia-dcgm.",
    r"version:\s*(\d\S*)",
    "--version",
)
_ROOTS = ("DCGM Diagnostic", "DCGM GPU Diagnostic")  # from version 4, and before
_STATUSES = {"pass": "pass", "warn": "warn", "fail": "fail", "skip": "skip", "skipped": "skip", "not run": "skip"}
_SEVERITY: list[object] = ["skip", "pass", "warn", None, "fail"]


@benchmark(
    "dcgm-diag",
    params=[Param("level", 1, "1 takes seconds, 2 minutes, 3 half an hour, 4 hours.", choices=[1, 2, 3, 4]), BIN_DIR],
    metrics=[Metric("gpu_<N>_pass", better="higher", may_be_zero=True), Metric("gpu_<N>_<test>_status")],
    scope="all_devices",
    timeout=lambda given: {1: 600, 2: 1800, 3: 2 * 3600, 4: 6 * 3600}[given["level"]],
    verified="Each GPU must pass at least one of DCGM's tests and fail none; above level 1, one that loads it.",
)
def dcgm_diag(ctx: Context, level: int, bin_dir: str | None) -> None:
    """NVIDIA's own diagnostic, by dcgmi diag."""
    program = runner.Program(ctx, DCGM, "dcgmi", bin_dir)
    selected = runner.gpus(ctx, program)
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # DCGM's service numbers the GPUs in its own way
    listing = runner.wait(program.start(["discovery", "-l"]))
    if listing.status:
        raise program.exited(listing, "discovery")
    ids = parse_ids(listing.text)
    if unknown := [gpu.id for gpu in selected if gpu.id not in ids]:
        raise Unsupported(f"`dcgmi discovery -l` does not list {unknown[0]}.")
    gpus = {ids[gpu.id]: gpu for gpu in selected}
    program.run(argv(level, list(gpus)), lambda text: parse(text, gpus, level), "diag")


def argv(level: int, ids: list[str]) -> list[str]:
    return ["diag", "-r", str(level), "-i", ",".join(ids), "-j"]


def parse_ids(text: str) -> dict[str, str]:
    """DCGM's number for each UUID."""
    rows = re.split(r"^\|\s*(\d+)\s*\|", text, flags=re.M)[1:]
    return {uuid: id_ for id_, row in zip(rows[::2], rows[1::2]) for uuid in re.findall(r"UUID: (GPU-[\w-]+)", row)[:1]}


def parse(text: str, gpus: Mapping[str, DeviceInfo], level: int) -> Reading:
    report = json_object(text, *_ROOTS)
    root = next(report[key] for key in _ROOTS if key in report)
    reading = Reading()
    complaints, tested = [], set()
    for category in entries(root, "test_categories"):
        for test in entries(category, "tests"):
            name = slug(str(entry(test, "name") or ""))
            if not name:
                raise Unreadable("a test has no name")
            for gpu, status, warnings in _results(test, gpus):
                metric = f"gpu_{gpu.index}_{name}_status"
                reading.metrics[metric] = max(reading.metrics.get(metric, "skip"), status, key=_SEVERITY.index)
                if status == "fail":
                    complaints.append((gpu, f"{name} failed on GPU {gpu.index} ({gpu.id}). {warnings}".strip()))
                elif status == "warn":
                    reading.facts.setdefault("warnings", []).append(f"{name} on GPU {gpu.index}: {warnings}")
                # The deployment checks look at software alone.
                elif status == "pass" and (level == 1 or entry(category, "category") != "Deployment"):
                    tested.add(gpu)
    failed = {gpu for gpu, _ in complaints}
    reading.metrics.update({f"gpu_{gpu.index}_pass": int(gpu not in failed) for gpu in tested | failed})
    error = entry(root, "runtime_error")
    if complaints or error:
        said = f"DCGM's {complaints[0][1]}" if complaints else f"DCGM could not finish: {error}"
        others = f" ({len(complaints) - 1} more failed.)" if complaints[1:] else ""
        reading.failure = Failure(said + others, Outcome.ERROR, "device_error")
    elif not reading.metrics:
        raise Unreadable("it lists no test")
    elif None not in reading.metrics.values() and (untested := [gpu for gpu in gpus.values() if gpu not in tested]):
        reading.failure = Unsupported(f"DCGM passed no test of level {level} on GPU {untested[0].index}: see the log.")
    return reading


def _results(test: Any, gpus: Mapping[str, DeviceInfo]) -> list[tuple[DeviceInfo, str | None, str]]:
    """Each GPU's status and warnings. A result that names no GPU is about all of them."""
    results = entries(test, "results")
    summary = entry(test, "test_summary")
    if _status(summary) == "fail" and "fail" not in map(_status, results):
        results = [*results, summary]
    found = []
    for result in results:
        named = [entry(result, key) for key in ("entity_id", "gpu_id", "gpu_ids") if entry(result, key) is not None]
        about_gpus = named and entry(result, "entity_group") in (None, "GPU")
        if about_gpus or not named or _status(result) == "fail":
            ids = re.findall(r"\d+", str(named[0])) if about_gpus else list(gpus)
            warnings = " ".join(str(entry(each, "warning") or each) for each in entries(result, "warnings"))
            found += [(gpus[id_], _status(result), warnings) for id_ in ids if id_ in gpus]
    return found


def _status(result: Any) -> str | None:
    return _STATUSES.get(str(entry(result, "status")).lower())
