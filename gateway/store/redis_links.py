"""The three ways to reach Redis: one server, the master that Sentinel names, and Cluster. None of them retries."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from redis.asyncio import Connection, Redis, RedisCluster, Sentinel, SSLConnection
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.exceptions import RedisError

Address = tuple[str, int]
Options = dict[str, Any]

_TLS_OPTIONS = {"ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs"}
_SENTINEL_OPTIONS = {"sentinel_username", "sentinel_password"}
_CLUSTER_CALLS = 64  # under way at once, which is within each node's pool


class Link(ABC):
    slot: Callable[[str], int] | None = None  # where one call may hold only the keys of one slot

    @abstractmethod
    async def execute(self, *command: Any) -> Any: ...

    @abstractmethod
    async def describe(self) -> list[dict[str, Any]]:
        """What `_description` tells of every master."""

    @abstractmethod
    async def is_stale(self) -> bool: ...

    @abstractmethod
    async def reset(self) -> None:
        """Look for Redis anew at the next command."""

    async def close(self) -> None:
        await self.reset()


class ServerLink(Link):
    """One bare connection, since only one round trip is under way at a time. There is no pool to run out of."""

    def __init__(self, address: Address, options: Options) -> None:
        self._address = address
        self._options = options
        self._connection: Connection | None = None

    async def _locate(self) -> Address:
        return self._address

    async def execute(self, *command: Any) -> Any:
        if self._connection is None:
            self._address = host, port = await self._locate()
            options = dict(self._options)
            self._connection = (SSLConnection if options.pop("ssl") else Connection)(host=host, port=port, **options)
        await self._connection.send_packed_command(self._connection.pack_command(*command), check_health=False)
        return await self._connection.read_response()

    async def describe(self) -> list[dict[str, Any]]:
        async with Redis(host=self._address[0], port=self._address[1], **self._options) as client:
            return [await _description(client)]

    async def is_stale(self) -> bool:
        """Whether Redis closed the connection while it was idle, which is no reason to fail what comes next."""
        try:
            return self._connection is None or await self._connection.can_read()
        except RedisError:
            return True

    async def reset(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)


class SentinelLink(ServerLink):
    def __init__(self, sentinels: list[Address], master: str, options: Options, sentinel_options: Options) -> None:
        super().__init__(("", 0), options)
        self._sentinel = Sentinel(sentinels, sentinel_kwargs=sentinel_options)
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
        if self._asking:
            self._asking.cancel()
            await asyncio.wait([self._asking])
        await super().close()
        await self._sentinel.aclose()


class ClusterLink(Link):
    def __init__(self, nodes: list[Address], options: Options) -> None:
        startup_nodes = [ClusterNode(*node) for node in nodes]
        self._client = RedisCluster(
            startup_nodes=startup_nodes, dynamic_startup_nodes=False, require_full_coverage=False, **options
        )
        self.slot = lambda key: key_slot(key.encode())
        self._room = asyncio.Semaphore(_CLUSTER_CALLS)

    async def execute(self, *command: Any) -> Any:
        async with self._room:
            return await self._client.execute_command(*command)

    async def describe(self) -> list[dict[str, Any]]:
        return [await _description(self._client, target_nodes=node) for node in self._client.get_primaries()]

    async def is_stale(self) -> bool:
        return False

    async def reset(self) -> None:
        await self._client.aclose()


async def _description(client: Any, **node: ClusterNode) -> dict[str, Any]:
    """A server's INFO, and its `appendfsync` unless it refuses CONFIG, as managed ones do."""
    described: dict[str, Any] = await client.info(**node)
    with suppress(RedisError):
        described |= await client.config_get("appendfsync", **node)
    return described


def link_to(url: str) -> Link:
    """Raises ValueError, which never quotes the URL, since that may hold a password."""
    parts = urlsplit(url)
    scheme, _, topology = parts.scheme.partition("+")
    query = dict(parse_qsl(parts.query))
    known = (_TLS_OPTIONS if scheme == "rediss" else set()) | (_SENTINEL_OPTIONS if topology == "sentinel" else set())
    if query.keys() - known:
        raise ValueError(f"a {parts.scheme}:// URL takes only these options: {', '.join(sorted(known)) or 'none'}")
    hosts = parts.netloc.rpartition("@")[2].split(",")
    addresses = [_address(host, 26379 if topology == "sentinel" else 6379) for host in hosts]
    path = [unquote(part) for part in parts.path.split("/") if part]
    common: Options = {name: value for name, value in query.items() if name in _TLS_OPTIONS}
    common |= {"ssl": scheme == "rediss", "protocol": 2, "driver_info": None, "retry": Retry(NoBackoff(), 0)}
    options = common | {
        "username": unquote(parts.username or "") or None,
        "password": unquote(parts.password or "") or None,
        "socket_timeout": None,  # the store keeps the time
        "socket_connect_timeout": None,
    }
    if topology == "cluster":
        if _database(path):
            raise ValueError("Redis Cluster has only database 0")
        return ClusterLink(addresses, options)
    if topology == "sentinel":
        if not path:
            raise ValueError(f"the master's name is missing, as in {parts.scheme}://host:26379/mymaster")
        login = {name.removeprefix("sentinel_"): query.get(name) for name in _SENTINEL_OPTIONS}
        haste = {"socket_timeout": 0.25, "socket_connect_timeout": 0.25}  # leaves time to ask the next one
        return SentinelLink(addresses, path[0], options | {"db": _database(path[1:])}, common | login | haste)
    if len(addresses) > 1:
        raise ValueError(f"several hosts need {scheme}+sentinel:// or {scheme}+cluster://")
    return ServerLink(addresses[0], options | {"db": _database(path)})


def _address(text: str, default_port: int) -> Address:
    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        if parts.hostname:
            return parts.hostname, parts.port or default_port
    raise ValueError("each host must be NAME or NAME:PORT, and any of / ? # in a password must be percent-encoded")


def _database(path: list[str]) -> int:
    number = "/".join(path) or "0"
    if not number.isdecimal():
        raise ValueError("the database must be a number")
    return int(number)
