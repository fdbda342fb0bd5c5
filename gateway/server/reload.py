"""Follows edits to the config and tool files.

Keys have a loop and a thread of their own, so that a revocation never waits for tools to compile or to connect.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from gateway.api.compiled_config import CompiledConfig
from gateway.api.gateway import Gateway
from gateway.api.snapshot import Snapshot
from gateway.audit.changes import ChangeRecorder
from gateway.config.problem import Problem
from gateway.config.store import StoreConfig
from gateway.server.last_good import LastGood
from gateway.telemetry import log

RELOAD_EVERY = 0.5
MCP_PATIENCE = 1.0  # seconds to wait for an MCP server; a slower one's tools are added once it is ready

_T = TypeVar("_T")


class Reloader:
    def __init__(self, gateway: Gateway, files: LastGood, compiled: CompiledConfig) -> None:
        self._gateway = gateway
        self._files = files
        self._compiled = compiled
        self._retired: list[Snapshot] = []
        self._threads = ThreadPoolExecutor(2, "reload")  # the default executor may be busy with large requests
        snapshot = gateway.snapshot
        self._changes = ChangeRecorder(gateway.store, snapshot.keys.by_name, snapshot.settings, self._threads)

    def start(self) -> None:
        self._changes.start()
        self._publish(self._files.problems)
        self._tasks = [asyncio.create_task(self._repeat(step)) for step in (self._reload_keys, self._reload_rest)]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        self._threads.shutdown(wait=False)
        for catalog in {snapshot.catalog for snapshot in self._retired} - {self._compiled.catalog}:
            await catalog.close()

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(RELOAD_EVERY)
            try:
                await step()
            except Exception:  # a later edit must still take effect
                logging.getLogger("toolway").exception("The config could not be reloaded")

    async def _reload_keys(self) -> None:
        if await self._in_thread(self._files.read_keys):
            self._serve(self._compiled)
            log.event("keys_reloaded")
            await self._changes.record_keys(self._gateway.snapshot.keys.by_name)

    async def _reload_rest(self) -> None:
        if compiled := await self._in_thread(lambda: self._files.compile(self._gateway.pool)):
            try:
                await compiled.catalog.start(MCP_PATIENCE)
            finally:  # also when the worker is stopping, which then closes the catalog
                self._serve(compiled)
            log.event("reloaded", tools=len(compiled.catalog.tools))
            await self._changes.record_config(self._gateway.snapshot.settings)
        self._publish(self._files.problems)
        await self._close_unused()

    def _serve(self, compiled: CompiledConfig) -> None:
        self._retired.append(self._gateway.snapshot)
        self._compiled = compiled
        self._gateway.use(self._files.with_keys(compiled))
        self._gateway.store.max_content = (compiled.settings.config.store or StoreConfig()).max_content
        self._gateway.telemetry.config_loaded_at = time.time()

    def _publish(self, problems: list[Problem]) -> None:
        telemetry, by_file = self._gateway.telemetry, dict[Path, list[Problem]]()
        for problem in problems:
            by_file.setdefault(problem.file, []).append(problem)
        for file, found in by_file.items():
            if found != telemetry.refused_files.get(file):
                log.event("reload_refused", level="error", file=str(file), problems=list(map(str, found)))
        telemetry.refused_files = by_file

    async def _close_unused(self) -> None:
        catalogs = {snapshot.catalog for snapshot in self._retired}
        self._retired = [snapshot for snapshot in self._retired if snapshot.users]
        for catalog in catalogs - {snapshot.catalog for snapshot in [*self._retired, self._gateway.snapshot]}:
            await catalog.close()

    async def _in_thread(self, work: Callable[[], _T]) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)
