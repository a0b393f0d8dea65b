"""Builds transformers language models from their configs. Nothing is downloaded."""

from __future__ import annotations

import torch
import transformers

from benchhound.benchmarks.models.catalogue import LanguageModel
from benchhound.benchmarks.models.model import Model

_TINY_LENGTH = 32
_LEARNING_RATE = 0.001


def build(
    described: LanguageModel, train: bool, tiny: bool, batch_size: int | None, device: torch.device, dtype: torch.dtype
) -> Model:
    architecture = getattr(transformers, described.architecture)
    config = architecture.config_class(**{**described.config, **(described.tiny if tiny else {})})
    # Made in place and in the final type: a detour through fp32 on the host can take several times the memory.
    torch.set_default_dtype(dtype)
    try:
        with device:
            module = architecture(config)
    finally:
        torch.set_default_dtype(torch.float32)

    which = 0 if train else 1
    shape = (batch_size or described.batch[which], _TINY_LENGTH if tiny else described.length[which])
    names = ("input_ids", "labels") if train else ("input_ids",)
    # Adam's default epsilon is zero in fp16, which turns the first update into NaN.
    options = {"eps": 1e-4} if described.optimizer == "Adam" and dtype == torch.float16 else {}
    return Model(
        module,
        inputs={name: torch.randint(config.vocab_size, shape).to(device) for name in names},
        batch_size=shape[0],
        output=lambda result: result.logits,
        loss=lambda result: result.loss,
        optimizer=lambda weights: getattr(torch.optim, described.optimizer)(weights, lr=_LEARNING_RATE, **options),
    )
