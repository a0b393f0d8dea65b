"""The parameters and metrics of the loop, which every model shares. Nothing here imports torch."""

from __future__ import annotations

from benchhound.spec import Metric, Param

ENTRY = "benchhound.benchmarks.models.loop:run"

PARAMS = [
    Param("test", "eval", "Inference, or a whole training step.", choices=["eval", "train"]),
    Param("bs", None, "Batch size (the model's own).", int, minimum=1),
    Param("precision", None, "fp16 for eval on a GPU, otherwise fp32.", choices=["fp32", "tf32", "fp16", "bf16"]),
    Param("size", "full", "tiny keeps the architecture and shrinks it.", choices=["full", "tiny"]),
    Param("accuracy", False, "Check the answers instead of timing them."),
    Param("compile", False, "Run under torch.compile."),
    Param("num_warmup", 3, "Untimed steps.", minimum=0),
    Param("num_steps", 10, "Timed steps.", minimum=1),
]
METRICS = [
    Metric("latency", "ms", "lower"),
    Metric("throughput", "samples/s", "higher"),
    Metric("peak_memory", "GB", "lower"),
    Metric("accuracy"),
]
