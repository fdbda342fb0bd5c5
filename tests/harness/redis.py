"""Real Redis servers on loopback, and the fixtures that run a test on both stores."""

import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from unittest.mock import patch

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from gateway.store import redis_links, sqlite
from tests.harness.backend import PATIENCE
from tests.harness.gateway import free_port

_REPLY_TICKS = redis_links.REPLY_TICKS


def wait_until(condition, what, timeout=PATIENCE):
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(redis.RedisError):
            if condition():
                return
        time.sleep(0.02)
    pytest.fail(f"Gave up waiting for {what}")


class RedisServer:
    """`settings` are lines of redis.conf. With `aof`, what was acknowledged survives `stop` and `restart`."""

    def __init__(self, folder, *settings, aof=False, sentinel=False):
        if not shutil.which("redis-server"):
            pytest.skip("needs redis-server: `apt install redis-server` or `brew install redis`")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port, protocol=2, socket_timeout=30, retry=Retry(NoBackoff(), 0))
        folder = folder / f"redis-{self.port}"
        folder.mkdir(parents=True)
        lines = ["bind 127.0.0.1", f"port {self.port}", f'dir "{folder}"', "logfile redis.log", *settings]
        # Under the default, `everysec`, a busy disk makes Redis answer before it has written, and a kill loses that.
        lines += [] if sentinel else ['save ""', f"appendonly {'yes' if aof else 'no'}", "appendfsync no"]
        (folder / "redis.conf").write_text("\n".join(lines) + "\n")
        self._command = ["redis-server", folder / "redis.conf", *(["--sentinel"] if sentinel else [])]
        self.start()

    def start(self):
        self._process = subprocess.Popen(self._command)
        wait_until(self.client.ping, "redis-server to start")

    def stop(self):
        self._process.kill()
        self._process.wait()
        self.client.connection_pool.disconnect()

    def restart(self):
        self.stop()
        self.start()

    @contextmanager
    def frozen(self):
        """Connections stay open, and nothing answers."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            with patch.object(redis_links, "REPLY_TICKS", _REPLY_TICKS):
                yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def round_trips(self):
        """How many batches gateways have sent so far."""
        return self.client.info("commandstats").get("cmdstat_evalsha", {}).get("calls", 0)

    def close(self):
        self.stop()
        self.client.close()


def form_cluster(nodes):
    """Share the slots among servers that were started with `cluster_settings()`."""
    for at, node in enumerate(nodes):
        node.client.execute_command("CLUSTER SET-CONFIG-EPOCH", at + 1)
        slots = range(at * 16384 // len(nodes), (at + 1) * 16384 // len(nodes))
        node.client.execute_command("CLUSTER ADDSLOTSRANGE", slots[0], slots[-1])
    for node in nodes[1:]:
        bus = node.client.config_get("cluster-port")["cluster-port"]
        nodes[0].client.execute_command("CLUSTER MEET", "127.0.0.1", node.port, bus)
    wait_until(lambda: is_formed(nodes), "the cluster to form")


def cluster_settings():
    return ["cluster-enabled yes", "cluster-require-full-coverage no", f"cluster-port {free_port()}"]


def is_formed(nodes):
    states = [node.client.execute_command("CLUSTER INFO") for node in nodes]
    return all((state["cluster_state"], state["cluster_slots_ok"]) == ("ok", "16384") for state in states)


@pytest.fixture(autouse=True, scope="session")
def _patient_with_stores():
    """Raises the stores' timeouts, so that a slow machine is not taken for an outage. `frozen` restores Redis's."""
    with (
        patch.object(redis_links, "REPLY_TICKS", round(PATIENCE / redis_links.TICK)),
        patch.object(sqlite, "LOCK_WAIT", PATIENCE),
    ):
        yield


@pytest.fixture
def start_redis(tmp_path):
    """`start_redis(*settings, **options)` starts a RedisServer."""
    with ExitStack() as servers:
        yield lambda *settings, **options: servers.enter_context(closing(RedisServer(tmp_path, *settings, **options)))


@pytest.fixture
def redis_server(tmp_path):
    with closing(RedisServer(tmp_path, aof=True)) as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def store_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'state.db'}"
    if "redis_server" in request.fixturenames:
        return request.getfixturevalue("redis_server").url
    return request.getfixturevalue("start_redis")().url  # with no AOF, a busy disk cannot make it seem unreachable
