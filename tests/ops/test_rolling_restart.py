"""Two replicas behind the nginx config that we ship, restarted in turn under load."""

import asyncio
import itertools
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import openai

from tests.harness.backend import PATIENCE, Gate, eventually
from tests.harness.gateway import Running, fold, free_port, service, tool
from tests.harness.model import Say, call, calls
from tests.harness.telemetry import need

CLIENTS = 12
MOST_RUNS = 5000
SITE = Path(__file__).parents[2] / "deploy/nginx.conf"


class Latency(Gate):
    """Slows each reply, so that a restart finds runs open."""

    async def wait(self):
        await asyncio.sleep(0.1)


@contextmanager
def nginx(folder, replicas):
    port, site = free_port(), SITE.read_text()
    for example, real in zip((8080, 8081, 8082), (port, *(replica.port for replica in replicas)), strict=True):
        site = site.replace(f":{example}", f":{real}")
    paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    main = f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {paths}\n{site} }}"
    (folder / "nginx.conf").write_text(main)
    process = subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "nginx.log"])
    front = Running(None, port)
    try:
        eventually((folder / "pid").exists)
        yield front
    finally:
        front.stop()
        process.terminate()
        process.wait()


def refund_then_confirm(seen):
    messages = seen.json["messages"]
    order = messages[0]["content"]
    if messages[-1]["role"] == "user":
        return calls(call("refund", order=order))
    return Say(f"Order {order} is refunded.", pause=Latency())


async def refund(_):
    await Latency().wait()
    return {"refunded": True}


def test_no_answer_is_lost_and_no_write_repeated(serve, model, api, redis_server, tmp_path):
    need("nginx")
    model.script(refund_then_confirm)
    api.on("POST /refunds", refund)
    shop = service(api, {"refund": tool("POST /refunds", {"order": "string"})})

    def start(port=None):
        return serve(shop, process=True, store=redis_server.url, port=port)

    replicas, orders, answers, enough = [start(), start()], itertools.count(), {}, threading.Event()
    unread = []

    def keep_asking(front):
        while not enough.is_set() and (order := next(orders)) < MOST_RUNS:
            ask = partial(front.ask, messages=[{"role": "user", "content": str(order)}], stream=True)  # no retries
            try:
                chunks = ask()
            except openai.InternalServerError as error:
                # nginx may write to a connection in the instant in which it closes. Such a request was never read.
                if error.status_code != 502:
                    raise
                assert str(order) not in [request["messages"][0]["content"] for request in model.requests]
                unread.append(order)
                chunks = ask()
            answers[order] = fold(chunks)["text"]

    with nginx(tmp_path, replicas) as front, ThreadPoolExecutor(CLIENTS) as pool:
        front.client()
        clients = [pool.submit(keep_asking, front) for _ in range(CLIENTS)]
        try:
            for old in replicas:
                eventually(lambda old=old: len(old.log("run")) > CLIENTS)
                old.process.terminate()
                assert old.process.wait(PATIENCE) == 0
                new = start(old.port)
                eventually(lambda new=new: new.log("run"))
        finally:
            enough.set()
        for client in clients:
            client.result()

    assert sum(line["open_runs"] for old in replicas for line in old.log("stopping")) > 0
    assert len(unread) <= CLIENTS, (tmp_path / "nginx.log").read_text()
    assert answers == {order: f"Order {order} is refunded." for order in range(len(answers))}
    assert sorted(int(seen.json["order"]) for seen in api.seen) == sorted(answers)
