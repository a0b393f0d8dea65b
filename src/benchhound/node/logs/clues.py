"""Finds the known signatures in a log of any size, in one pass and in bounded memory."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from benchhound.node.logs import signatures
from benchhound.node.logs.signatures import NO_HANDLE, Rank

_REACH = 600  # bytes of a line that are read on either side of a key, however long the line is
_MOST_CLUES = 100
_MEMORY_KEY = "mib / "
_MEMORY = re.compile(r"\b(\d{1,9})MiB / +([1-9]\d{0,8})MiB")  # as nvidia-smi's table has it
_KEYS = [key.encode() for key in (*signatures.KEYS, _MEMORY_KEY)]
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


@dataclass
class Clue:
    cause: str
    meaning: str
    rank: Rank
    evidence: str  # the first line that shows it
    line: int
    next_step: str = ""  # where it is not the cause's own
    count: int = 1
    readings: str = ""


@dataclass
class Clues:
    causes: list[Clue] = field(default_factory=list)  # the first real one first
    warnings: list[Clue] = field(default_factory=list)
    lines: int = 0


def in_text(text: str) -> Clues:
    return scan([text.encode(errors="replace")])


def scan(chunks: Iterable[bytes]) -> Clues:
    """The chunks are UTF-8, cut anywhere."""
    found: dict[str, Clue] = {}
    fullest, counted, lines = (-1, 1), 0, 0
    for lines, text in _candidates(chunks):
        for used, total in ((int(used), int(total)) for used, total in _MEMORY.findall(text)):
            fullest = max(fullest, (used, total), key=lambda reading: reading[0] / reading[1])
        signature = signatures.of_line(text) if text else None
        if not signature:
            continue
        if clue := found.get(signature.meaning):
            clue.count += counted != lines
        elif len(found) < _MOST_CLUES or signature.rank < min(clue.rank for clue in found.values()):
            found[signature.meaning] = Clue(
                signature.cause, signature.meaning, signature.rank, text, lines, signature.next_step
            )
        counted = lines
    for clue in found.values():
        if clue.cause == NO_HANDLE and fullest[0] >= 0:
            clue.readings = f"The fullest GPU had {fullest[0]:,} of {fullest[1]:,} MiB in use."
    warnings = [clue for clue in found.values() if clue.rank is Rank.WARNING]
    return Clues(_in_order([clue for clue in found.values() if clue.rank is not Rank.WARNING]), warnings, lines)


def _in_order(found: list[Clue]) -> list[Clue]:
    known = sorted((clue for clue in found if clue.rank is not Rank.UNKNOWN), key=lambda clue: (clue.rank, clue.line))
    only_victims = bool(known) and known[0].rank >= Rank.WAITING
    return [clue for clue in found if clue.rank is Rank.UNKNOWN and only_victims and clue.line < known[0].line] + known


def _candidates(chunks: Iterable[bytes]) -> Iterator[tuple[int, str]]:
    """The number and text of each line that has a key. Last comes the count of lines, with no text."""
    held, searched, line = b"", 0, 1  # `line` is the number of the one at `searched`
    for chunk in _ended(chunks):
        held += chunk or b""
        until = len(held) if chunk is None else max(searched, len(held) - _REACH)
        for start, end in _spans(held.lower(), searched, until):
            if start > searched:
                line, searched = line + held.count(b"\n", searched, start), start
            yield line, _COLOUR.sub("", held[start:end].decode(errors="replace")).strip()
        line += held.count(b"\n", searched, until)
        dropped = max(0, until - _REACH)
        held, searched = held[dropped:], until - dropped
    yield line - (not held or held.endswith(b"\n")), ""


def _ended(chunks: Iterable[bytes]) -> Iterator[bytes | None]:
    yield from chunks
    yield None


def _spans(lower: bytes, since: int, until: int) -> list[tuple[int, int]]:
    """Around the keys that start in that range. A carriage return ends a line too, as after a progress bar."""
    spans = set()
    for key in _KEYS:
        at = since
        while (at := lower.find(key, at, until + len(key) - 1)) >= 0:
            least, most = max(0, at - _REACH), min(len(lower), at + _REACH)
            start = max(least, lower.rfind(b"\n", least, at) + 1, lower.rfind(b"\r", least, at) + 1)
            end = min(each for each in (lower.find(b"\n", at, most), lower.find(b"\r", at, most), most) if each >= 0)
            spans.add((start, end))
            at = end if end < most else at + _REACH // 2  # in a long line, the next key may have more to its right
    return sorted(spans)
