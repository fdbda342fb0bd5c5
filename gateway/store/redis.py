"""The store on Redis: a batch is one call of a script, which is never sent again once it may have run."""

import asyncio
from contextlib import suppress
from typing import Any

from redis.crc import key_slot
from redis.exceptions import ClusterCrossSlotError, ClusterDownError, MovedError, NoScriptError, OutOfMemoryError

from gateway.core.tasks import cancel_and_wait
from gateway.store.base import NotApplied, StoreError, StoreFull, require_known_format
from gateway.store.batching import BatchingStore, StoreOperation, log
from gateway.store.redis_durability import durability_warnings
from gateway.store.redis_links import ClusterLink, Link, TickTimeout
from gateway.store.redis_script import READERS, SCRIPT, SHA, arguments_of, keys_of, keys_of_content

DEFAULT_MAX_CONTENT = 256 << 20

_FORMAT_LIFE_MS = 400 * 86_400_000
_TICKS_TO_CONNECT = 115  # added to the timeout (see TickTimeout) while connecting
_BYTES_PER_TICK = 128 << 10  # a batch gets one more tick for each so many bytes, for slow networks


class RedisStore(BatchingStore):
    def __init__(self, link: Link, prefix: str, max_content: int | None) -> None:
        super().__init__(max_content)
        self._link = link
        self._prefix = prefix
        self._default_max_content = DEFAULT_MAX_CONTENT
        self._by_slot = isinstance(link, ClusterLink)  # whether a call may hold only the keys of one slot
        self._handshake: asyncio.Task[StoreError | None] | None = None
        self._connected = False

    async def check(self) -> None:
        with suppress(StoreError):  # it has been logged
            await self.get("check")
            for warning in durability_warnings(await self._link.describe()):
                log.warning(warning)

    async def _disconnect(self) -> None:
        await cancel_and_wait(self._handshake)
        await self._link.close()

    async def _apply(self, batch: list[StoreOperation]) -> None:
        if not self._connected or await self._link.is_stale():
            await self._connect()
        await self._run(batch, may_shrink=True)

    async def _connect(self) -> None:
        """Connect, or raise NotApplied. The attempt outlives the wait, so a distant Redis is reached in the end."""
        self._connected = False
        if self._handshake is None or self._handshake.done():
            self._handshake = asyncio.create_task(self._shake_hands())
        try:
            with TickTimeout():
                failure = await asyncio.shield(self._handshake)
        except TimeoutError as error:
            raise NotApplied(str(error)) from error
        if failure:
            raise NotApplied(*failure.args) from failure.__cause__

    async def _shake_hands(self) -> StoreError | None:
        """Reconnect, and read the data's format and `maxmemory`, which may differ after a failover."""
        await self._link.reset()
        handshake = StoreOperation("handshake", (), (_FORMAT_LIFE_MS,))
        try:
            await self._run([handshake], _TICKS_TO_CONNECT)
            found, max_memory = handshake.future.result()
            require_known_format(found)
        except StoreError as failure:
            return failure
        if max_memory:
            self._default_max_content = min(DEFAULT_MAX_CONTENT, max_memory // 2)
        self._connected = True
        return None

    async def _run(self, batch: list[StoreOperation], extra_ticks: int = 0, *, may_shrink: bool = False) -> None:
        """Resolve or fail every operation, and raise the first failure. A node that is down fails only its keys."""
        failure: StoreError | None = None
        while batch:
            groups, batch = self._group(batch), []
            full = False
            for group, reply in zip(groups, await self._call(groups, extra_ticks), strict=True):
                if not isinstance(reply, Exception):
                    batch += self._resolve(group, *reply)
                elif isinstance(reply, ClusterCrossSlotError) and not self._by_slot:
                    self._by_slot = True  # one address with shards behind it, such as Azure Managed Redis
                    batch += group
                elif isinstance(reply, OutOfMemoryError) and may_shrink:
                    full = True
                    batch += group  # Redis refuses a script at its first write, so nothing was applied
                else:
                    error = self._explain(reply)
                    failure = failure or error
                    for operation in group:
                        operation.fail(error)
            if full:
                may_shrink = False
                await self._shrink_content()
        if failure:
            raise failure

    def _group(self, batch: list[StoreOperation]) -> list[list[StoreOperation]]:
        if not self._by_slot:
            return [batch]
        groups: dict[int, list[StoreOperation]] = {}
        for operation in batch:
            keys = keys_of(self._prefix, operation.kind, operation.names)
            groups.setdefault(key_slot(keys[0].encode()) if keys else 0, []).append(operation)
        return list(groups.values())

    async def _call(self, groups: list[list[StoreOperation]], extra_ticks: int) -> list[Any]:
        """One call for each group, all in one round trip. Gives each one's reply or error."""
        limit = None if self._by_slot else self.max_content or self._default_max_content
        calls = [arguments_of(self._prefix, group, limit) for group in groups]
        ticks = extra_ticks + sum(size for _, size in calls) // _BYTES_PER_TICK
        replies = await self._link.execute([("EVALSHA", SHA, *arguments) for arguments, _ in calls], ticks)
        if unknown := [at for at, reply in enumerate(replies) if isinstance(reply, NoScriptError)]:
            resent = await self._link.execute([("EVAL", SCRIPT, *calls[at][0]) for at in unknown], ticks)
            for at, reply in zip(unknown, resent, strict=True):
                replies[at] = reply
        return replies

    def _resolve(
        self, group: list[StoreOperation], results: list[Any], content_changes: bytes | None
    ) -> list[StoreOperation]:
        """Resolve a call's operations and return those that did not fit it. Evictions join the next batch."""
        for operation, result in zip(group, results, strict=False):
            read = READERS.get(operation.kind)
            operation.resolve(read(result) if read and result is not None else result)
            if operation.kind == "account":
                self._prepend(map(_eviction, result))
        if content_changes:
            limit = self.max_content or self._default_max_content
            self._prepend([StoreOperation("account", (), (limit,), (content_changes,))])
        return group[len(results) :]

    async def _shrink_content(self) -> None:
        shrink = StoreOperation("shrink", (), ())
        with suppress(StoreError):  # the retry that follows reports it
            await self._run([shrink])
            await self._run([_eviction(content_id) for content_id in shrink.future.result()])

    def _explain(self, error: Exception) -> StoreError:
        """The StoreError for a Redis error. It also has the next batch reconnect, where that may help."""
        if isinstance(error, OutOfMemoryError):
            return StoreFull("Redis has reached its maxmemory")
        # The Cluster client finds its own way round every fault but our timeout.
        if not isinstance(self._link, ClusterLink) or isinstance(error, TimeoutError):
            self._connected = False
        if isinstance(error, MovedError):
            return NotApplied("this Redis is one node of a Cluster: use redis+cluster:// or rediss+cluster://")
        unsent = isinstance(error, ClusterDownError) or isinstance(error.__cause__, ConnectionRefusedError)
        explained = (NotApplied if unsent else StoreError)(str(error))
        explained.__cause__ = error
        return explained


def _eviction(content_id: bytes) -> StoreOperation:
    keys = keys_of_content(content_id)
    return StoreOperation("evict", keys, (len(keys),), (content_id,))
