"""The three ways to reach Redis: one server, the master that Sentinel names, and Cluster. None of them retries."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from redis.asyncio import ConnectionPool, Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import RedisClusterException, RedisError, ResponseError

from gateway.core.tasks import cancel_and_wait

Address = tuple[str, int]
Options = dict[str, Any]
Command = tuple[Any, ...]

REDIS_ERRORS = (RedisError, RedisClusterException, OSError)
TICK = 0.02
REPLY_TICKS = 35  # after this many with no answer, Redis counts as unreachable

_CLUSTER_CALLS = 64  # calls under way at once, which must fit each node's connection pool


class TickTimeout:
    """A timeout that counts short timer ticks, so that time in which the event loop was blocked does not count."""

    def __init__(self, extra_ticks: int = 0) -> None:
        self._ticks = -extra_ticks
        self._task: Any = asyncio.current_task()
        self._expired = False

    def __enter__(self) -> None:
        self._timer = self._task.get_loop().call_later(TICK, self._tick)

    def _tick(self) -> None:
        self._ticks += 1
        if self._ticks < REPLY_TICKS:
            self.__enter__()
        else:
            self._expired = True
            self._task.cancel()

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        if self._expired and not self._task.uncancel():
            raise TimeoutError("Redis does not answer")


class ServerLink:
    """A link to one server. It needs no pool, since only one round trip is under way at a time."""

    def __init__(self, address: Address, options: Options) -> None:
        self._address = address
        self._options = options
        self._connection: AbstractConnection | None = None

    async def _locate(self) -> Address:
        return self._address

    async def execute(self, commands: Sequence[Command], extra_ticks: int) -> list[Any]:
        """Send the commands together, and return each one's reply or error."""
        replies: list[Any] = []
        try:
            with TickTimeout(extra_ticks):
                if self._connection is None:
                    self._address = await self._locate()
                    pool = _pool(self._address, self._options)
                    self._connection = pool.connection_class(**pool.connection_kwargs)
                await self._connection.send_packed_command(self._connection.pack_commands(commands), check_health=False)
                for _ in commands:
                    try:
                        replies.append(await self._connection.read_response())
                    except ResponseError as refusal:
                        replies.append(refusal)
        except REDIS_ERRORS as error:
            await self.reset()  # a late reply must not be taken for the next command's
            replies += [error] * (len(commands) - len(replies))
        return replies

    async def describe(self) -> list[dict[str, Any]]:
        """Each master's INFO and `appendfsync`."""
        async with Redis.from_pool(_pool(self._address, self._options)) as client:
            return [await _description(client)]

    async def is_stale(self) -> bool:
        """Whether Redis closed the connection while it was idle, which is no reason to fail what comes next."""
        try:
            return self._connection is None or await self._connection.can_read()
        except RedisError:
            return True

    async def reset(self) -> None:
        """Disconnect, so that the next command finds the server and connects again."""
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)

    close = reset


class SentinelLink(ServerLink):
    def __init__(self, sentinels: list[Address], master: str, options: Options, sentinel_options: Options) -> None:
        super().__init__(("", 0), options)
        self._sentinel = Sentinel([])
        self._sentinel.sentinels = [Redis.from_pool(_pool(address, sentinel_options)) for address in sentinels]
        self._master = master
        self._asked = time.monotonic()
        self._asking: asyncio.Task[None] | None = None
        self._moved = False

    async def _locate(self) -> Address:
        self._moved = False
        address: Address = await self._sentinel.discover_master(self._master)
        return address

    async def is_stale(self) -> bool:
        # After a planned failover the old master goes on taking writes, which are lost, for some ten seconds.
        if time.monotonic() > self._asked + 0.5 and (self._asking is None or self._asking.done()):
            self._asked = time.monotonic()
            self._asking = asyncio.create_task(self._notice_failover())
            await asyncio.wait([self._asking], timeout=0.05)
        return self._moved or await super().is_stale()

    async def _notice_failover(self) -> None:
        with suppress(RedisError):
            self._moved = await self._sentinel.discover_master(self._master) != self._address

    async def close(self) -> None:
        await cancel_and_wait(self._asking)
        await super().close()
        await self._sentinel.aclose()


class ClusterLink:
    def __init__(self, nodes: list[Address], options: Options) -> None:
        options = dict(options)
        connection_class = options.pop("connection_class")
        self._client = RedisCluster(
            startup_nodes=[ClusterNode(*node) for node in nodes],
            dynamic_startup_nodes=False,
            require_full_coverage=False,
            **options,
        )
        # RedisCluster takes no connection class, but makes each node that it finds from `connection_kwargs`.
        self._client.connection_kwargs["connection_class"] = connection_class
        for node in self._client.nodes_manager.startup_nodes.values():
            node.connection_class = connection_class
        self._room = asyncio.Semaphore(_CLUSTER_CALLS)

    async def execute(self, commands: Sequence[Command], extra_ticks: int) -> list[Any]:
        return await asyncio.gather(*(self._execute_one(command, extra_ticks) for command in commands))

    async def _execute_one(self, command: Command, extra_ticks: int) -> Any:
        try:
            with TickTimeout(extra_ticks):
                async with self._room:
                    return await self._client.execute_command(*command)
        except REDIS_ERRORS as error:
            return error

    async def describe(self) -> list[dict[str, Any]]:
        return [await _description(self._client, target_nodes=node) for node in self._client.get_primaries()]

    async def is_stale(self) -> bool:
        return False

    async def reset(self) -> None:
        await self._client.aclose()

    close = reset


Link = ServerLink | ClusterLink


def _pool(address: Address, options: Options) -> ConnectionPool:
    return ConnectionPool(host=address[0], port=address[1], **options)


async def _description(client: Any, **node: ClusterNode) -> dict[str, Any]:
    """A server's INFO and `appendfsync`, less what it refuses to tell, as managed servers do."""
    described: dict[str, Any] = {}
    with suppress(*REDIS_ERRORS):
        described |= await client.info(**node)
    with suppress(*REDIS_ERRORS):
        described |= await client.config_get("appendfsync", **node)
    return described
