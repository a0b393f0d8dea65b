"""Parameters that several benchmarks take."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from benchhound.benchmarks.models.tables import superbench
from benchhound.spec import Param

BIN_DIR = Param("bin_dir", None, "The program's folder on the node (PATH is searched).", Path)
NUMA = Param("numa", None, "Run on the cores of this NUMA node.", int, minimum=0)
SIZE = Param("size", "full", "tiny keeps the architecture and shrinks it.", choices=["full", "tiny"])
RANKS = Param("ngpus", None, "Ranks (one for each GPU; 2 on the CPU).", int, minimum=1, maximum=64)


def byte_count(text: str) -> int:
    match = re.fullmatch(r"([1-9][0-9]{0,17})([KMG]?)", text.strip().upper())
    if not match:
        raise ValueError(f"'{text}' is not a size. Write one such as 4096, 64K, 16M or 8G.")
    return int(match[1]) << 10 * " KMG".index(match[2] or " ")


def check_byte_range(given: dict[str, Any]) -> None:
    smallest, largest = given["minbytes"], given["maxbytes"]
    if byte_count(smallest) > byte_count(smallest if largest is None else largest):
        raise ValueError(f"minbytes ({smallest}) is more than maxbytes ({largest}).")


def check_models(given: dict[str, Any]) -> None:
    """The inference engines take SuperBench's models, named without their prefix."""
    for name in given["pytorch_models"]:
        entry = superbench.MODELS.get(f"pytorch-{name}")
        if not entry:
            raise ValueError(f"there is no model '{name}'. `benchhound list 'pytorch-*'` shows them, with a prefix.")
        own = {param.name: param.default for param in entry.params}
        entry.check({**own, "seq_len": given.get("seq_length", 512), "size": given["size"]})
