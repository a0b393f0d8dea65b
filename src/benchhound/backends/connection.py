"""A conversation with one agent, over the stdin and stdout of whatever program starts it."""

from __future__ import annotations

import contextlib
import os
import select
import subprocess
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from benchhound.node import processes, wire
from benchhound.node.wire import Job
from benchhound.record import Case, Outcome, Problem, Record

SILENCE_SECONDS = 60.0  # a live agent speaks every few seconds


@dataclass(frozen=True)
class Phase:
    case: Case
    doing: str


@dataclass(frozen=True)
class Log:
    case: Case
    text: str


@dataclass(frozen=True)
class Finished:
    case: Case
    record: Record


Event = Phase | Log | Finished


class _Gone(Exception):
    pass


class Connection:
    def __init__(self, argv: Sequence[str], env: Mapping[str, str], bundle: bytes) -> None:
        self._program = argv[0]
        self._unsent = bytearray(bundle)
        self._decoder = wire.Decoder()
        self._last_words: deque[str] = deque(maxlen=1)
        self._gone = ""
        self._process: subprocess.Popen[bytes] | None = None
        try:
            # Its own session: Ctrl-C reaches the controller alone, which then winds the agent down in order.
            self._process = subprocess.Popen(
                argv,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            self._gone = f"{argv[0]} cannot be started: {error.strerror}."

    def run(self, jobs: Sequence[Job]) -> Iterator[Event]:
        """What happens, as it happens. Every job ends in exactly one `Finished`, whatever becomes of the agent."""
        waiting = {job.case.id: job for job in jobs}
        self._unsent += wire.encode("run", jobs=jobs)
        try:
            while waiting:
                for message in self._exchange():
                    if event := _event(message, waiting):
                        yield event
        except _Gone as gone:
            self._gone = str(gone)
            self.close()
        for job in waiting.values():
            yield Finished(job.case, Record.of(job.case, job.workload, Problem(Outcome.LOST, "no_agent", self._gone)))

    def close(self) -> None:
        """Closing stdin is the signal to stop, and is also what happens when the controller is killed."""
        process, self._process = self._process, None
        if process is None:
            return
        for pipe in (process.stdin, process.stdout, process.stderr):
            assert pipe
            pipe.close()
        try:
            process.wait(processes.GRACE_SECONDS + 1)
        except subprocess.TimeoutExpired:
            process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)

    def _exchange(self) -> list[wire.Message]:
        process = self._process
        if process is None:
            raise _Gone(self._gone)
        assert process.stdin and process.stdout and process.stderr
        outputs = [pipe for pipe in (process.stdout, process.stderr) if not pipe.closed]
        readable, writable, _ = select.select(outputs, [process.stdin] if self._unsent else [], [], SILENCE_SECONDS)
        if not readable and not writable:
            raise _Gone(f"The agent said nothing for {SILENCE_SECONDS:g} s.")
        if writable:
            os.set_blocking(process.stdin.fileno(), False)
            try:
                del self._unsent[: os.write(process.stdin.fileno(), self._unsent[: 1 << 16])]
            except BrokenPipeError:
                self._unsent.clear()  # its output will say why
        if process.stderr in readable:
            text = os.read(process.stderr.fileno(), 1 << 16)
            self._last_words.extend(text.decode(errors="replace").strip().splitlines())
            if not text:
                process.stderr.close()
        elif process.stdout in readable:
            if data := os.read(process.stdout.fileno(), 1 << 16):
                return self._decoder.feed(data)
            said = f": {self._last_words[0][:300]}" if self._last_words else "."
            raise _Gone(f"The agent in {self._program} ended early{said}")
        return []


def _event(message: wire.Message, waiting: dict[str, Job]) -> Event | None:
    if message["kind"] == "record":
        try:
            record = msgspec.convert(message["record"], Record)
        except msgspec.ValidationError as error:
            raise _Gone(f"The agent sent a record that cannot be read: {error}.") from error
        return Finished(waiting.pop(record.case).case, record) if record.case in waiting else None
    if job := waiting.get(message.get("case", "")):
        return Phase(job.case, message["phase"]) if message["kind"] == "phase" else Log(job.case, message["text"])
    return None
