"""argparse, as TorchBench's scripts use it: flags may be shortened, and what is left over goes to the model."""

from __future__ import annotations

import argparse
from typing import NoReturn

from benchhound.errors import InputError


class Parser(argparse.ArgumentParser):
    def __init__(self, script: str, description: str, example: str) -> None:
        name = f"benchhound torchbench {script}"
        text = f"{description}\n\n  {name} {example}"
        super().__init__(name, description=text, formatter_class=argparse.RawDescriptionHelpFormatter)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def commas(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def batch_size(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 0 < len(text.lstrip("0")) < 18):
        raise InputError(f"--bs {text}: give a whole number from 1 up.")
    return int(text)
