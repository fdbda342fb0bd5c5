"""A small shop behind the gateway, and the ways in which tests ask it things."""

import asyncio
import contextlib
import json
import socket

import pytest

from tests.harness.gateway import QUESTION, fold, service, tool
from tests.harness.model import call

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
PICK = {"type": "function", "function": {"name": "pick_colour", "parameters": {"type": "object", "properties": {}}}}


def shop(api, order=None, refund=None, **fields):
    """`get_order` and `refund`, each with any further fields."""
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
    """The same view of a streamed and a plain answer."""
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
    return asyncio.Event().wait()


@contextlib.contextmanager
def leaving(gateway, key="unused", headers=(), **fields):
    """Sends a request, and hangs up at the end of the block."""
    body = json.dumps({"model": "m", "messages": QUESTION, **fields}).encode()
    lines = {"host": "localhost", "content-type": "application/json", "content-length": len(body), **dict(headers)}
    head = "".join(f"{name}: {value}\r\n" for name, value in {"authorization": f"Bearer {key}", **lines}.items())
    with socket.create_connection(("127.0.0.1", gateway.port)) as line:
        line.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n".encode() + body)
        yield line
