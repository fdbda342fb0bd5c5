"""A small shop behind the gateway, and the ways in which tests ask it things."""

import asyncio

import pytest

from tests.harness.gateway import QUESTION, fold, hanging_up, service, tool
from tests.harness.model import call

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
PICK = {"type": "function", "function": {"name": "pick_colour", "parameters": {"type": "object", "properties": {}}}}


def shop(api, order=None, refund=None, **fields):
    """A service with the tools `get_order` and `refund`. `order` and `refund` add fields to them."""
    api.routes.setdefault("GET /order", lambda seen: {"order": seen.query["id"]})
    api.routes.setdefault("POST /refund", lambda seen: {"refund": len(api.sent("POST"))})
    tools = {
        "get_order": tool("GET /order", {"id": "string"}, **(order or {})),
        "refund": tool("POST /refund", {"why": "string"}, **(refund or {})),
    }
    return service(api, tools, **fields)


def order(id="A"):
    return call("get_order", id=id)


def refund(why="broken"):
    return call("refund", why=why)


def answer(gateway, stream=False, **fields):
    """Asks through chat completions. The result has the same shape whether or not it was streamed."""
    if stream:
        folded = fold(gateway.ask(stream=True, stream_options={"include_usage": True}, **fields))
    else:
        completion = gateway.ask(**fields).to_dict()
        (choice,) = completion["choices"]
        calls = [{"id": made["id"], **made["function"]} for made in choice["message"].get("tool_calls", ())]
        folded = {"text": choice["message"]["content"] or "", "finish": choice["finish_reason"], "calls": calls}
        folded |= {"ran": completion.get("server_tool_calls", []), "usage": completion.get("usage")}
    return folded | {"statuses": [entry["status"] for entry in folded["ran"]]}


def held(gate, reply):
    """A reply that waits at the gate."""

    async def handler(seen):
        await gate.wait()
        return reply

    return handler


def never(seen):
    """A reply that never comes."""
    return asyncio.Event().wait()


def leaving(gateway, key="unused", headers=(), **fields):
    """Sends a chat request, and disconnects at the end of the block."""
    body = {"model": "m", "messages": QUESTION, **fields}
    return hanging_up(gateway, "/v1/chat/completions", body, {"authorization": f"Bearer {key}", **dict(headers)})
