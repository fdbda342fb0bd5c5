"""Where a reply ends, what its listener hears, and what becomes of its connection."""

import asyncio
import json

import pytest
from aiohttp import web

from gateway.core.events import ToolCallReady
from gateway.providers import incoming
from tests.harness.backend import Gate, streamed, until
from tests.harness.model import Say, event
from tests.harness.rounds import DONE, Notes, chunk, fragment
from tests.providers.helpers import HI, ROLE, STOP, ask, failure


@pytest.mark.parametrize("ending", [[STOP], [DONE], [STOP, None], [DONE.strip()], [DONE, b"data: junk\n\n"]])
async def test_a_finish_or_a_done_ends_a_round(router, model, ending):
    model.script(streamed(b"\n\n", b": wait\n\n", HI, *ending))
    assert (await ask(router())).text == "Hi"


@pytest.mark.parametrize(
    "frames",
    [[event(chunk({"content": "B"}, choice={"index": 1})), HI, STOP], [event(fragment("get", "{}", id="a", index=0))]],
    ids=["a second choice", "a call"],
)
async def test_a_stream_that_ends_with_something_unfinished_is_an_error(router, model, frames):
    model.script(streamed(*frames), "Not asked for.")
    assert "before the reply was whole" in (await failure(router())).message


async def test_cancelling_drops_the_connection(router, model):
    notes = Notes()
    model.script(Say("Never.", pause=Gate()))
    asking = asyncio.create_task(ask(router(), notes=notes))
    await until(lambda: notes.shown)
    asking.cancel()
    await until(lambda: model.abandoned)
    assert asking.cancelled()


async def test_the_connection_outlives_a_stream(router, model, monkeypatch):
    async def late_end(seen):
        peers.add(seen.request.transport.get_extra_info("peername"))
        response = await streamed(HI, DONE)(seen)
        await asyncio.sleep(0.02)
        return response

    monkeypatch.setattr(incoming, "LINGER", 600)
    peers, routes = set(), router()
    model.script(late_end)
    assert [(await ask(routes)).text for _ in range(3)] == ["Hi"] * 3
    assert len(peers) == 1


async def test_the_listener_hears_of_the_id_before_any_output(router, model):
    gate, notes = Gate(), Notes()
    model.script(streamed(ROLE, gate, HI, DONE))
    asking = asyncio.create_task(ask(router(), notes=notes))
    await until(lambda: notes.reads)
    assert notes.reads == [[]]
    gate.open()
    await asking


async def test_a_call_is_ready_early_only_while_the_round_goes_on(router, model):
    both = b"".join(event(fragment("get", "{}", id=id, index=id)) for id in "ab")
    gate, whole, paced = Gate(), Notes(), Notes()
    model.script(streamed(both + event(chunk(finish="length")) + DONE), streamed(both, gate, STOP))
    await ask(router(), notes=whole)
    asking = asyncio.create_task(ask(router(), notes=paced))
    await until(lambda: paced.shown)
    gate.open()
    await asking
    assert [sum(isinstance(each, ToolCallReady) for each in notes.events) for notes in (whole, paced)] == [0, 1]


async def test_a_plain_reply_to_a_stream_request_is_read_and_so_is_the_reverse(router, model):
    completion = json.dumps({"choices": [{"message": {"content": "Hi"}}]}).encode()
    model.script(
        streamed(b"\n \n", completion[:9], completion[9:]), streamed(HI, DONE, content_type="application/json")
    )
    for stream in (True, False):
        notes = Notes()
        assert ((await ask(router(), notes=notes, stream=stream)).text, notes.reads) == ("Hi", [])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "empty reply"),
        (b"<html>Welcome</html>", "neither JSON nor events"),
        (b"{}", "no choices"),
        (DONE, "no choices"),
        (b'{"choices": [{"message": {"content": 5}}]}', "malformed"),
        (b'{"choices": [{"message": {"content": "\xff"}}]}', "malformed"),
        (b"[" * 50_000, "malformed"),
        (b"{" + b" " * 200_000, "too large"),
        (b": more\n\n" * 20_000, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_nonsense_is_a_502_that_names_the_cause(router, model, monkeypatch, body, cause):
    monkeypatch.setattr(incoming, "MAX_REPLY", 100_000)
    model.script(web.Response(body=body))
    error = await failure(router())
    assert error.status == 502
    assert cause in error.message
