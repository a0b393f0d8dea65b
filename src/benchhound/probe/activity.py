"""What the training thread is doing between steps, seen from outside it: a pause is no hang."""

from __future__ import annotations

import contextlib
import gc
import operator
import os
import re
import sys
import time
from functools import partial
from itertools import chain, compress
from pathlib import Path
from typing import Any, Callable

Frame = tuple[str, int, str]  # file, line, function

_NAMED = r" (?!_*(run_)?(train|fit))(\w*_)?({})(_\w*)?$"  # `train_and_evaluate` is the whole job
_PAUSES = {
    "compiling": r"(convert_frame|compile_fx|async_compile|cpp_extension|triton/compiler/compiler)\.py \w+$",
    "saving or loading": r"(torch/serialization|distributed/checkpoint/\w+|safetensors/\w+)\.py \w+$|"
    r"(?<!/utils/checkpoint\.py)" + _NAMED.format("save(?!_for_backward)|checkpoint|ckpt|upload|download"),
    "evaluating": _NAMED.format("eval(?!_frame)|evaluate|evaluation|validate|validation|generate"),
}
_PATTERNS = {pause: re.compile(pattern) for pause, pattern in _PAUSES.items()}
_LEAST_BYTES = 100_000  # a second, read or written. A log's lines come to less.


def stack(thread: int | None) -> list[Frame]:
    """The innermost frame first. No frame is kept, since that would keep its tensors."""
    frames, frame = [], _uncollected(sys._current_frames).get(thread or 0)
    while frame:
        frames.append((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name))
        frame = _uncollected(partial(getattr, frame, "f_back"))
    return frames


def _uncollected(read: Callable[[], Any]) -> Any:
    """Python 3.11 may collect garbage while it makes a frame's object, and crashes if the frame returns meanwhile."""
    if sys.version_info[:2] != (3, 11):
        return read()
    # One call into C, so that no other thread ever finds the collector off. It is turned on again if it was on.
    results: list[Any] = []
    results.extend(map(operator.call, chain([gc.isenabled, gc.disable, read], compress([gc.enable], results))))
    return results[2]


def pause_in(frames: list[Frame]) -> str:
    """Names within a model say nothing: there `checkpoint` saves memory, and `generate_mask` is part of a step."""
    outside = max(_in_model(frames), default=0)
    places = [f"{file} {function if at >= outside else 'forward'}" for at, (file, _, function) in enumerate(frames)]
    return next((pause for pause, pattern in _PATTERNS.items() if any(map(pattern.search, places))), "")


def calls(frames: list[Frame]) -> list[str]:
    """They change while a thread works through Python, and not while it spins in one loop."""
    return [function for _, _, function in frames if not function.startswith("<")]


def _in_model(frames: list[Frame]) -> list[int]:
    return [at for at, (file, _, _) in enumerate(frames) if "/torch/nn/modules/" in file]


class Motion:
    """Sees work that makes no step and calls no other rank: a model that runs, or bytes that are read or written."""

    def __init__(self) -> None:
        self.is_busy = False  # in any code at all, which is no progress but a reason for a pause
        self._place: list[Frame] = []
        self._calls: list[str] = []
        self._has_called = False  # since the last heartbeat
        self._counts = 0.0, 0, time.monotonic()

    def glance(self, frames: list[Frame]) -> None:
        """Work that is mostly in one function may show the same calls at every heartbeat of a minute."""
        self._has_called, self._calls = self._has_called or calls(frames) != self._calls, calls(frames)

    def is_moving(self, frames: list[Frame], on_a_gpu: bool) -> bool:
        in_model = _in_model(frames)
        place, counts = frames[in_model[0] :] if in_model else [], (time.process_time(), _bytes(), time.monotonic())
        cpu, moved, seconds = (now - before for now, before in zip(counts, self._counts))
        # A thread that waits for its GPU spins, so there its CPU time shows nothing.
        uses_cpu, file = cpu > seconds / 20, frames[0][0] if place else ""
        computes = uses_cpu and not on_a_gpu and "/torch/nn/" in file and "/nn/parallel/" not in file
        self.glance(frames)
        self.is_busy, self._has_called = uses_cpu and self._has_called, False
        has_moved = bool(place and self._place) and place != self._place
        self._place, self._counts = place or self._place, counts
        return computes or has_moved or moved > _LEAST_BYTES * seconds


def _bytes() -> int:
    """Of the main thread alone, since the probe's own writing is no progress."""
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/self/task/{os.getpid()}/io").read_text().split()
        return int(fields[1]) + int(fields[3])
    return 0
