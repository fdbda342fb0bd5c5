"""The gateway's CPU time for a 100-token stream through each upstream API. Linux only.

Run it from the repository's root: python -m benchmarks.adapters
"""

import json
import statistics
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from aiohttp import web

from tests.harness.apis import MODELS, frames
from tests.harness.gateway import QUESTION, InProcess, service, tool, write_config
from tests.harness.model import USAGE, Say

TOKENS, REQUESTS, REPEATS = 100, 300, 7
TOOLS = {f"get_{n}": tool(f"GET /things/{n}/{{id}}", {"id": "string"}) for n in range(5)}


def recorded(model, request):
    """A whole stream in one piece, which leaves the least other work to hide an adapter's cost."""
    if model.api != "chat":
        return b"".join(frames(model.events(model.whole(Say("word" * TOKENS), request))))
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    steps = [({"role": "assistant"}, None), *[({"content": "word"}, None)] * TOKENS, ({}, "stop")]
    chunks = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": end}]} for delta, end in steps]
    payloads = [json.dumps(chunk, separators=(",", ":")) for chunk in [*chunks, head | {"choices": [], "usage": USAGE}]]
    return "".join(f"data: {payload}\n\n" for payload in [*payloads, "[DONE]"]).encode()


def cpu_ms(pid):
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e6


def cost(gateway, api, requests):
    before = cpu_ms(gateway.process.pid)
    for _ in range(requests):
        reply = gateway.http.post("/v1/chat/completions", json={"model": api, "messages": QUESTION, "stream": True})
        assert reply.text.count("word") == TOKENS, reply.text
    return (cpu_ms(gateway.process.pid) - before) / requests


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        models = {api: stack.enter_context(closing(kind())) for api, kind in MODELS.items()}
        config = {
            "upstreams": {api: {"base_url": model.base_url, "api": api} for api, model in models.items()},
            "models": {api: f"{api}/m" for api in models},
            "store": f"sqlite:///{folder}/state.db",
        }
        gateway = InProcess(write_config(folder, config, [service(models["chat"], TOOLS)]))
        stack.callback(gateway.stop)
        for api, model in models.items():
            model.script("word" * TOKENS)
            cost(gateway, api, 1)
            body = recorded(model, model.requests[0])
            model.on(f"POST {model.path}", web.Response(body=body, content_type="text/event-stream"))
        runs = [{api: cost(gateway, api, REQUESTS) for api in models} for _ in range(REPEATS)]
    medians = {api: statistics.median(run[api] for run in runs) for api in models}
    for api, median in medians.items():
        print(f"{api:10} {median:.2f} ms  {median / medians['chat']:.2f} x chat")


if __name__ == "__main__":
    main()
