"""Cached reads: fetched once across replicas, and outdated by any write to their service."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Struct, field

from gateway.config.service import ServiceConfig
from gateway.core.backoff import Backoff
from gateway.core.messages import ToolResult
from gateway.execution.services import Services
from gateway.store.base import StoreError
from gateway.store.formats import FORMAT, read_stored


class _Cached(Struct):
    epoch: str  # the version of the service's last-write record, as it was before the read
    result: ToolResult | None = field(default=None, name="outcome")
    fetcher: str = ""  # the worker that is fetching it; with no result and no fetcher, the fetch failed
    format: int = FORMAT


class Cache:
    """While the store is unreachable, reads go uncached."""

    def __init__(self, services: Services, service: ServiceConfig) -> None:
        self._store = services.store
        self._heartbeat = services.heartbeat
        self._service = service
        self._last_write = f"written:{service.service}"

    async def read(
        self, name: str, ttl: float, timeout: float, fetch: Callable[[], Awaitable[ToolResult]]
    ) -> ToolResult:
        """The cached result, or else that of `fetch`. Equal reads wait for the one that has claimed the fetch."""
        key, claim, result = f"cache:{name}", None, None
        self._heartbeat.acquire()  # those who wait watch that this worker is alive
        try:
            with suppress(StoreError):
                found = await self._find_or_claim(key, timeout)
                if isinstance(found, ToolResult):
                    return msgspec.structs.replace(found, status="cached", duration_ms=0)
                claim = found
            result = await fetch()
            return result
        finally:
            self._heartbeat.release()
            if claim:
                epoch, version = claim
                is_ok = result is not None and result.status == "ok" and not result.partial
                # A fetch that was cut off leaves nothing, so that one of those who wait takes its place.
                value = msgspec.json.encode(_Cached(epoch, result if is_ok else None)) if result else None
                self._store.put(key, value, ttl if is_ok else timeout, expect=version, content=is_ok)

    async def _find_or_claim(self, key: str, timeout: float) -> ToolResult | tuple[str, str] | None:
        """The cached result; or the epoch and version of a claim to fetch it; or None, to fetch without one."""
        now, backoff, waited = asyncio.get_running_loop().time, Backoff(), False
        deadline = now() + timeout
        while now() < deadline:
            written, record = await asyncio.gather(self._store.get(self._last_write), self._store.get(key))
            epoch = written.version if written else ""
            cached = read_stored(record.value, _Cached) if record else None
            if cached and cached.epoch == epoch:
                if cached.result:
                    return cached.result
                if waited and not cached.fetcher:
                    return None  # queueing behind each next try would only add up their timeouts
                if cached.fetcher and await self._heartbeat.is_alive(cached.fetcher):
                    waited = True
                    await backoff.pause()
                    continue
            claim = msgspec.json.encode(_Cached(epoch, fetcher=self._heartbeat.worker))
            claiming = self._store.put(key, claim, 2 * timeout, expect=record.version if record else "")
            try:
                if version := await asyncio.shield(claiming):
                    return epoch, version
            except asyncio.CancelledError:
                claiming.add_done_callback(partial(self._release, key))
                raise
        return None

    def _release(self, key: str, claiming: asyncio.Future[str | None]) -> None:
        if not claiming.exception() and (version := claiming.result()):
            self._store.put(key, None, 0, expect=version)

    async def outdate(self) -> None:
        """Outdate the service's cached reads. Called before a write and after it, so none made meanwhile is kept."""
        tools = [tool for tool in self._service.tools.values() if tool.cache]
        if tools:
            # The record must outlast every entry that was read before it, or that entry would look fresh again.
            longest = max(tool.cache.ttl + 2 * (tool.timeout or self._service.timeout) for tool in tools if tool.cache)
            await self._store.put(self._last_write, b"%d" % FORMAT, longest)
