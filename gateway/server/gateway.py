"""What one worker holds for as long as it lives, and how it follows edits to the config."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from gateway.config.settings import ConfigError, Problem, Settings
from gateway.policy.approvals import Approvals
from gateway.policy.usage import Usage
from gateway.server.console.history import History
from gateway.server.runs import Runs
from gateway.server.snapshot import Reading, Snapshot
from gateway.store.open import open_store
from gateway.telemetry import log
from gateway.telemetry.report import Report
from gateway.telemetry.telemetry import Telemetry
from gateway.transport.pool import Pool

RELOAD_EVERY = 1.0


class Gateway:
    def __init__(self, path: Path, *, public: bool = False) -> None:
        self._path = path
        self._public = public
        self._pool = Pool()
        reading = Reading(path, self._pool, public=public)
        self.store = open_store(reading.settings.config.store)
        self.snapshot = Snapshot(reading, self.store, self._pool)
        self.runs = Runs()
        self.usage = Usage(self.store)
        self.history = History(self.store)
        self.approvals = Approvals(self.store)
        self.telemetry = Telemetry(lambda: self.store.errors, lambda: self.store.waived)
        self._retired: list[Snapshot] = []
        self._background: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        log.use_redactor(self.snapshot.settings.redactor)
        await self.telemetry.start()
        await self.snapshot.catalog.start()
        self._background = [asyncio.create_task(self.store.check()), asyncio.create_task(self._follow_edits())]

    async def close(self) -> None:
        await self.runs.end_all()
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        for snapshot in (self.snapshot, *self._retired):
            await snapshot.catalog.close()
        for part in (self.usage, self.history, self.store, self._pool, self.telemetry):
            await part.close()

    def record(self, report: Report) -> None:
        self.telemetry.open_runs = len(self.runs)
        self.telemetry.finish(report)
        if report.key:
            self.usage.record(report)
        self.history.record(report)

    async def _follow_edits(self) -> None:
        changed = self.snapshot.settings.changed
        while True:
            await asyncio.sleep(RELOAD_EVERY)
            try:
                if await asyncio.to_thread(changed):
                    changed = await self._reload()
                for snapshot in [snapshot for snapshot in self._retired if not snapshot.users]:
                    self._retired.remove(snapshot)
                    await snapshot.catalog.close()
            except Exception:  # a revoked key must still take effect after whatever this was
                logging.getLogger("toolway").exception("The config could not be reloaded")

    async def _reload(self) -> Callable[[], bool]:
        """Returns the check for the next edit."""
        try:
            reading = await asyncio.to_thread(Reading, self._path, self._pool, public=self._public)
        except ConfigError as error:
            log.event("reload_refused", level="error", problems=[str(problem) for problem in error.problems])
            return error.changed
        settings = reading.settings
        if problem := _needs_restart(settings, self.snapshot.settings):
            log.event("reload_refused", level="error", problems=[str(problem)])
            return settings.changed
        await reading.catalog.start()
        self._retired.append(self.snapshot)
        self.snapshot = Snapshot(reading, self.store, self._pool)
        log.use_redactor(settings.redactor)
        log.event("reloaded", tools=len(reading.catalog.tools))
        return settings.changed


def _needs_restart(new: Settings, old: Settings) -> Problem | None:
    if _store_address(new) != _store_address(old):
        return new.problem(None, ("store",), "another store takes a restart")
    if old.config.keys and not new.config.keys:  # as in a file that is half written
        return new.problem(None, ("keys",), "with no keys, none is asked for; that takes a restart")
    return None


def _store_address(settings: Settings) -> tuple[str, str] | None:
    store = settings.config.store
    return (store.url, store.prefix) if store else None
