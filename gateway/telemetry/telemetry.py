"""Turns each request's report into a log line, metrics and spans."""

import asyncio
import logging
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from gateway.config.problem import Problem
from gateway.telemetry import log
from gateway.telemetry.metrics import Metrics, Snapshot, exposition
from gateway.telemetry.report import Report, Step
from gateway.telemetry.workers import shared_folder

if TYPE_CHECKING:
    from gateway.telemetry.tracing import Tracing

_SHARE_EVERY = 1.0
_DEAD_AFTER = 5.0  # seconds without a snapshot

logger = logging.getLogger("toolway")


class Telemetry:
    def __init__(self, store_errors: Callable[[], int], waived_checks: Callable[[], int] = int) -> None:
        self.open_runs = 0
        self.config_loaded_at = time.time()
        self.refused_files: dict[Path, list[Problem]] = {}  # those whose latest edit is not served, and why
        self._sharing_failed = False
        self._store_errors = store_errors
        self._waived_checks = waived_checks
        self._metrics = Metrics()
        self._tracing = _tracing_if_asked_for()
        folder = shared_folder()
        self._file = folder and folder / f"{secrets.token_hex(8)}.metrics"  # not by pid: those are reused
        self._sharing: asyncio.Task[None] | None = None

    async def start(self) -> None:
        if self._file:
            self._sharing = asyncio.create_task(self._keep_sharing())

    async def close(self) -> None:
        if self._sharing:
            self._sharing.cancel()
            self._share(self._snapshot())
        if self._tracing:
            await asyncio.to_thread(self._tracing.close)
        await asyncio.to_thread(log.flush)

    def begin(self, request_id: str, headers: Mapping[bytes, bytes]) -> Report:
        return self._tracing.begin(request_id, headers) if self._tracing else Report(request_id)

    def finish(self, report: Report) -> None:
        report.end()
        self._metrics.count(report)
        line = _line(report)
        if self._tracing:
            line["trace_id"] = self._tracing.finish(report)
        log.write("run", line)

    async def metrics(self) -> tuple[bytes, str]:
        snapshot = self._snapshot()
        self._share(snapshot)  # first, or a counter could fall when the next scrape reaches another worker
        return await asyncio.to_thread(exposition, chain([snapshot], self._other_workers()))

    def _snapshot(self) -> Snapshot:
        self._metrics.store_errors.series[()] = [self._store_errors()]
        self._metrics.waived_checks.series[()] = [self._waived_checks()]
        self._metrics.dropped_lines.series[()] = [log.dropped()]
        self._metrics.open_runs.series[()] = [self.open_runs]
        self._metrics.tasks.series[()] = [len(asyncio.all_tasks())]
        self._metrics.config_refused.series.clear()
        self._metrics.config_refused.series.update({(str(file),): [1] for file in self.refused_files})
        return self._metrics.snapshot()

    async def _keep_sharing(self) -> None:
        while True:
            self._share(self._snapshot())
            await asyncio.sleep(_SHARE_EVERY)

    def _share(self, snapshot: Snapshot) -> None:
        if self._file is None:
            return
        draft = self._file.with_suffix(".draft")
        try:
            draft.write_bytes(msgspec.msgpack.encode(snapshot))
            draft.replace(self._file)
            self._sharing_failed = False
        except OSError as error:
            if not self._sharing_failed:
                logger.warning("This worker's metrics could not be shared: %s", error)
            self._sharing_failed = True

    def _other_workers(self) -> Iterator[Snapshot]:
        for file in set(self._file.parent.glob("*.metrics")) - {self._file} if self._file else ():
            snapshot = msgspec.msgpack.decode(file.read_bytes(), type=Snapshot)
            if time.time() - file.stat().st_mtime > _DEAD_AFTER:  # keep a dead worker's counters, not its gauges
                snapshot = {
                    name: each for name, each in snapshot.items() if self._metrics.families[name].kind != "gauge"
                }
            yield snapshot


def _line(report: Report) -> dict[str, Any]:
    rounds, upstream, tools, upstream_failures = 0, "", [], []
    for step in report.steps:
        if step.kind == "round":
            if step.failures:
                upstream_failures += _failures(step)
            if step.round:
                rounds += 1
                upstream = step.name or upstream
        else:
            call = {"name": step.name, "status": step.status, "ms": round((step.end - step.start) * 1000)}
            if step.parent:
                call["agent"] = next(other.name for other in report.steps if other.call_id == step.parent)
            if step.failures:
                call["failures"] = _failures(step)
            if step.approval:
                call["approval_id"] = step.approval
            if step.detached:
                call["detached"] = True
            if step.reused:
                call["replayed"] = True
            if step.arguments is not None:
                call |= {"arguments": step.arguments, "result": step.result}
            tools.append(call)
    line = {
        "request_id": report.request_id,
        "outcome": report.outcome,
        "status": report.status,
        "key": report.key,
        "team": report.team,
        "user": report.user,
        "operation": report.operation,
        "model": report.model,
        "upstream_model": upstream,
        "stream": report.stream,
        "duration_ms": round(report.duration * 1000),
        "rounds": rounds,
        "tools": tools,
        "input_tokens": report.input_tokens,
        "output_tokens": report.output_tokens,
        "cached_tokens": report.cached_tokens,
        "cost": round(report.cost * 1e9) / 1e9,
    }
    if report.background:
        line |= {"response_id": report.background, "resumed": report.resumed, "paused": report.paused}
    if upstream_failures:
        line["upstream_failures"] = upstream_failures
    if report.first_token is not None:
        line["first_token_ms"] = round(report.first_token * 1000)
    if report.outcome == "error":
        line["level"] = "error"
    for name in ("error", "limit", "reason", "prompt", "answer"):
        if (value := getattr(report, name)) is not None:
            line[name] = value
    return line


def _failures(step: Step) -> list[dict[str, Any]]:
    failures = [msgspec.to_builtins(each) for each in step.failures]
    for failure in failures:
        failure["ms"] = round(failure.pop("seconds", 0) * 1000)
    return failures


def _tracing_if_asked_for() -> "Tracing | None":
    def variable(name: str) -> str:
        return os.environ.get(f"OTEL_{name}", "").strip().lower()

    endpoint = variable("EXPORTER_OTLP_TRACES_ENDPOINT") or variable("EXPORTER_OTLP_ENDPOINT")
    exporter = variable("TRACES_EXPORTER") or ("otlp" if endpoint else "none")
    protocol = variable("EXPORTER_OTLP_TRACES_PROTOCOL") or variable("EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
    if exporter == "none" or variable("SDK_DISABLED") == "true":
        return None
    # A platform may set these variables for all that it runs, so none of this stops the gateway.
    if (exporter, protocol) != ("otlp", "http/protobuf"):
        logger.warning("Tracing is off: spans go out as otlp over http/protobuf, not %s over %s.", exporter, protocol)
        return None
    try:
        from gateway.telemetry.tracing import Tracing
    except ImportError:
        logger.warning("Tracing is off: the OTEL_* variables ask for it, but toolway[otel] is not installed.")
        return None
    return Tracing()
