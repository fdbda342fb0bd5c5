"""Slow, idle and malformed clients, against a real server whose clock the test moves."""

import asyncio
import json
import resource
import socket
from unittest.mock import Mock

import pytest
import uvicorn

from gateway.server import connections
from gateway.server.connections import ClientConnection, Connections
from tests.harness.backend import PATIENCE, until

GET = b"GET / HTTP/1.1\r\nhost: x\r\n\r\n"


def post(length, path=b"/"):
    return b"POST %b HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n" % (path, length)


class Client:
    """A client's connection, with a spy on the server's end of it."""

    def __init__(self, reader, writer, server_end):
        self.reader, self.writer, self._server_end, self._sent = reader, writer, server_end, 0

    @property
    def is_open(self):
        return not self._server_end.connection_made.call_args.args[0].is_closing()

    async def send(self, data):
        """Returns once the server has read it, or has closed the connection."""
        self.writer.write(data)
        self._sent += len(data)
        reads = self._server_end.data_received.call_args_list
        await until(lambda: sum(len(read.args[0]) for read in reads) == self._sent or not self.is_open)

    async def answer(self):
        return await asyncio.wait_for(self.reader.readuntil(b"0\r\n\r\n"), PATIENCE)

    async def rest(self):
        """All that comes before the server closes."""
        return await asyncio.wait_for(self.reader.read(), PATIENCE)

    async def refusal(self):
        head, _, body = (await self.rest()).partition(b"\r\n\r\n")
        assert b"x-request-id: req_" in head
        return int(head.split()[1]), json.loads(body)["error"]["code"]


class Site:
    """A small ASGI app, the connections to it, and their clock."""

    def __init__(self):
        self.now, self.uploaded, self.saw_disconnect = 0, b"", False
        self.release = asyncio.Event()
        self.state = Connections(max_waiting=5)
        self.config = uvicorn.Config(self, log_config=None, interface="asgi3")
        self.clients, self._accepted = [], asyncio.Queue()

    async def __call__(self, scope, receive, send):
        more = scope["path"] != "/refuse"
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                self.saw_disconnect = True
                return
            self.uploaded += message["body"]
            more = message["more_body"]
        if scope["path"] == "/held":
            await self.release.wait()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"x" * (16 << 20 if scope["path"] == "/big" else 1)})

    def accept(self):
        self._accepted.put_nowait(server_end := Mock(wraps=ClientConnection(self.config, self.state, {})))
        return server_end

    async def connect(self, data=b""):
        streams, server_end = await asyncio.open_connection(*self.address), await self._accepted.get()
        await until(lambda: server_end.connection_made.called)
        self.clients.append(client := Client(*streams, server_end))
        await client.send(data)
        return client

    def pass_time(self, seconds):
        self.now += seconds
        self.state.sweep()

    def monotonic(self):
        return self.now


@pytest.fixture
async def site(monkeypatch):
    site = Site()
    monkeypatch.setattr(connections, "time", site)
    async with await asyncio.get_running_loop().create_server(site.accept, "127.0.0.1", 0) as server:
        site.address = server.sockets[0].getsockname()
        yield site
        site.release.set()
        for end in [*(client.writer for client in site.clients), *site.state.connections]:
            end.transport.abort()
        await until(lambda: not site.state.connections and not site.state.tasks)


@pytest.mark.parametrize("reused", [False, True], ids=["first request", "later request"])
@pytest.mark.parametrize("start", [b"GET / HTTP/1.1\r\nx: ", post(1000)], ids=["headers", "body"])
async def test_a_request_that_comes_byte_by_byte_is_cut_off(site, reused, start):
    client = await site.connect()
    if reused:
        await client.send(GET)
        await client.answer()
    await client.send(start)
    for _ in range(3):
        assert client.is_open
        await client.send(b"a")
        site.pass_time(11)
    assert await client.refusal() == (408, "request_timeout")
    assert site.saw_disconnect == start.startswith(b"POST")


async def test_a_long_upload_that_keeps_moving_is_served(site):
    client = await site.connect(post(5 * 100_000))
    for _ in range(5):
        await client.send(b"a" * 100_000)
        site.pass_time(20)
    assert b"200 OK" in await client.answer()


async def test_a_fast_start_buys_no_time_to_stall(site):
    client = await site.connect(post(10**6) + b"a" * 50_000)
    site.pass_time(31)
    assert await client.refusal() == (408, "request_timeout")


async def test_a_refused_request_cannot_upload_for_ever(site):
    client = await site.connect(post(10**12, b"/refuse"))
    await client.answer()
    for _ in range(2):
        await client.send(b"a" * 100_000)
        site.pass_time(20)
    assert await client.rest() == b""


@pytest.mark.parametrize(
    ("sent", "refusal"),
    [
        (b"GET / HTTP/1.1\r\nx: " + b"a" * connections.MAX_HEAD, (431, "headers_too_large")),
        (b"hello there\r\n\r\n", (400, "invalid_http")),
        (b"CONNECT / HTTP/1.1\r\nhost: x\r\n\r\n", (400, "invalid_http")),
    ],
    ids=["endless headers", "not HTTP", "a tunnel"],
)
async def test_a_malformed_request_gets_an_error_in_the_usual_form(site, sent, refusal):
    assert await (await site.connect(sent)).refusal() == refusal


@pytest.mark.parametrize("extra", [b"", b"connection: upgrade\r\nupgrade: h2c\r\n"], ids=["plain", "upgrades"])
async def test_too_many_pipelined_requests_close_the_connection(site, extra):
    client = await site.connect(post(0, b"/held") + (GET[:-2] + extra + b"\r\n") * 200)
    assert not client.is_open


@pytest.mark.parametrize("sent", [b"", b"\r\n", GET], ids=["nothing", "a blank line", "a request"])
async def test_an_idle_connection_outlasts_a_load_balancers_and_then_closes(site, sent):
    client = await site.connect(sent)
    if sent == GET:
        await client.answer()
    site.pass_time(605)
    assert client.is_open
    site.pass_time(20)
    assert await client.rest() == b""


async def test_the_oldest_idle_connections_make_room_but_a_run_is_never_cut_off(site):
    running = await site.connect(post(0, b"/held"))
    idle = [await site.connect() for _ in range(8)]
    assert [client.is_open for client in idle] == [False] * 3 + [True] * 5
    site.pass_time(3600)
    site.release.set()
    assert b"200 OK" in await running.answer()


async def test_a_reader_is_dropped_only_once_it_stops_reading(site):
    client = await site.connect()
    client.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    await client.send(post(0, b"/big"))
    for _ in range(2):
        await client.reader.readexactly(4 << 20)
        site.pass_time(61)
        assert client.is_open
    site.pass_time(61)
    await until(lambda: not site.state.connections)


@pytest.mark.parametrize("cut", [20, -4, -2, None])
async def test_an_offer_to_upgrade_is_ignored_and_the_body_kept(site, cut):
    request = post(4)[:-2] + b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n\r\nbody"
    client = await site.connect()
    for _ in range(2):
        await client.send(request[:cut])
        await client.send(request[cut:] if cut else b"")
        assert b"200 OK" in await client.answer()
    assert site.uploaded == b"bodybody"


async def test_a_request_that_came_in_time_is_served_by_a_worker_that_was_busy(site):
    client = await site.connect()
    client.writer.write(GET)
    site.pass_time(700)  # before the event loop has read it
    assert b"200 OK" in await client.answer()


async def test_an_idle_connection_is_closed_by_a_worker_that_can_open_no_more_files(site):
    client = await site.connect(GET)
    await client.answer()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, hard))
    try:
        site.pass_time(700)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert await client.rest() == b""
