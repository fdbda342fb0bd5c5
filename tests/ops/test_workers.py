"""How `toolway serve` starts, and keeps its workers running."""

import os
import resource
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import pytest
import uvicorn

from gateway.server.worker import Worker
from tests.harness.backend import eventually
from tests.harness.telemetry import Page
from tests.ops.helpers import connect, refuses_connections, request

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def workers_of(gateway):
    children = Path(f"/proc/{gateway.process.pid}/task/{gateway.process.pid}/children").read_text().split()
    return [int(pid) for pid in children if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]


def scrape(gateway):
    return Page(gateway.http.get("/metrics", headers={"connection": "close"}).text)


@on_linux
def test_dead_workers_are_replaced_and_their_counts_kept(serve):
    gateway = serve(process=True, workers=2)
    for _ in range(10):
        gateway.ask(extra_headers={"connection": "close"})
    eventually(lambda: scrape(gateway).sum("requests_total") == 10)
    first = workers_of(gateway)
    for pid in first:
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: len(gateway.log("worker_died")) == 2)
    gateway.ask()
    eventually(lambda: scrape(gateway).sum("requests_total") == 11)
    eventually(lambda: len(set(workers_of(gateway)) - set(first)) == 2)


def test_workers_do_not_outlive_their_supervisor(serve, tmp_path):
    gateway = serve(process=True, workers=2, env={"TMPDIR": str(tmp_path)})
    gateway.kill()
    eventually(lambda: len(gateway.log("stopping")) == 2)
    eventually(lambda: refuses_connections(gateway))


@on_linux
def test_the_open_file_limit_is_raised(serve):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        gateway = serve(process=True)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    with ExitStack() as stack:
        clients = [stack.enter_context(closing(connect(gateway, request()))) for _ in range(300)]
        assert {client.recv(12) for client in clients} == {b"HTTP/1.1 200"}


def test_a_port_in_use_is_reported_without_a_traceback(serve):
    gateway = serve()
    command = [sys.executable, "-m", "gateway", "serve", "-c", gateway.config_path, "--port", str(gateway.port)]
    second = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert second.returncode == 1
    assert "already in use" in second.stderr
    assert "Traceback" not in second.stderr
    assert httpx.get(f"{gateway.url}/readyz", trust_env=False).is_success


async def test_a_starting_worker_never_makes_the_shared_socket_blocking(serve, monkeypatch):
    """All workers share that flag, and one that then tried to accept would hang."""
    blocking = []

    async def startup(_, sockets):
        for copy in sockets:
            blocking.append(os.get_blocking(copy.fileno()))
            copy.close()

    app = serve().app
    monkeypatch.setattr(uvicorn.Server, "startup", startup)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        await Worker(app, listener).startup()
    assert set(blocking) == {False}
