"""A seeded storm of faults under the real SDK's default retries, to count what the API sees."""

import asyncio
import itertools
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field

import httpx2
import openai

from tests.harness.backend import Backend
from tests.harness.gateway import InProcess, service, tool, write_config
from tests.harness.model import Model, Say, call, calls, chat_reply

STALL = 6.5  # longer than a run's lease, so that another replica takes over


@dataclass
class Tally:
    writes: Counter = field(default_factory=Counter)  # by intent, as the API counted them
    endings: dict = field(default_factory=dict)  # by intent, as the client was told
    faults: Counter = field(default_factory=Counter)

    @property
    def repeated(self):
        return [intent for intent, count in self.writes.items() if count > 1]

    @property
    def lost(self):
        return [intent for intent, ending in self.endings.items() if ending == "ok" and not self.writes[intent]]


class Balancer:
    """Hands each connection to a replica, and cuts some at a random moment."""

    def __init__(self, ports, chance, tally):
        self._ports, self._chance, self._tally = ports, chance, tally
        self._ready = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(),), daemon=True)
        self._thread.start()
        self._ready.wait()

    async def _serve(self):
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._carry, "127.0.0.1", 0)
        self.port = server.sockets[0].getsockname()[1]
        self._ready.set()
        await self._closing.wait()
        server.close()

    async def _carry(self, client_reader, client_writer):
        with closing(client_writer), suppress(asyncio.CancelledError):
            for port in self._chance.sample(self._ports, len(self._ports)):
                with suppress(ConnectionRefusedError):
                    reader, writer = await asyncio.open_connection("127.0.0.1", port)
                    break
            else:
                return
            lifetime = self._chance.uniform(0, 0.4) if self._chance.random() < 0.2 else None
            pipes = [asyncio.create_task(_pipe(*ends)) for ends in ((client_reader, writer), (reader, client_writer))]
            with closing(writer):
                done, _ = await asyncio.wait(pipes, timeout=lifetime, return_when=asyncio.FIRST_COMPLETED)
            self._tally.faults["dropped connection"] += not done
            for pipe in pipes:
                pipe.cancel()

    def close(self):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()


async def _pipe(reader, writer):
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)


def _fickle_model(chance):
    """Words every write anew, and keeps trying until it is told that one succeeded."""
    wordings = itertools.count()

    async def reply(seen):
        await asyncio.sleep(chance.uniform(0, 0.1))
        intent, *rest = seen.json["messages"]
        results = [message["content"] for message in rest if message["role"] == "tool"]
        if any("paid" in result for result in results) or len(results) >= 3:
            return await chat_reply(Say("That is all."), seen)
        return await chat_reply(calls(call("pay", intent=intent["content"], note=f"wording {next(wordings)}")), seen)

    return reply


def _ask(client, intent, chance, tally):
    """How the intent's write ended, as far as its client can tell."""
    impatient = chance.random() < 0.2
    request = {
        "model": "m",
        "messages": [{"role": "user", "content": intent}],
        "timeout": chance.uniform(0.1, 0.5) if impatient else chance.choice([2, 20]),
        "extra_headers": {"idempotency-key": intent} if chance.random() < 0.25 else {},
    }
    streams = chance.random() < 0.5
    tally.faults["impatient client"] += impatient
    for _ in range(3):  # the SDK leaves it to the app to ask again for a stream that broke off
        try:
            reply = client.chat.completions.create(stream=streams, **request)
        except openai.APIError:
            return "no answer"
        try:
            parts = list(reply) if streams else [reply]
        except (openai.APIError, httpx2.TransportError):
            request["extra_headers"]["x-stainless-retry-count"] = "1"
            continue
        statuses = {entry["status"] for part in parts for entry in getattr(part, "server_tool_calls", ())}
        return "ok" if "ok" in statuses else "unknown" if "unknown" in statuses else "not sent"
    return "no answer"


def storm(folder, redis, *, intents, seed, clients=16):
    """`redis` is a RedisServer with AOF, or None for SQLite."""
    chance, tally = random.Random(seed), Tally()

    async def pay(seen):
        tally.writes[seen.json["intent"]] += 1
        await asyncio.sleep(chance.uniform(0, 0.2))
        if chance.random() < 0.03:
            tally.faults["API hung up"] += 1
            seen.drop()
        return {"paid": True}

    with ExitStack() as stack:
        api, model = stack.enter_context(closing(Backend())), stack.enter_context(closing(Model()))
        api.on("POST /pay", pay)
        model.script(_fickle_model(chance))
        store = redis.url if redis else f"sqlite:///{folder}/state.db"
        config = {"upstreams": {"up": {"base_url": model.base_url}}, "store": store}
        path = write_config(
            folder, config, [service(api, {"pay": tool("POST /pay", {"intent": "string", "note": "string"})})]
        )
        replicas = [InProcess(path) for _ in range(3)]
        stack.callback(lambda: [replica.stop() for replica in replicas])
        balancer = stack.enter_context(closing(Balancer([replica.port for replica in replicas], chance, tally)))
        http = openai.DefaultHttpxClient(limits=httpx2.Limits(max_keepalive_connections=0), trust_env=False)
        url = f"http://127.0.0.1:{balancer.port}/v1"
        client = stack.enter_context(openai.OpenAI(base_url=url, api_key="unused", http_client=http))
        threads = stack.enter_context(ThreadPoolExecutor(clients))
        names = [f"intent {number}" for number in range(intents)]
        asked = {name: threads.submit(_ask, client, name, random.Random(f"{seed} {name}"), tally) for name in names}

        faults = itertools.cycle(["kill -9", *(["Redis restart"] if redis else []), "SIGSTOP"])
        victims = random.Random(seed)
        while not all(future.done() for future in asked.values()):
            time.sleep(victims.uniform(0.3, 1))
            fault, at = next(faults), victims.randrange(len(replicas))
            tally.faults[fault] += 1
            if fault == "kill -9":
                replicas[at].kill()
                replicas[at].stop()
                replicas[at] = InProcess(path, port=replicas[at].port)
            elif fault == "SIGSTOP":
                replicas[at].process.send_signal(signal.SIGSTOP)
                time.sleep(STALL)
                replicas[at].process.send_signal(signal.SIGCONT)
            else:
                redis.restart()
        tally.endings = {name: future.result() for name, future in asked.items()}
    return tally
