"""Each feature, small and ten times as large, through each interface; and what it does to a stream beside it."""

import argparse
import asyncio
import base64
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import time

import uvloop

from benchmarks.bench import (
    OTHER_CORE,
    QUESTION,
    Bench,
    answers,
    ask,
    history,
    measure,
    print_head,
    print_row,
    request,
    session,
    tool,
    unused_port,
)

TOOLS = {
    "book": tool("POST /book"),
    "cached_city": tool("GET /city", cache="1h"),
    "rows_1mb": tool("GET /rows/1000000", select="[?id < `20`].name"),
    "rows_10mb": tool("GET /rows/10000000", select="[?id < `20`].name"),
    "slow": tool("GET /wait/600"),
    "medium": tool("GET /wait/300"),
    "quick": tool("GET /wait/50"),
}
_users = itertools.count()


def picture(size):
    url = "data:image/png;base64," + base64.b64encode(os.urandom(size * 3 // 4)).decode()
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


def many_tools(count):
    chance = random.Random(1)
    nouns = ["".join(chance.choices("abcdefghilmnoprstu", k=7)) for _ in range(300)]
    verbs = ["list", "find", "count", "describe", "check"]
    phrases = [f"{chance.choice(verbs)} the {' '.join(chance.sample(nouns, 3))} of a city" for _ in range(count)]
    return {f"tool_{n}": tool(f"GET /city/{n}", description=f"Use to {words}.") for n, words in enumerate(phrases)}


def cases():
    """A name, how many clients ask at once, and the requests' model, messages and other fields."""
    yield "100 tokens", 16, "text", QUESTION, {}
    yield "1,000 tokens", 16, "text-1000", QUESTION, {}
    yield "3 reads", 16, "loop", QUESTION, {}
    yield "30 reads", 16, "loop-30", QUESTION, {}
    yield "1 write", 16, "write", QUESTION, {}
    yield "10 writes", 16, "write-10", QUESTION, {}
    yield "A cached read", 16, "cached", QUESTION, {}
    yield "3 MCP calls", 16, "mcp", QUESTION, {}
    yield "Memory, 100 messages", 16, "loop", history(100, 200) + QUESTION, {"user": "ann"}
    yield "Memory, 1,000 messages", 16, "loop", history(1000, 200) + QUESTION, {"user": "ann"}
    yield "2 MB image", 1, "text", picture(2_000_000), {}
    yield "20 MB image", 1, "text", picture(20_000_000), {}
    yield "20 MB image, a write, memory", 1, "write", picture(20_000_000), {"user": "ann"}
    yield "100 KB of arguments", 1, "arguments-100kb", QUESTION, {}
    yield "1 MB of arguments", 1, "arguments-1mb", QUESTION, {}
    yield "1 MB tool reply", 1, "reply-1mb", QUESTION, {}
    yield "10 MB tool reply", 1, "reply-10mb", QUESTION, {}


def longest_stall(gateway, body):
    """The slowest answer to a health check while the gateway serves one such request, in ms."""
    probe = "import http.client as h, sys, time\nc = h.HTTPConnection('127.0.0.1', int(sys.argv[1]))\nwhile True:\n"
    probe += " t = time.perf_counter(); c.request('GET', '/healthz'); c.getresponse().read()\n"
    probe += " print(time.perf_counter() - t, flush=True); time.sleep(0.004)"

    async def once():
        async with session() as http:
            await ask(http, gateway, body)

    with subprocess.Popen([sys.executable, "-c", probe, str(gateway.port)], stdout=subprocess.PIPE) as prober:
        prober.stdout.readline()
        uvloop.run(once())
        time.sleep(0.02)
        prober.kill()
        return 1000 * max(map(float, prober.stdout), default=0)


def features(bench, seconds, only):
    port = unused_port()
    server = [sys.executable, "-m", "benchmarks.mcp_server", port]
    mcp = {"service": "mcp", "mcp": {"url": f"http://127.0.0.1:{port}/mcp"}, "tools": {"echo": {"effect": "read"}}}
    with (
        bench.started(server, lambda: answers(port), core=OTHER_CORE),
        bench.toolway("redis", tools=TOOLS, services=[mcp]) as on_redis,
        bench.toolway("sqlite", tools=TOOLS, services=[mcp]) as on_sqlite,
    ):
        print_head("CPU, ms", "Redis, plain", "Redis, streamed", "SQLite, plain", "SQLite, streamed", "Longest stall")
        for name, clients, model, messages, fields in cases():
            if only in name:
                bodies = [request(model, stream, messages, **fields) for stream in (False, True)]
                costs = [
                    measure(gateway, body, clients, seconds) for gateway in (on_redis, on_sqlite) for body in bodies
                ]
                assert not any(cost.failures for cost in costs), name
                stall = max(longest_stall(on_redis, body) for body in bodies) if clients == 1 else None
                print_row(name, *(cost.cpu_ms for cost in costs), stall)


def adapters(bench, seconds):
    print_head("CPU of a stream, ms", "100 tokens", "1,000 tokens", "100 tokens after 200 KB")
    bodies = request("text", True), request("text-1000", True), request("text", True, history(100) + QUESTION)
    for api in ("chat", "responses", "anthropic"):
        with bench.toolway(upstreams={"scripted": {"base_url": f"{bench.backend}/v1", "api": api}}) as gateway:
            print_row(f"`{api}`", *(measure(gateway, body, 16, seconds).cpu_ms for body in bodies))


def catalogs(bench, seconds):
    print_head("Tools", "Ready after, s", "Idle, MB", "CPU of a request, ms", "`check`, s", "`call`, s")
    for count in (10, 100, 1000):
        with bench.toolway(tools=many_tools(count - 1)) as gateway:
            config = ["-c", bench.folder / "gateway.yaml"]
            commands = ["check", *config], ["call", "look_up_city", '{"city": "Oslo"}', *config]
            idle, cost = gateway.megabytes(), measure(gateway, request("text", False), 16, seconds)
            print_row(count, gateway.ready_after, idle, cost.cpu_ms, *map(seconds_of, commands))
    print(f"\n`toolway --help` takes {seconds_of(['--help']):.2f} s.")


def seconds_of(arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "gateway", *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def early_reads(bench, _):
    """Writes wait for the round's end, so the same three calls as writes show the time without the head start."""

    async def median(gateway):
        async with session() as http:
            times = await asyncio.gather(
                *(ask(http, gateway, request("uneven", True, user=f"{next(_users)}")) for _ in range(5))
            )
        return 1000 * statistics.median(times)

    print_head("Three calls of 600, 300 and 50 ms", "Whole answer, ms")
    for name, effect in (("Started at the round's end", "write"), ("Started early", "read")):
        with bench.toolway(
            tools={name: fields | {"effect": effect} for name, fields in TOOLS.items() if "wait" in json.dumps(fields)}
        ) as gateway:
            print_row(name, uvloop.run(median(gateway)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["features", "adapters", "catalogs", "early"])
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--only", default="", help="the features with these words in their name")
    options = parser.parse_args()
    parts = {"adapters": adapters, "catalogs": catalogs, "early": early_reads}
    parts["features"] = lambda bench, seconds: features(bench, seconds, options.only)
    with Bench() as bench:
        for part in options.parts:
            parts[part](bench, options.seconds)


if __name__ == "__main__":
    main()
