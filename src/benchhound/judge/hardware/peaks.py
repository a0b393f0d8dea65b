"""Published figures for common data-centre GPUs: dense TFLOPS, and GB/s.

`peak` is the data sheet's. `achieved` is what someone has published for healthy cards, with where;
a floor comes only from such a figure. Keys: a precision ("16" is fp16 and bf16), "memory" for a copy
within the device, and "busbw" for a large all-reduce among eight GPUs.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

DATA_SHEETS = "data sheet, as tabulated in stas00/ml-engineering and winston-zhang-orz/gpu-specs"
_AZURE = "microsoft/superbench-results"
_AZURE_FLOOR = "Azure/azurehpc-health-checks"
_BOOK = "stas00/ml-engineering"
_DCGM = "NVIDIA/DCGM"
_FRYER = "huggingface/gpu-fryer"


@dataclass(frozen=True)
class Model:
    name: str
    pattern: str  # of the name that the driver gives
    peak: dict[str, float]
    achieved: dict[str, tuple[float, str]] = field(default_factory=dict)
    nvlinks: int = 0


_A100 = {"fp32": 19.5, "tf32": 156, "16": 312}
_HOPPER = {"fp32": 67.0, "tf32": 495, "16": 989, "fp8": 1979}

MODELS = (
    Model(
        "V100 SXM2",
        r"V100-SXM2-\d+GB",
        {"fp32": 15.7, "16": 125, "memory": 900},
        {"memory": (731, _AZURE), "busbw": (110, _AZURE_FLOOR)},  # the first is of a PCIe card, with the same memory
        nvlinks=6,
    ),
    Model("T4", r"T4", {"fp32": 8.1, "16": 65, "memory": 300}, {"memory": (183, _DCGM)}),
    Model("A10", r"A10", {"fp32": 31.2, "tf32": 62.5, "16": 125, "memory": 600}, {"memory": (481, _DCGM)}),
    Model(
        "A100 SXM 40 GB",
        r"A100-SXM4-40GB",
        {**_A100, "memory": 1555},
        {
            "fp32": (18.4, _AZURE),
            "tf32": (128, _AZURE),
            "16": (266, _AZURE),
            "memory": (1156, _AZURE),
            "busbw": (228, _AZURE_FLOOR),
        },
        nvlinks=12,
    ),
    Model(
        "A100 SXM 80 GB",
        r"A100-SXM4-80GB",
        {**_A100, "memory": 2039},
        {"16": (261, _AZURE), "memory": (1371, _AZURE), "busbw": (228, _AZURE_FLOOR)},
        nvlinks=12,
    ),
    Model("L4", r"L4", {"fp32": 30.3, "tf32": 60, "16": 121, "fp8": 242, "memory": 300}, {"memory": (199, _DCGM)}),
    Model("L40S", r"L40S", {"fp32": 91.6, "tf32": 183, "16": 362, "fp8": 733, "memory": 864}, {"memory": (525, _DCGM)}),
    Model(
        "H100 PCIe",
        r"H100 PCIe",
        {"fp32": 51, "tf32": 378, "16": 756, "fp8": 1513, "memory": 2000},
        {"memory": (1639, _DCGM)},
    ),
    Model(
        "H100 SXM",
        r"H100 80GB HBM3",
        {**_HOPPER, "memory": 3350},
        {"16": (730, _FRYER), "fp8": (1403, _BOOK), "memory": (2540, _DCGM), "busbw": (460, _AZURE_FLOOR)},
        nvlinks=18,
    ),
    Model(
        "H200 SXM",
        r"H200",
        {**_HOPPER, "memory": 4800},
        {"16": (795, _BOOK), "fp8": (1453, _BOOK), "memory": (3110, _DCGM), "busbw": (431, _AZURE_FLOOR)},
        nvlinks=18,
    ),
    Model(
        "B200",
        r"B200",
        {"fp32": 80, "tf32": 1125, "16": 2250, "fp8": 4500, "memory": 8000},
        {"16": (1745, _BOOK), "fp8": (3433, _BOOK), "memory": (5430, _DCGM), "busbw": (682, _BOOK)},
        nvlinks=18,
    ),
    Model(
        "MI300X",
        r"MI300X( OAM)?",
        {"fp32": 163, "tf32": 654, "16": 1307, "fp8": 2610, "memory": 5300},
        {"16": (668, _BOOK), "busbw": (313, _BOOK)},
    ),
)


def find(gpu_model: str) -> Model | None:
    """The whole name must match: an A10G is no A10, and a MIG slice is not its card."""
    name = re.sub(r"^(NVIDIA |Tesla |AMD |Instinct )*", "", gpu_model.strip())
    return next((model for model in MODELS if re.fullmatch(model.pattern, name)), None)
