"""The least that a tool loop can be on FastAPI, httpx (over aiohttp) and sse-starlette: no key, limit, check or log."""

import asyncio
import sys

import httpx
import uvicorn
from fastapi import FastAPI, Request, Response
from httpx_aiohttp import AiohttpTransport
from msgspec import json
from sse_starlette import EventSourceResponse

port, backend = sys.argv[1:]
app = FastAPI()
http = httpx.AsyncClient(base_url=backend, transport=AiohttpTransport(limits=httpx.Limits()), timeout=None)
TOOLS = [{"type": "function", "function": {"name": "look_up_city", "parameters": {"type": "object"}}}]


async def run_calls(body, calls):
    replies = await asyncio.gather(*(http.get("/city", params=json.decode(c["function"]["arguments"])) for c in calls))
    body["messages"].append({"role": "assistant", "tool_calls": calls})
    for call, reply in zip(calls, replies, strict=True):
        body["messages"].append({"role": "tool", "tool_call_id": call["id"], "content": reply.text})


def relay(event, calls):
    chunk = json.decode(event.removeprefix(b"data: "))
    choice = chunk["choices"][0]
    for fragment in choice["delta"].get("tool_calls", ()):
        if "id" in fragment:
            calls.append(fragment | {"function": dict(fragment["function"])})
        else:
            calls[-1]["function"]["arguments"] += fragment["function"]["arguments"]
    return b"" if choice["finish_reason"] == "tool_calls" else b"data: %b\n\n" % json.encode(chunk)


async def stream(body):
    while True:
        calls, rest = [], b""
        async with http.stream("POST", "/v1/chat/completions", content=json.encode(body)) as reply:
            async for data in reply.aiter_raw():
                *events, rest = (rest + data).split(b"\n\n")
                yield b"".join(relay(event, calls) for event in events if event != b"data: [DONE]")
        if not calls:
            yield b"data: [DONE]\n\n"
            return
        await run_calls(body, calls)


@app.post("/v1/chat/completions")
async def complete(request: Request):
    body = json.decode(await request.body()) | {"tools": TOOLS}
    if body.get("stream"):
        return EventSourceResponse(stream(body))
    while True:
        reply = await http.post("/v1/chat/completions", content=json.encode(body))
        if not (calls := json.decode(reply.content)["choices"][0]["message"].get("tool_calls")):
            return Response(reply.content, media_type="application/json")
        await run_calls(body, calls)


uvicorn.run(app, port=int(port), log_level="error")
