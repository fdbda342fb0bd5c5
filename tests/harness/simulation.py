"""Real gateways on a virtual clock, so that hundreds of schedules of faults take seconds.

A replica is the real ASGI app, and its store is the real SQLite logic on a database in memory. Only the network is
played: clients call the app directly, and the pool's requests go to a scripted model and API.
"""

import asyncio
import json
import random
import sqlite3
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import patch

from gateway.server import app
from gateway.store.base import NotApplied, StoreError
from gateway.store.batching import BatchingStore
from gateway.store.sqlite_operations import Transaction
from gateway.store.sqlite_schema import migrate
from gateway.transport.pool import Lost, Pool
from tests.harness.gateway import write_config
from tests.harness.intents import AGENTS, KEY, SIGN_UP, Try, fickle_model
from tests.harness.model import USAGE, event
from tests.harness.virtual_time import Process, now, virtual_time

STORE_FAULTS = ["refused", "request lost", "reply lost"]


def configure(folder, sign_up=SIGN_UP, key=None, **config):
    """Writes a config for `simulate`. Its addresses are never connected to."""
    upstreams = {"up": {"base_url": "http://model.invalid/v1"}}
    service = {"service": "club", "base_url": "http://api.invalid", "tools": {"sign_up": sign_up}}
    return write_config(
        folder, {"upstreams": upstreams, "keys": {"app": KEY | (key or {})}, "agents": AGENTS, **config}, [service]
    )


def simulate(config_path, scenario, seed=0):
    """Runs `await scenario(world)`. A seed always gives the same run."""
    names = random.Random(seed)
    state = random.getstate()
    random.seed(seed)  # for the gateway's jitter

    async def main():
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
            database.execute("PRAGMA foreign_keys = ON")
            migrate(database)
            world = World(config_path, database, random.Random(seed))
            try:
                return await scenario(world)
            finally:
                await world.end()

    try:
        with patch("secrets.token_bytes", names.randbytes), virtual_time() as runner:
            return runner.run(main())
    finally:
        random.setstate(state)


class World:
    """The store's data, the model and the API. Set its attributes to change how they behave."""

    def __init__(self, config_path, database, chance):
        self.config_path, self.database, self.chance = config_path, database, chance
        self.store_time = lambda: 0.001  # each way
        self.model_time = self.api_time = lambda: 1
        self.store_fails = lambda: False  # or True for a fault at random, or one of STORE_FAULTS
        self.api_hangs_up = lambda: False
        self.model = fickle_model  # a function from a chat request to a Say
        self.model_fails = lambda request: False
        self.model_requests = []
        self.tries = {}
        self.writes = []  # for each write that reached the API, the try that made it
        self.replicas = []  # including those that were killed
        self.ended = False

    def replica(self):
        self.replicas.append(Replica(self))
        return self.replicas[-1]

    def set_clock(self, by):
        """Moves the time of day, for the store and every replica, by so many seconds."""
        asyncio.get_running_loop().epoch += by

    async def answer_as_model(self, request):
        self.model_requests.append(request)
        await asyncio.sleep(self.model_time())
        if status := self.model_fails(request):
            return _response(status, {"error": {"message": "The model failed."}})
        say = self.model(request)
        message = {"role": "assistant", "content": say.text}
        message |= {"tool_calls": [made | {"index": at} for at, made in enumerate(say.calls)]} if say.calls else {}
        choice = {"index": 0, "delta" if request.get("stream") else "message": message}
        choice["finish_reason"] = "tool_calls" if say.calls else "stop"
        body = {"id": f"chatcmpl-{len(self.model_requests)}", "model": "m", "choices": [choice], "usage": USAGE}
        return _response(200, body, request.get("stream"))

    async def answer_as_api(self, headers):
        if self.ended:
            raise Lost("the simulation has ended")
        self.writes.append(made_for := self.tries[headers["x-request-id"]])
        made_for.wrote.append(ticket := f"ticket-{len(self.writes)}")
        await asyncio.sleep(self.api_time())
        if self.api_hangs_up():
            raise Lost("the connection was lost before a reply")
        return _response(200, {"ticket": ticket})

    async def end(self):
        self.ended = True
        for replica in self.replicas:
            replica.process.thaw()
        for _ in range(100):
            if not (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
                return
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)
        raise AssertionError(f"these tasks never end: {tasks}")


class Replica:
    """The ASGI app in a simulated process. It serves requests, and starts no background workers."""

    def __init__(self, world):
        self.process, self.dead = Process(), False
        self._world, self._connections = world, []
        with patch.multiple(app, Pool=lambda: _Pool(world), open_store=lambda _: SimulatedStore(world)):
            self._app = app.create_app(world.config_path)

    def send(self, intent, *, retry=0, headers=None):
        """Starts a try. `retry` is the number that an SDK would mark it with."""
        made = Try(intent, retry > 0, now(), delayed=self.process.frozen)
        self._world.tries[made.id] = made
        sent = {"x-request-id": made.id, "x-stainless-retry-count": str(retry) if intent.marks or retry else None}
        sent |= {"idempotency-key": intent.key, **(headers or {})}
        return self.request("POST", "/v1/chat/completions", intent.body, sent, made)

    def post(self, intent, path, body):
        """Starts a try with a body of the test's own, such as a direct call."""
        made = Try(intent, False, now())
        self._world.tries[made.id] = made
        return self.request("POST", path, body, {"x-request-id": made.id}, made)

    async def get(self, path):
        return json.loads((await self.request("GET", path)).reply)

    def request(self, method, path, body=None, headers=None, record=None):
        headers = {"authorization": f"Bearer {KEY['secret']}", "content-type": "application/json", **(headers or {})}
        path, _, query = path.partition("?")
        scope = {"type": "http", "http_version": "1.1", "method": method, "path": path, "query_string": query.encode()}
        scope |= {"scheme": "http", "raw_path": path.encode(), "root_path": "", "client": None, "server": None}
        scope["headers"] = [(name.encode(), value.encode()) for name, value in headers.items() if value]
        connection = Connection(json.dumps(body).encode(), record or SimpleNamespace(reply=b""))
        self._connections.append(connection)
        connection.serving = self.process.spawn(self._app(scope, connection.receive, connection.send))
        return connection

    def kill(self):
        self._freeze()
        self.dead = True
        for connection in self._connections:
            connection.close()

    def stall(self, seconds):
        self._freeze()
        asyncio.get_running_loop().call_later(seconds, lambda: self.dead or self.process.thaw())

    def _freeze(self):
        self.process.frozen = True
        for connection in self._connections:
            if connection.closed.is_set() and connection.record.end > now() - 0.25:
                connection.record.stopped_after = True


class Connection:
    """Await it for its record, once the reply is whole or the connection has closed."""

    def __init__(self, body, record):
        self.record, self.headers = record, {}
        self.closed = asyncio.Event()
        self._unread = [{"type": "http.request", "body": body}]

    def __await__(self):
        yield from self.closed.wait().__await__()
        return self.record

    def close(self):
        if not self.closed.is_set():
            self.record.end = now()
            self.closed.set()

    async def receive(self):
        if self._unread:
            return self._unread.pop()
        await self.closed.wait()
        return {"type": "http.disconnect"}

    async def send(self, message):
        if self.closed.is_set():
            return
        if message["type"] == "http.response.start":
            self.record.status = message["status"]
            self.headers = {name.decode(): value.decode() for name, value in message["headers"]}
            return
        self.record.reply += message.get("body", b"")
        if not message.get("more_body"):
            self.record.whole = True
            self.close()


class SimulatedStore(BatchingStore):
    """The SQLite store behind a network that can refuse a round trip, or lose its request or its reply."""

    def __init__(self, world):
        super().__init__()
        self._world = world

    async def _apply(self, batch):
        world = self._world
        fault = world.store_fails()
        fault = world.chance.choice(STORE_FAULTS) if fault is True else fault
        await asyncio.sleep(world.store_time())
        if fault == "refused":
            raise NotApplied(fault)
        results = None if fault == "request lost" else Transaction(world.database, "toolway", 1 << 30).apply(batch)
        await asyncio.sleep(world.store_time())
        if fault:
            raise StoreError(fault)
        for operation, result in zip(batch, results, strict=True):
            operation.resolve(result)

    async def check(self):
        pass

    async def _disconnect(self):
        pass


class _Pool(Pool):
    def __init__(self, world):
        super().__init__()
        self._world = world

    async def send(self, method, url, headers, content, **_):
        if url.host == "model.invalid":
            return await self._world.answer_as_model(json.loads(content))
        return await self._world.answer_as_api(dict(headers))


def _response(status, body, streamed=False):
    """As much of aiohttp's response as the pool reads."""
    unread = [event(body) + b"data: [DONE]\n\n" if streamed else json.dumps(body).encode()]

    async def readany():
        return unread.pop() if unread else b""

    kind = "text/event-stream" if streamed else "application/json"
    headers = {"headers": {"content-type": kind}, "raw_headers": [(b"content-type", kind.encode())]}
    content = SimpleNamespace(readany=readany, at_eof=lambda: not unread, _buffer=unread)
    return SimpleNamespace(status=status, content=content, connection=None, release=lambda: None, **headers)
