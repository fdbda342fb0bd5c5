"""Has a release fill a SQLite and a Redis store, and saves them as the fixtures of test_upgrade.py.

git worktree add ../released ccbfabc
python -m tests.upgrade.record ../released ccbfabc
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
from aiohttp import web

from tests.harness.backend import Backend, eventually
from tests.harness.gateway import InProcess, write_config
from tests.harness.model import Model
from tests.harness.redis import RedisServer
from tests.harness.shop import never
from tests.upgrade import scenario
from tests.upgrade.dumps import dump_redis, dump_sqlite

CHAT = "/v1/chat/completions"


def fill(checkout, store_format, folder, store):
    """Returns what the release answered."""
    with ExitStack() as stack:
        api, model, jobs = (stack.enter_context(closing(server())) for server in (Backend, Model, Model))
        api.on("*", lambda seen: never(seen) if b"killed" in seen.body else {"receipt": f"old-{len(api.seen)}"})
        api.on("GET /report", scenario.REPORT)
        jobs.on("POST /hook", web.Response(status=503))
        for each in (model, jobs):
            each.script(scenario.scripted_model("old"))
        service, config = scenario.setup(store_format, model, jobs)
        environment = {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "1", **scenario.proxy_variables(api)}
        gateway = InProcess(write_config(folder, config | {"store": store}, [service]), env=environment)
        threads = stack.enter_context(ThreadPoolExecutor())
        stack.callback(gateway.stop)

        def send(method, path, name="ops", **request):
            reply = gateway.http.request(method, path, **{"headers": scenario.key(name)} | request)
            return reply.raise_for_status().json()

        def held(tool):
            return [each for each in send("GET", "/v1/approvals")["data"] if each["name"] == tool]

        answered, left, seen = scenario.ANSWERED, scenario.LEFT, {}
        if store_format >= 2:
            answered, left = answered | scenario.FORMAT_2_ANSWERED, left | scenario.FORMAT_2_LEFT
        seen["answers"] = {name: send("POST", CHAT, **request) for name, request in answered.items()}
        for request in left.values():
            with suppress(httpx.ReadTimeout):
                gateway.http.post(CHAT, **request, timeout=1)
        if store_format >= 2:
            seen["direct"] = send("POST", "/v1/tools/refund", **scenario.DIRECT)
            seen["secrets"] = add_keys(send)
            made = {name: send("POST", "/v1/responses", **request) for name, request in scenario.RESPONSES.items()}
            seen |= {"responses": {name: each["id"] for name, each in made.items()}, "stored": made["stored"]}
            eventually(lambda: held("sign"))
        for request in (scenario.KILLED, scenario.HELD):
            threads.submit(gateway.http.post, CHAT, **request)
        eventually(lambda: held("close_account") and any(b"killed" in seen.body for seen in api.seen))
        time.sleep(2)  # usage and history are stored once a second
        seen |= {"approval": held("close_account")[0], "usage": send("GET", "/v1/usage")}
        seen["runs"] = [run["id"] for run in send("GET", "/console/api/runs")["runs"]]
        if store_format >= 2:
            seen["answered"] = send("GET", "/console/api/overview?range=1h")["series"]["total"]["ok"]
            seen["lists"] = {path: send("GET", path, name)["data"] for path, name in scenario.LISTS.items()}
            stream = f"/v1/responses/{seen['responses']['finished']}?stream=true"
            seen["events"] = scenario.events(gateway.http.get(stream, headers=scenario.key("jobs")))
            seen["webhooks"] = sorted({each.headers["webhook-id"] for each in jobs.seen if each.path == "/hook"})
        gateway.kill()
    time.sleep(21)  # until the dead replica's heartbeats and leases have lapsed
    return seen


def add_keys(send):
    """Returns each secret that was given out."""
    names = ("kept", "rotated", "revoked")
    fields = {"tools": ["get_order"], "expires": "30d"}
    secrets = {name: send("POST", "/v1/keys", "manager", json={"name": name, **fields})["secret"] for name in names}
    secrets["rotated anew"] = send("POST", "/v1/keys/rotated/rotate", "manager", json={"overlap": "1h"})["secret"]
    send("DELETE", "/v1/keys/revoked", "manager")
    return secrets


def save(path, seen, rows):
    """One line for each row."""
    head = "".join(f"{json.dumps(name)}: {json.dumps(value)},\n" for name, value in seen.items())
    body = ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows)
    path.write_text(f'{{"time": {int(time.time())},\n{head}"rows": [\n{body}\n]}}\n')


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path, help="a checkout of the release")
    parser.add_argument("release", choices=scenario.FORMATS, help="its commit, which names the fixtures' folder")
    options = parser.parse_args()
    checkout = options.checkout.resolve()
    if not (checkout / "gateway" / "__main__.py").exists():
        parser.error(f"{checkout} is not a checkout of Toolway")
    fixtures, store_format = Path(__file__).with_name(options.release), scenario.FORMATS[options.release]
    fixtures.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as name, closing(RedisServer(folder := Path(name))) as redis:
        seen = fill(checkout, store_format, folder, f"sqlite:///{folder}/state.db")
        save(fixtures / "sqlite.json", seen, dump_sqlite(folder / "state.db"))
        seen = fill(checkout, store_format, folder, redis.url)
        save(fixtures / "redis.json", seen, dump_redis(redis.client))


if __name__ == "__main__":
    main()
