"""The encoding of a text file, as an editor or a shell's `>` may have saved it."""

from __future__ import annotations

import codecs

SAMPLE_BYTES = 1024


def encoding(start: bytes) -> str:
    """Each of these codecs drops the byte-order mark."""
    start = start[:SAMPLE_BYTES]
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # With no mark, every other byte of plain text is zero. A log that was truncated in use starts with zeros alone.
    even, odd = start[::2].count(0), start[1::2].count(0)
    return "utf-8-sig" if abs(even - odd) <= len(start) / 4 else "utf-16-le" if odd > even else "utf-16-be"


def entries(data: bytes) -> list[str]:
    """The lines of a small list, without comments, blank lines and stray spaces."""
    lines = data.decode(encoding(data), "replace").replace("\ufeff", "").splitlines()
    return [entry for line in lines if (entry := line.partition("#")[0].strip())]
