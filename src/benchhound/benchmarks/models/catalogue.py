"""The built-in models and their specs. Nothing here imports torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from benchhound.spec import Metric, Param, Spec


@dataclass(frozen=True)
class LanguageModel:
    """A transformers architecture, built from its config with random weights."""

    summary: str
    architecture: str
    config: dict[str, Any] = field(default_factory=dict)
    tiny: dict[str, Any] = field(default_factory=dict)  # laid over the config for --size tiny
    batch: tuple[int, int] = (1, 1)  # train, eval
    length: tuple[int, int] = (512, 512)  # train, eval
    optimizer: str = "Adam"


_TINY = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 512,
}

MODELS = {
    "llama_v2_7b_16h": LanguageModel(
        "Llama 2 7B cut to 16 layers, as a causal language model.",
        "LlamaForCausalLM",
        config={"num_hidden_layers": 16, "use_cache": False},
        tiny={**_TINY, "num_key_value_heads": 4},
        length=(128, 512),
        optimizer="SGD",
    ),
    "hf_Bert": LanguageModel("BERT base, as a masked language model.", "BertForMaskedLM", tiny=_TINY, batch=(4, 1)),
}

_PARAMS = [
    Param("test", "eval", "Inference, or a whole training step.", choices=["eval", "train"]),
    Param("bs", None, "Batch size (the model's own).", int, minimum=1),
    Param("precision", None, "fp16 for eval on a GPU, otherwise fp32.", choices=["fp32", "tf32", "fp16", "bf16"]),
    Param("size", "full", "tiny keeps the architecture and shrinks it.", choices=["full", "tiny"]),
    Param("accuracy", False, "Check the answers instead of timing them."),
    Param("compile", False, "Run under torch.compile."),
    Param("num_warmup", 3, "Untimed steps.", minimum=0),
    Param("num_steps", 10, "Timed steps.", minimum=1),
]
_METRICS = [
    Metric("latency", "ms", "lower"),
    Metric("throughput", "samples/s", "higher"),
    Metric("peak_memory", "GB", "lower"),
    Metric("accuracy"),
]


def specs() -> list[Spec]:
    return [
        Spec(
            name,
            _METRICS,
            _PARAMS,
            needs=["torch", "transformers"],
            scope="one_device",
            timeout=3600,
            summary=model.summary,
            entry="benchhound.benchmarks.models.loop:run",
        )
        for name, model in MODELS.items()
    ]
