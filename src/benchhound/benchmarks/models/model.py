"""All that the shared loop knows about a model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

import torch


@dataclass(frozen=True)
class Model:
    module: torch.nn.Module
    inputs: dict[str, torch.Tensor]
    batch_size: int
    # Both take what the module returns.
    output: Callable[[Any], torch.Tensor]
    loss: Callable[[Any], torch.Tensor]
    optimizer: Callable[[], torch.optim.Optimizer]
