"""The bound on the memory that large replies take."""

import asyncio

import pytest

from gateway.tools import large_replies
from tests.harness.backend import Gate, streamed, until
from tests.harness.tools import attempt

START, END = b'{"ok": true, "pad": "' + b"x" * 400_000, b'", "id": 7}'


@pytest.fixture
async def stalled(api, make, monkeypatch):
    """A reply that holds the whole quota until its gate is opened."""
    monkeypatch.setattr(large_replies, "MAX_HELD", 0)
    gate, written = Gate(), []

    async def reply(seen):
        response = await streamed(START * 50, content_type="application/json")(seen)
        written.append(True)  # more than the sockets can buffer, so the gateway is reading it
        await gate.wait()
        await response.write(END)
        return response

    api.on("GET /stalled", reply)
    holder = asyncio.create_task(attempt(make("GET /stalled", select="id"), timeout=3600))
    await until(lambda: written)
    yield holder
    holder.cancel()
    await asyncio.wait([holder])


async def test_large_replies_wait_past_their_timeout_while_small_ones_pass(api, make, stalled, skip_time, monkeypatch):
    monkeypatch.setattr(large_replies, "WRITE_PATIENCE", 3600)
    written = []

    async def reply(seen):
        written.append(await streamed(START, END, content_type="application/json")(seen))
        return written[-1]

    api.on("*", reply)
    tools = [make(request, ok_if="ok", select="id") for request in ("GET /x", "POST /x", "POST /x")]
    waiting = [asyncio.create_task(attempt(tool, timeout=600)) for tool in tools]
    await until(lambda: len(written) == 3)
    for _ in range(1000):  # the replies are in the sockets, so reading them takes only turns of the loop
        await asyncio.sleep(0)
    skip_time(601)
    api.on("GET /small", {"id": 1})
    assert (await attempt(make("GET /small", select="id"))).result.text == "1"
    assert not any(task.done() for task in waiting)
    stalled.cancel()
    assert [(sent.result.status, sent.result.text) for sent in await asyncio.gather(*waiting)] == [("ok", "7")] * 3


async def test_a_write_goes_over_the_quota_rather_than_risk_its_reply(api, make, stalled, monkeypatch):
    api.on("*", streamed(START, END, content_type="application/json"))
    monkeypatch.setattr(large_replies, "WRITE_PATIENCE", 0.05)
    assert (await attempt(make("POST /x", ok_if="ok", select="id"))).result.text == "7"
    assert not stalled.done()
