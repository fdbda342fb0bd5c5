"""The floor of this stack: uvicorn and aiohttp copying a reply's bytes, and reading none of them."""

import sys

import aiohttp
import uvicorn

port, backend = sys.argv[1:]
sessions = []


async def app(scope, receive, send):
    if not sessions:
        sessions.append(aiohttp.ClientSession(backend, connector=aiohttp.TCPConnector(limit=0)))
    pieces = [await receive()]
    while pieces[-1]["more_body"]:
        pieces.append(await receive())
    async with sessions[0].post(scope["path"], data=b"".join(piece["body"] for piece in pieces)) as reply:
        await send({"type": "http.response.start", "status": reply.status})
        while data := await reply.content.readany():
            await send({"type": "http.response.body", "body": data, "more_body": True})
    await send({"type": "http.response.body"})


uvicorn.run(app, port=int(port), log_level="error", lifespan="off", proxy_headers=False)
