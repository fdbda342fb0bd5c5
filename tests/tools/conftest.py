import asyncio

import pytest

from gateway.transport.pool import Pool
from tests.harness.tools import compile_service, result_of
from tests.tools.mcp_servers import TOOLS, Server


@pytest.fixture
async def pool():
    connections = Pool()
    yield connections
    await connections.close()


@pytest.fixture
def make(api, pool, tmp_path):
    """`make("GET /x", parameters, **fields)` is a tool of a service at `api`, which answers {} by default."""
    api.on("*", {})

    def make_tool(request, parameters=None, service=None, **fields):
        tool = {"request": request, **({"parameters": parameters} if parameters else {}), **fields}
        described = {"base_url": api.url, "tools": {"it": tool}, **(service or {})}
        return compile_service(tmp_path, pool, described).tools["it"]

    return make_tool


@pytest.fixture
async def skip_time():
    """Moves the event loop's clock on, so that a long timeout fires when the test says, and never sooner."""
    loop = asyncio.get_running_loop()

    def skip(seconds):
        earlier = loop.time
        loop.time = lambda: earlier() + seconds

    return skip


@pytest.fixture
def server(request, tmp_path):
    made = Server(tmp_path / "notes", request.param)
    yield made
    made.stop()


@pytest.fixture
async def connect(tmp_path, pool, server):
    catalogs = []

    async def start(**fields):
        catalogs.append(compile_service(tmp_path, pool, {"mcp": server.mcp, "tools": TOOLS, **fields}))
        await catalogs[-1].start(90)
        return catalogs[-1]

    yield start
    for catalog in catalogs:
        await catalog.close()


@pytest.fixture
def result_for(api, make):
    """`result_for(reply, request, **fields)` is the result of a tool whose API gives that reply."""

    async def get(reply, request="GET /x", **fields):
        api.on("*", reply)
        return await result_of(make(request, **fields))

    return get
