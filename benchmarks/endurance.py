"""One worker under 5,000 open streams, and under a long mix of requests, disconnects and failing tools."""

import argparse
import asyncio
import random
import re
import time
from collections import Counter
from contextlib import suppress

import psutil
import redis
import uvloop

from benchmarks.bench import SECRET, Bench, ask, print_head, print_row, request, session, tool

TOOLS = {
    "book": tool("POST /book", limits={"concurrent": 50}),
    "flaky": tool("GET /flaky"),
    "cached_city": tool("GET /city", cache="5s"),
}
KEYS = {
    "app": {
        "secret": SECRET,
        "tools": ["*"],
        "admin": True,
        "limits": {"tokens": "1000M/min", "concurrent": 200},
        "user_limits": {"requests": "20/min"},
    }
}


async def gauge(http, gateway, name):
    async with http.get(f"http://127.0.0.1:{gateway.port}/metrics") as reply:
        return int(float(re.search(rf"^{name} (\S+)", await reply.text(), re.MULTILINE)[1]))


async def open_streams(gateway, count):
    idle = gateway.megabytes()
    async with session() as http:
        streams = []
        for number in range(count):
            streams.append(asyncio.create_task(ask(http, gateway, request("trickle", True))))
            if number % 100 == 0:
                await asyncio.sleep(0.2)
        await asyncio.sleep(10)
        held, memory = await gauge(http, gateway, "toolway_open_runs"), gateway.megabytes()
        whole = sum(map(bool, await asyncio.gather(*streams)))
    print_head("Streams open at once", "Answered whole", "Idle, MB", "With all open, MB")
    print_row(held, whole, idle, memory)


async def soak(gateway, store, minutes):
    chance, endings, start = random.Random(1), Counter(), time.monotonic()

    async def client(http):
        while time.monotonic() - start < 60 * minutes:
            model = chance.choice(["text", "paced", "loop", "loop-paced", "loop-paced", "write", "cached"])
            body = request(model, chance.random() < 0.7, user=f"user {chance.getrandbits(32)}")
            ending = "hung up"
            with suppress(TimeoutError):
                async with asyncio.timeout(chance.uniform(0, 0.15) if chance.random() < 0.25 else None):
                    ending = "answered" if await ask(http, gateway, body) else "failed"
            endings[ending] += 1
            await asyncio.sleep(0.05)

    print_head("Minute", "Requests", "Memory, MB", "Tasks", "Sockets and files", "Store keys")
    async with session() as http:
        clients = asyncio.gather(*(client(http) for _ in range(30)))
        while not clients.done():
            await asyncio.wait([clients], timeout=6 * minutes)
            tasks, files = await gauge(http, gateway, "toolway_tasks"), psutil.Process(gateway.pid).num_fds()
            minute = round((time.monotonic() - start) / 60)
            print_row(minute, endings.total(), gateway.megabytes(), tasks, files, store.dbsize())
    print(f"\n{dict(endings)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=5000)
    parser.add_argument("--minutes", type=float, default=20)
    options = parser.parse_args()
    with Bench() as bench:
        if options.streams:
            with bench.toolway(keys={"app": {"secret": SECRET, "tools": ["*"], "admin": True}}) as gateway:
                uvloop.run(open_streams(gateway, options.streams))
        if options.minutes:
            # Memory's lifetime is shortened so that the store reaches its steady size within the run.
            with bench.toolway(tools=TOOLS, keys=KEYS, memory={"ttl": "2m"}) as gateway:
                uvloop.run(soak(gateway, redis.Redis("127.0.0.1", bench.redis_port, protocol=2), options.minutes))


if __name__ == "__main__":
    main()
