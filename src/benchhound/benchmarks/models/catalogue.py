"""The built-in models and their specs. Nothing here imports torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from benchhound.benchmarks.models import interface
from benchhound.spec import Spec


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


def specs() -> list[Spec]:
    return [
        Spec(
            name,
            interface.METRICS,
            interface.PARAMS,
            needs=["torch", "transformers"],
            scope="one_device",
            timeout=3600,
            summary=model.summary,
            entry=interface.ENTRY,
        )
        for name, model in MODELS.items()
    ]
