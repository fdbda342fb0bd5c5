"""Has a release fill a SQLite and a Redis store, and saves them as the fixtures of test_upgrade.py.

git worktree add ../released dd56685
python -m tests.upgrade.record ../released tests/upgrade/dd56685
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx

from tests.harness.backend import Backend, eventually
from tests.harness.gateway import InProcess, write_config
from tests.harness.model import Model
from tests.harness.redis import RedisServer
from tests.harness.shop import never
from tests.upgrade import scenario
from tests.upgrade.dumps import dump_redis, dump_sqlite

CHAT = "/v1/chat/completions"


def fill(checkout, folder, store):
    """Returns what the release answered."""
    with ExitStack() as stack:
        api, model = stack.enter_context(closing(Backend())), stack.enter_context(closing(Model()))
        api.on("*", lambda seen: never(seen) if b"killed" in seen.body else {"receipt": f"old-{len(api.seen)}"})
        model.script(scenario.scripted_model("old"))
        config = scenario.CONFIG | {"upstreams": {"up": {"base_url": model.base_url}}, "store": store}
        environment = {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "1", **scenario.proxy_variables(api)}
        gateway = InProcess(write_config(folder, config, [scenario.SERVICE]), env=environment)
        threads = stack.enter_context(ThreadPoolExecutor())
        stack.callback(gateway.stop)

        def get(path):
            return gateway.http.get(path, headers=scenario.OPS).raise_for_status().json()

        answers = {
            name: gateway.http.post(CHAT, **request).raise_for_status().json()
            for name, request in scenario.ANSWERED.items()
        }
        for request in scenario.LEFT.values():
            with suppress(httpx.ReadTimeout):
                gateway.http.post(CHAT, **request, timeout=1)
        for request in (scenario.KILLED, scenario.HELD):
            threads.submit(gateway.http.post, CHAT, **request)
        eventually(lambda: get("/v1/approvals")["data"] and any(b"killed" in seen.body for seen in api.seen))
        time.sleep(2)  # usage and history are stored once a second
        seen = {"answers": answers, "approval": get("/v1/approvals")["data"][0], "usage": get("/v1/usage")}
        seen["runs"] = [run["id"] for run in get("/console/api/runs")["runs"]]
        gateway.kill()
    time.sleep(6)  # until the dead replica's heartbeats have lapsed
    return seen


def save(path, seen, rows):
    """One line for each row."""
    head = "".join(f"{json.dumps(name)}: {json.dumps(value)},\n" for name, value in seen.items())
    body = ",\n".join(map(json.dumps, rows))
    path.write_text(f'{{"time": {int(time.time())},\n{head}"rows": [\n{body}\n]}}\n')


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path, help="a checkout of the release")
    parser.add_argument("fixtures", type=Path, help="the folder to write to")
    options = parser.parse_args()
    checkout = options.checkout.resolve()
    if not (checkout / "gateway" / "__main__.py").exists():
        parser.error(f"{checkout} is not a checkout of Toolway")
    with tempfile.TemporaryDirectory() as name, closing(RedisServer(folder := Path(name))) as redis:
        seen = fill(checkout, folder, f"sqlite:///{folder}/state.db")
        save(options.fixtures / "sqlite.json", seen, dump_sqlite(folder / "state.db"))
        seen = fill(checkout, folder, redis.url)
        save(options.fixtures / "redis.json", seen, dump_redis(redis.client))


if __name__ == "__main__":
    main()
