"""Reads a log as it was saved: from a file or a pipe, of any size, in UTF-8 or UTF-16, and perhaps through gzip."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

from benchhound.errors import InputError

_CHUNK_BYTES = 1 << 18  # stays in the processor's cache while each key is searched for
_OTHER_ARCHIVES = {b"\xfd7zXZ": "xzcat", b"\x28\xb5\x2f\xfd": "zstdcat", b"BZh9": "bzcat", b"PK\x03\x04": "unzip -p"}


def chunks(name: str) -> Iterator[bytes]:
    """As UTF-8. The name `-` is standard input."""
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as file:
            assert isinstance(file, io.BufferedReader)
            start = file.peek(8)
            for magic, program in _OTHER_ARCHIVES.items():
                if start.startswith(magic):
                    raise InputError(f"{name} is compressed. Use: {program} FILE | benchhound explain -")
            yield from _transcoded(_gunzipped(file) if start.startswith(b"\x1f\x8b") else _read(file))
    except IsADirectoryError:
        raise InputError(f"{name} is a folder. Name a log in it; a run keeps its own under logs/.") from None
    except (OSError, zlib.error) as error:
        raise InputError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from error


def _read(file: io.BufferedIOBase) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK_BYTES), b"")


def _gunzipped(file: io.BufferedIOBase) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=file) as plain:
        try:
            yield from iter(lambda: plain.read1(_CHUNK_BYTES), b"")
        except EOFError:
            print("benchhound: the compressed log is cut off. What it holds was read.", file=sys.stderr)


def _transcoded(raw: Iterator[bytes]) -> Iterator[bytes]:
    first = next(raw, b"")
    encoding = _wide_encoding(first[:1024])
    if not encoding:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from raw
        return
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    yield decoder.decode(first).encode()
    yield from (decoder.decode(chunk).encode() for chunk in raw)


def _wide_encoding(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # With no mark, every other byte of plain text is zero. A log that was truncated in use starts with zeros alone.
    even, odd = start[::2].count(0), start[1::2].count(0)
    return None if abs(even - odd) <= len(start) / 4 else "utf-16-le" if odd > even else "utf-16-be"
