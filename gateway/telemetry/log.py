"""The log, on standard error: a line of JSON for each event, or of plain text on a terminal."""

import atexit
import json
import logging
import os
import select
import threading
import time
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from gateway.telemetry.workers import exclusively

MAX_TEXT = 16_000  # characters in one value
MAX_WAITING = 4 << 20  # characters not yet written, past which new lines are dropped
MAX_BACKLOG = 64 << 20  # characters waiting, past which `is_far_behind` stops the writes whose lines cannot be dropped
_GATHER = 0.05  # seconds for which lines gather, to share one system call
_RETRY_AFTER = 1.0  # seconds, when the disk is full


class Writer:
    """Writes from a thread of its own, so that a stalled reader or a full disk loses lines and delays no request.

    Lines that are not droppable wait in memory for as long as that takes.
    """

    def __init__(self, descriptor: int) -> None:
        self.dropped = 0
        self.terminal = os.isatty(descriptor)
        self._descriptor = descriptor
        self._lines: list[tuple[str, bool]] = []  # each with whether it is droppable
        self.waiting = 0  # characters
        self._mid_line = False  # a full disk cut the last line short
        self._lock = threading.RLock()  # a signal handler may log
        self._changed = threading.Condition(self._lock)
        self._thread: threading.Thread | None = None

    def add(self, line: str, droppable: bool = True) -> None:
        with self._lock:
            if droppable and self.waiting > MAX_WAITING:
                self.dropped += 1
                return
            self.waiting += len(line)
            self._lines.append((line, droppable))
            if len(self._lines) == 1:
                self._wake()

    def flush(self, timeout: float) -> None:
        with self._lock:
            self._changed.wait_for(lambda: not self.waiting, timeout)

    def _wake(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="log", daemon=True)
            self._thread.start()
        self._changed.notify_all()

    def _run(self) -> None:
        while True:
            with self._lock:
                self._changed.wait_for(lambda: self._lines)
            time.sleep(_GATHER)
            with self._lock:
                lines, self._lines = self._lines, []
            unwritten, may_recover = self._write("".join(f"{line}\n" for line, _ in lines).encode())
            failed = lines[-unwritten:] if unwritten else []
            kept = [(line, False) for line, droppable in failed if may_recover and not droppable]
            with self._lock:
                self.dropped += len(failed) - len(kept)
                self.waiting -= sum(len(line) for line, _ in lines) - sum(len(line) for line, _ in kept)
                self._lines[:0] = kept
                self._changed.notify_all()
            if kept:
                time.sleep(_RETRY_AFTER)

    def _write(self, data: bytes) -> tuple[int, bool]:
        """Returns how many lines were not written whole, and whether the log may take more later."""
        rest = memoryview(b"\n" + data if self._mid_line else data)
        try:
            with exclusively():
                while rest:
                    try:
                        written = os.write(self._descriptor, rest)
                        self._mid_line, rest = rest[written - 1] != ord("\n"), rest[written:]
                    except BlockingIOError:  # the pipe is non-blocking
                        select.select([], [self._descriptor], [])
        except OSError as error:
            return bytes(rest[-len(data) :]).count(b"\n"), not isinstance(error, ConnectionError)
        return 0, True


_writer = Writer(2)
_redact: Callable[[str], str] = str
muted: set[str] = set()  # events that are left out
_encode = msgspec.json.Encoder(enc_hook=str).encode


def use_redactor(redactor: Callable[[str], str]) -> None:
    global _redact
    _redact = redactor


def write_to(descriptor: int) -> None:
    """Send the lines from now on somewhere other than standard error."""
    global _writer
    flush()
    _writer = Writer(descriptor)


def event(name: str, /, **fields: Any) -> None:
    """Log one event. Fields that are None are left out."""
    write(name, {field: value for field, value in fields.items() if value is not None})


def write(name: str, fields: dict[str, Any], *, droppable: bool = True) -> None:
    if name not in muted:
        record = {"time": datetime.now(UTC), "level": "info", "event": name, **fields}
        _writer.add(_as_text(record) if _writer.terminal else _as_json(record), droppable)


def dropped() -> int:
    return _writer.dropped


def is_far_behind() -> bool:
    return _writer.waiting > MAX_BACKLOG


@atexit.register
def flush(timeout: float = 2) -> None:
    """Wait for what was logged to be written, or until `timeout` if the log's reader has stalled."""
    _writer.flush(timeout)


def cleaned(value: Any) -> Any:
    """Masks secrets and then cuts long texts. In the other order, a cut could leave the start of a secret."""
    if isinstance(value, dict):
        return {cleaned(str(name)): cleaned(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [cleaned(item) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    text = _redact(f"{value:%Y-%m-%dT%H:%M:%S.%fZ}" if isinstance(value, datetime) else str(value))
    return text if len(text) <= MAX_TEXT else text[:MAX_TEXT] + "..."


def _as_json(record: dict[str, Any]) -> str:
    try:
        line = _encode(record).decode()
    except UnicodeEncodeError:  # half a surrogate pair
        return _printable_json(cleaned(record))
    # If JSON escaped nothing, any secret appears verbatim, so one search of the whole line is enough.
    harmless = len(line) <= MAX_TEXT and "\\" not in line and line.isprintable() and _redact(line) == line
    return line if harmless else _printable_json(cleaned(record))


def _printable_json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text if text.isprintable() else json.dumps(value, separators=(",", ":"))


def _as_text(record: dict[str, Any]) -> str:
    clock = f"{record.pop('time').astimezone():%H:%M:%S}"
    fields = cleaned(record)
    head = f"{clock} {fields.pop('level'):7} {fields.pop('event')}"
    below = [_printable_json(line)[1:-1].replace('\\"', '"') for line in fields.pop("traceback", "").splitlines()]
    words = [f"{name}={_word(value)}" for name, value in fields.items()]
    return "\n    ".join([" ".join([head, *words]), *below])


def _word(value: Any) -> str:
    text = _printable_json(value)
    return text[1:-1] if isinstance(value, str) and value and " " not in text and "\\" not in text else text


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        try:
            message = record.getMessage().strip()
        except (TypeError, ValueError):  # arguments that do not fit the format
            message = str(record.msg)
        trace = "".join(traceback.format_exception(error)) if error else None
        event("log", level=record.levelname.lower(), logger=record.name, message=message, traceback=trace)


def install() -> None:
    """Send through this log all that the gateway logs with `logging`, and the warnings and errors of its libraries."""
    logging.basicConfig(handlers=[_Handler()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("toolway").setLevel(logging.INFO)
