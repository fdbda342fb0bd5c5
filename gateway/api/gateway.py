"""What one worker holds for as long as it lives."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gateway.agent.request_task import RequestTask
from gateway.api.compiled_config import CompiledConfig
from gateway.api.console.history import RunHistory
from gateway.api.open_runs import OpenRuns
from gateway.api.snapshot import Snapshot
from gateway.auth.stored_keys import StoredKeys
from gateway.core.tasks import cancel_and_wait
from gateway.execution.approvals import Approvals
from gateway.execution.approvals.worker import ApprovalWorker
from gateway.execution.services import Services
from gateway.limits.calendar import Calendar, calendar_of
from gateway.limits.usage import Usage
from gateway.runs.heartbeat import Heartbeat
from gateway.store.base import Store
from gateway.telemetry import log
from gateway.telemetry.report import Report, new_request_id
from gateway.telemetry.telemetry import Telemetry
from gateway.transport.pool import Pool


class Gateway:
    def __init__(self, compiled: CompiledConfig, store: Store, pool: Pool) -> None:
        self.store = store
        self.pool = pool
        self.heartbeat = Heartbeat(store)
        self.stored_keys = StoredKeys(store)
        self.snapshot: Snapshot = self._snapshot_of(compiled)
        self.runs = OpenRuns()
        self.usage = Usage(store, self.calendar)
        self.history = RunHistory(store)
        self.telemetry = Telemetry(lambda: store.errors, lambda: store.waived)
        self.approval_worker = ApprovalWorker(store, lambda: self.snapshot.in_use(), self._own_report)
        self._checking: asyncio.Task[None] | None = None

    @property
    def approvals(self) -> Approvals:
        return self.snapshot.services.approvals

    def calendar(self) -> Calendar:
        return calendar_of(self.snapshot.settings.config.timezone)

    async def start(self) -> None:
        log.use_redactor(self.snapshot.settings.redactor)
        await self.telemetry.start()
        await self.snapshot.catalog.start()
        self._checking = asyncio.create_task(self.store.check())
        self.approval_worker.start()
        self.history.start(self.runs.reports)
        self.stored_keys.start()
        self._adopt_config()

    def use(self, compiled: CompiledConfig) -> None:
        """Serve new requests with this config."""
        self.snapshot = self._snapshot_of(compiled)
        log.use_redactor(compiled.settings.redactor)
        self._adopt_config()

    def _adopt_config(self) -> None:
        self.stored_keys.reserve_names(self.snapshot.settings.config.keys)
        self.snapshot.limits.prices.start_loading()

    def _snapshot_of(self, compiled: CompiledConfig) -> Snapshot:
        shared = self.store, self.pool, self.heartbeat, lambda: self.snapshot.services, self.stored_keys
        return Snapshot(compiled, Services(compiled.settings, compiled.catalog, *shared), self._own_report)

    @contextmanager
    def _own_report(self, request_id: str = "") -> Iterator[Report]:
        """A report for work that has no client. It is recorded as a request's is, if any step of it ended."""
        report = self.telemetry.begin(request_id or new_request_id(), {})
        try:
            yield report
        finally:
            if any(step.end for step in report.steps):
                self.record(report)

    async def close(self) -> None:
        await asyncio.gather(self.runs.end_all(), self.approval_worker.close())
        await cancel_and_wait(self._checking)
        await self.heartbeat.close()
        await self.stored_keys.close()
        for part in (self.snapshot.catalog, self.usage, self.history, self.store, self.pool, self.telemetry):
            await part.close()

    def start_run(self, task: RequestTask, on_end: Callable[[], None]) -> None:
        self.runs.start(task, on_end)
        self.telemetry.open_runs = len(self.runs)

    def record(self, report: Report) -> None:
        self.telemetry.open_runs = len(self.runs)
        self.telemetry.finish(report)
        if report.key:
            self.usage.record(report)
        self.history.record(report)
