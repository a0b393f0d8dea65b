"""What SuperBench's and TorchBench's metric names mean, since their files hold neither unit nor direction."""

from __future__ import annotations

import re
from functools import lru_cache

from benchhound.record import Better

_BOOKKEEPING = (
    r"/(return_code|abort|threads|accuracy|errors|passes|tested_bytes)$|deterministic_|^[a-z]+-health/"
    r"|/(accuracy_error|fingerprint|memleak|graph_breaks|compile_time|time_to_first_batch|host_peak_memory|latency_9\d)$"
    r"|_(correctness|error_rate|pass|bs|count)$"
)
# Searched in order, in `<benchmark>/<metric>` in lower case, without annotation, run or rank. Names from before
# SuperBench 0.4, such as `gemm-flops/FP32` and `kernel-launch/event_overhead`, are here too.
_SUPERBENCH: list[tuple[str, str, Better | None]] = [
    (_BOOKKEEPING, "", None),
    (r"^gpu-burn/time$", "s", None),
    (r"^monitor/gpu_temperature", "°C", None),
    (r"^monitor/gpu_power", "W", None),
    (r"^monitor/", "", None),
    (r"^gemm-flops/(int\d.*|.*_iops)$", "GIOPS", "higher"),
    (r"^(gemm-flops|gpu-burn)/(.*_flops|(fp|tf|bf)\d+(_tc|_xdlops)?)$", "GFLOPS", "higher"),
    (r"^(cublaslt-gemm|hipblaslt-gemm|directx-gpu-core-flops)/.*_flops$", "TFLOPS", "higher"),
    (r"^(cublas|cudnn)-function/", "us", "lower"),
    (r"^kernel-launch/.*_(time|overhead)$", "ms", "lower"),
    (r"^[nr]ccl-bw/.*_time$", "us", "lower"),
    (r"^gpu-sm-copy-bw/", "GB/s", "higher"),
    (r"^gpu-stream/.*_ratio$", "%", "higher"),
    (r"^ib-loopback/ib_[a-z]+_\d+_avg", "MB/s", "higher"),
    (r"^ib-traffic/[^:]*_lat(_|:|$)", "us", "lower"),
    (r"^ib-(loopback|traffic)/", "GB/s", "higher"),
    (r"^tcp-connectivity/.*_success_rate$", "%", "higher"),
    (r"^gpcnet-network-load-test/", "x", "lower"),
    (r"^gpcnet-network-test/.*_bw_", "MiB/s", "higher"),
    (r"^gpcnet-network-test/", "us", "lower"),
    (r"^cpu-stream/.*_throughput$", "MB/s", "higher"),
    (r"^cpu-hpl/throughput$", "GFLOPS", "higher"),
    (r"^cpu-(stream|hpl)/.*time", "s", "lower"),
    (r"^(cpu-memory-bw-latency|nvbandwidth)/.*_lat$", "ns", "lower"),
    (r"^cpu-memory-bw-latency/.*_bw$", "MB/s", "higher"),
    (r"_lat_ns(_|$)", "ns", "lower"),
    (r"_iops$", "IOPS", "higher"),
    (r"^directx-gpu-encoding-latency/.*_lat$", "ms", "lower"),
    (r"[/_]fps$", "frames/s", "higher"),
    (r"^(pytorch-)?(sharding-)?matmul/(nosharding|allreduce|allgather)$|overlap/.*_cost$", "ms", "lower"),
    (r"/steptime_|_step_time|/step_times|^(pytorch-.*|.*-inference|tcp-connectivity)/.*_time", "ms", "lower"),
    (r"/throughput_(train|inference)|_(train|inference)_throughput|-ort-models/.*_throughput", "samples/s", "higher"),
    (r"(_bw|busbw|algbw)$", "GB/s", "higher"),
]
_TORCHBENCH: list[tuple[str, str, Better | None]] = [
    (r"(^|[-_])(c|g)mem$|(cpu|gpu)_peak_mem$", "GB", "lower"),
    (r"^latenc(y|ies)$|-(eval|train)-.*latency$", "ms", "lower"),
    (r"^ttfb$", "", "lower"),
    (r"^(model_)?flops$|^tflops$", "", "higher"),
]
# Any other name, by the last of these words in it: `bandwidth_test_time` is a time, and `bw_std` no bandwidth.
_WORDS = re.compile(
    r"(?<![a-z])(?:(?P<higher>bw|bandwidth|throughputs?|[gt]?flops|iops|qps|fps|[gm]bps|(?<!fan_)speed|speedup"
    r"|per_(?:[mun]?s|sec|second))"
    r"|(?P<lower>lat|latency|latencies|(?<!num_)times?|overhead|duration|seconds|ms|us|ns|peak_mem|peak_memory)"
    r"|std|stddev|stdev|variance|drop|loss)(?![a-z])"
)


def describe(key: str) -> tuple[str, Better | None]:
    """The unit ("" if unknown) and the better direction (None if there is none, or it is unknown)."""
    key = re.sub(r"/(s|sec|second)$", "_per_s", key.lower())  # a rate, not a benchmark and its metric
    if "metric=" in key:
        metric = key.rpartition("metric=")[2].partition(",")[0].strip()
        return _describe(metric, torchbench=True)
    if "/" not in key:
        return _describe(key, torchbench=True)
    benchmark = key.partition("/")[0].partition(":")[0]
    return _describe(f"{benchmark}/{re.sub(r':[0-9]+$', '', key.rpartition('/')[2])}", torchbench=False)


def is_bookkeeping(name: str) -> bool:
    """A status, a setting or a sensor, as opposed to a speed."""
    return bool(re.search(f"{_BOOKKEEPING}|^monitor/", re.sub(r":[^/]*", "", name.lower(), count=1)))


@lru_cache(maxsize=1 << 14)
def _describe(name: str, torchbench: bool) -> tuple[str, Better | None]:
    for pattern, unit, better in _TORCHBENCH if torchbench else _SUPERBENCH:
        if re.search(pattern, name):
            return unit, better
    words = [None, *(word.lastgroup for word in _WORDS.finditer(name.rpartition("/")[2]))]
    return "", "higher" if words[-1] == "higher" else "lower" if words[-1] else None
