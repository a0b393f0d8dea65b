from __future__ import annotations

import math
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from benchhound import Context, Metric, Param, WrongAnswer, benchmark
from benchhound.benchmarks.params.shared import BIN_DIR
from benchhound.benchmarks.tools import runner
from benchhound.benchmarks.tools.reading import Reading, Unreadable, number
from benchhound.node.context import Failure
from benchhound.record import Outcome

GPU_BURN = runner.Tool("Build github.com/wilicc/gpu-burn and give -p bin_dir= its folder.")


@benchmark(
    "gpu-burn",
    params=[
        Param("time", 10.0, "Seconds of load, rounded up.", minimum=1),
        Param("doubles", False, "Use fp64."),
        Param("tensor_core", False, "Use tensor cores."),
        Param("memory", None, "Percent of free memory to fill (90).", int, minimum=1, maximum=95),
        BIN_DIR,
    ],
    metrics=[
        Metric("gpu_<N>_pass", better="higher", may_be_zero=True),
        Metric("abort", better="lower", may_be_zero=True),
        Metric("time", "s"),
        Metric("flops", "GFLOPS", "higher"),
    ],
    timeout=300,
    verified="The program compares repeats of one product. A GPU that it calls FAULTY, whose worker died or hung, "
    "or that finished no product fails, though the program exits 0.",
)
def gpu_burn(
    ctx: Context, time: float, doubles: bool, tensor_core: bool, memory: int | None, bin_dir: str | None
) -> None:
    """Burn in each GPU with the gpu_burn program."""
    program = runner.Program(ctx, GPU_BURN, "gpu_burn", bin_dir)
    # One process for each GPU, which sees that GPU alone, so a fault is pinned on a UUID.
    indices = [gpu.index for gpu in runner.gpus(ctx, program)]
    ctx.report("abort", 1)  # stands unless the burn reaches its end
    # It loads its compare kernel from the working directory, and misreads a -c path that has "-d" or "-l" in it.
    folder = Path(program.path).resolve().parent
    program.run(argv(time, doubles, tensor_core, memory), lambda text: parse(text, indices), cwd=folder)
    ctx.report("time", math.ceil(time))


def argv(time: float, doubles: bool, tensor_core: bool, memory: int | None) -> list[str]:
    options = [*["-d"] * doubles, *["-tc"] * tensor_core, *(["-m", f"{memory}%"] if memory else [])]
    return [*options, str(math.ceil(time))]


def parse(text: str, indices: Sequence[int]) -> Reading:
    """`indices` are the node's numbers for the GPUs that the program counts from 0."""
    verdicts = re.findall(r"^\s*GPU \d+: (OK|FAULTY)\s*$", text, re.M)
    progress = [
        (done.split(" - "), errors.split(" - "))
        for done, errors in re.findall(r"proc'd: ([^\r\n]*?)errors: ([^\r\n]*?)temps:", text)
        if done.count(" - ") == errors.count(" - ") == len(indices) - 1
    ]
    finished = len(verdicts) == len(indices) and bool(progress)
    reading, failures, rates = Reading({"abort": int(not finished)}), [], []
    for position, index in enumerate(indices):
        counts = " ".join(errors[position] for _, errors in progress)
        own = [number(rate) for done, _ in progress for rate in re.findall(r"\((\S+) Gflop/s", done[position])]
        failure: Failure | None = None
        alive, died, _ = counts.partition("DIED")  # the count of errors that follows a death means nothing
        if "WARNING" in alive or (finished and not died and verdicts[position] == "FAULTY"):
            failure = WrongAnswer(f"gpu_burn found wrong results on GPU {index}.")
        elif died:
            failure = Failure(f"gpu_burn's worker on GPU {index} died.", Outcome.CRASHED, "device_error")
        elif len(verdicts) == len(indices) and not any(own):
            message = f"gpu_burn finished no product on GPU {index}. Raise -p time."
            failure = Failure(message, Outcome.ERROR, "no_work")
        elif finished and (stall := _stall(text)):
            message = f"gpu_burn made no progress on GPU {index} after {stall:g}% of the burn."
            failure = Failure(message, Outcome.ERROR, "device_error")
        if failure or finished:
            reading.metrics[f"gpu_{index}_pass"] = int(not failure)
        failures += [failure] if failure else []
        rates += [rate for rate in own if rate]
    if failures:
        reading.failure = failures[0]
    elif not finished:
        raise Unreadable(f"it ends with {len(verdicts)} verdicts, not {len(indices)}")
    else:
        reading.metrics["flops"] = statistics.median_low(rates)
    return reading


def _stall(text: str) -> float | None:
    """The percent at which progress stopped, if the silence at the end was far longer than any before it."""
    marks = [0.0, *(float(mark) for mark in re.findall(r"([0-9]{1,3}\.[0-9])% +proc'd", text))]
    longest = max((later - earlier for earlier, later in zip(marks, marks[1:])), default=100)
    return marks[-1] if 100 - marks[-1] > 3 * longest + 5 else None
