"""The store on Redis: a batch is one call of operations.lua, which is never sent again once it may have run."""

import asyncio
import hashlib
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import msgspec
from redis.exceptions import NoScriptError, RedisClusterException, RedisError

from gateway.store.base import BUCKETS, FORMAT, Entry, NotApplied, Record, StoreError, Verdict
from gateway.store.batching import BatchingStore, Operation, log, require_known_format
from gateway.store.redis_links import Link

MAX_BYTES = 4 << 20  # of values in one call or reply, give or take the last one
FORMAT_LIFE_MS = 400 * 86_400_000
TICK = 0.1
PATIENCE = 7  # ticks without an answer that make an outage

SCRIPT = (
    f"local BUCKETS, MAX_BYTES = {BUCKETS}, {MAX_BYTES} " + (files(__package__) / "operations.lua").read_text("utf-8")
).encode()
_SHA = hashlib.sha1(SCRIPT, usedforsecurity=False).hexdigest()
_FAULTS = (RedisError, RedisClusterException, OSError)
_encode = msgspec.msgpack.Encoder().encode

_READERS: dict[str, Callable[[Any], object]] = {
    "get": lambda record: Record(record[0], record[1].decode()),
    "put": bytes.decode,
    "entries": lambda rows: [Entry(member.decode(), value, age / 1e6) for member, value, age in rows],
    "counts": lambda flat: {field.decode(): int(count) for field, count in zip(flat[::2], flat[1::2], strict=True)},
    "charge": lambda verdict: msgspec.convert(verdict, Verdict, strict=False),
}


class RedisStore(BatchingStore):
    def __init__(self, link: Link, prefix: str) -> None:
        super().__init__()
        self._link = link
        self._prefix = prefix
        self._greeted = False

    async def check(self) -> None:
        try:
            await self.get("check")
        except StoreError:
            return  # it has been logged
        try:
            servers = await self._link.describe()
        except _FAULTS as error:
            log.warning("Redis did not say whether it may lose data (%s). It needs noeviction and AOF.", error)
            return
        risk = "Limits may then be passed, and a retried write repeated."
        if any(info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction" for info in servers):
            log.warning("Redis may evict keys. %s Set maxmemory-policy to noeviction.", risk)
        if not all(info.get("aof_enabled") for info in servers):
            log.warning("Redis has no AOF, so a restart loses data. %s Set appendonly to yes.", risk)

    async def _disconnect(self) -> None:
        await self._link.close()

    async def _apply(self, batch: list[Operation]) -> None:
        if not self._greeted or await self._link.is_stale():
            await self._greet()
        if self._link.slot is None:
            return await self._run(batch)
        by_slot: dict[int, list[Operation]] = {}
        for operation in batch:
            by_slot.setdefault(self._link.slot(self._keys(operation)[0]), []).append(operation)
        # A node that is away must not fail what the others hold.
        for fault in await asyncio.gather(*map(self._run, by_slot.values()), return_exceptions=True):
            if fault:
                raise fault
        return None

    async def _greet(self) -> None:
        """On each new connection, since what answers now may hold other data than before."""
        self._greeted = False
        await self._link.reset()
        try:
            [found] = await self._call([f"{self._prefix}:format"], [("format", (FORMAT, FORMAT_LIFE_MS))], [])
        except StoreError as error:
            raise NotApplied(*error.args) from error.__cause__
        require_known_format(found)
        self._greeted = True

    async def _run(self, batch: list[Operation]) -> None:
        while batch:
            keys, listed, values, size = [], [], [], 0
            for operation in batch:
                keys += self._keys(operation)
                listed.append((operation.kind, operation.arguments))
                if operation.value is not None:
                    values.append(operation.value)
                    size += len(operation.value)
                    if size > MAX_BYTES:
                        break
            results = await self._call(keys, listed, values, PATIENCE + (size >> 19))
            for operation, result in zip(batch, results, strict=False):
                operation.resolve(None if result is None else _READERS[operation.kind](result))
            batch = batch[len(results) :]

    def _keys(self, operation: Operation) -> list[str]:
        """What stands in braces chooses the Cluster slot."""
        match operation.kind:
            case "charge" | "settle" | "renew":
                return [f"{self._prefix}:{{limits}}:{name}" for name in operation.names]
            case "get" | "put":
                return [f"{self._prefix}:record:{operation.names[0]}"]
            case "count" | "counts":
                return [f"{self._prefix}:counts:{operation.names[0]}"]
            case _:
                return [
                    f"{self._prefix}:{{index:{operation.names[0]}}}:{part}" for part in ("order", "expiry", "values")
                ]

    async def _call(self, keys: list[str], listed: object, values: list[bytes], patience: int = PATIENCE) -> Any:
        arguments = (len(keys), *keys, _encode(listed), *values)
        try:
            async with self._link.room:
                with _Watch(patience):
                    try:
                        return await self._link.execute(b"EVALSHA", _SHA, *arguments)
                    except NoScriptError:
                        return await self._link.execute(b"EVAL", SCRIPT, *arguments)
        except _FAULTS as error:
            self._greeted = False
            raise StoreError(str(error)) from error


class _Watch:
    """A timeout that counts ticks, so that time in which the event loop was blocked is not held against Redis."""

    def __init__(self, ticks: int) -> None:
        self._ticks = ticks
        self._task: Any = asyncio.current_task()

    def __enter__(self) -> None:
        self._timer = self._task.get_loop().call_later(TICK, self._tick)

    def _tick(self) -> None:
        self._ticks -= 1
        if self._ticks:
            self.__enter__()
        else:
            self._task.cancel()

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        if not self._ticks and not self._task.uncancel():
            raise TimeoutError("Redis does not answer")
