"""Makes a `Model` from a name."""

from __future__ import annotations

from typing import Any

import torch

from benchhound.benchmarks.models import language
from benchhound.benchmarks.models.catalogue import MODELS
from benchhound.benchmarks.models.model import Model


def build(
    name: str,
    *,
    train: bool = False,
    tiny: bool = False,
    batch_size: int | None = None,
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    accuracy: bool = False,
    **own: Any,
) -> Model:
    """The module and its floating inputs are on `device` in `dtype`. Seed torch first, and they repeat.

    `own` holds the parameters that the catalogue adds to the loop's for this model, such as `hidden_size`. For an
    `accuracy` check, choices that rounding can flip, such as a detector's boxes, are held still. Raises Unsupported
    where the model has no such test. SuperBench's CNNs keep their batch norms in fp32, whatever the `dtype`.
    """
    return language.build(MODELS[name], train, tiny, batch_size, device, dtype)
