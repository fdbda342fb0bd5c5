"""Real gateways on loopback: in a thread, which is quick, or as processes, which can be signalled."""

import asyncio
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager

import httpx
import openai
import pytest
import uvicorn

from gateway.server.app import create_app
from tests.harness.backend import PATIENCE, eventually
from tests.harness.telemetry import Page

QUESTION = [{"role": "user", "content": "Where is my order?"}]


def second_turn(answer="Done.", question="And now?"):
    """The history of a second turn, as a client that keeps only the text sends it."""
    return [*QUESTION, {"role": "assistant", "content": answer}, {"role": "user", "content": question}]


def free_port():
    """A free port. It is left in TIME_WAIT, so a server can bind it, but for a minute no other test is given it."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def tool(request, properties=None, /, **fields):
    """A tool whose arguments, given as name: type, are all required."""
    properties = {name: {"type": kind} for name, kind in (properties or {}).items()}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"description": f"Use it to {request}.", "request": request, "parameters": parameters, **fields}


def service(api, tools, name="shop", **fields):
    return {"service": name, "base_url": api.url, "tools": tools, **fields}


class Running:
    """A gateway as its clients and its operator reach it."""

    def __init__(self, config_path, port):
        self.config_path = config_path
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE, trust_env=False, verify=False)
        http = openai.DefaultHttpxClient(verify=False, trust_env=False)  # loading certificates is slow
        self._sdk = openai.OpenAI(base_url=f"{self.url}/v1", api_key="unused", max_retries=0, http_client=http)
        self._anthropic = None

    def client(self, key="unused", **options):
        """The OpenAI SDK, with no retries unless they are asked for."""
        return self._sdk.with_options(api_key=key, **options)

    def anthropic(self, key="unused", **options):
        """The Anthropic SDK, with no retries unless they are asked for."""
        import anthropic  # here, since it is slow to load and few tests need it

        if not self._anthropic:
            http = anthropic.DefaultHttpxClient(verify=False, trust_env=False)
            self._anthropic = anthropic.Anthropic(base_url=self.url, api_key=key, max_retries=0, http_client=http)
        return self._anthropic.with_options(api_key=key, **options)

    def ask(self, key="unused", **fields):
        """A completion, or with stream=True the list of its chunks."""
        answer = self.client(key).chat.completions.create(**{"model": "m", "messages": QUESTION, **fields})
        return list(answer) if fields.get("stream") else answer

    def edit_config(self, *services, **sections):
        """Replaces these tool files, and these sections of gateway.yaml. The gateway takes them up a moment later."""
        for described in services:
            _save(self.config_path.parent / "tools" / f"{described['service']}.yaml", described)
        if sections:
            _save(self.config_path, json.loads(self.config_path.read_text()) | sections)

    def metrics(self):
        """Read with the config's first admin key, if it has keys."""
        keys = json.loads(self.config_path.read_text()).get("keys", {}).values()
        secret = next((key["secret"] for key in keys if key.get("admin")), "unused")
        return Page(self.http.get("/metrics", headers={"api-key": secret}).raise_for_status().text)

    def open_runs(self):
        return self.metrics().sum("open_runs")

    def stop(self):
        self.http.close()
        self._sdk.close()
        if self._anthropic:
            self._anthropic.close()


class _Server(uvicorn.Server):
    """Starts and stops on events. uvicorn polls for both, and cancels the requests that a slow machine delays."""

    def __init__(self, app):
        # A client must never meet a connection that is just being closed as idle.
        super().__init__(uvicorn.Config(app, log_config=None, access_log=False, ws="none", timeout_keep_alive=600))
        self.serving, self.told_to_stop = threading.Event(), Future()
        self._runs = app.gateway.runs

    async def main_loop(self):
        await self.on_tick(0)  # which sets the default headers
        self.serving.set()
        await asyncio.wrap_future(self.told_to_stop)

    async def shutdown(self, sockets=None):
        self._runs.ready = False
        for server in self.servers:
            server.close()
        await asyncio.sleep(0)  # a connection that was just accepted is listed one turn later
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await asyncio.sleep(0)  # and the runs learn that their clients have left
        await asyncio.gather(self._runs.end_all(), *self.server_state.tasks)
        await self.lifespan.shutdown()


class InThread(Running):
    def __init__(self, config_path):
        self.app = create_app(config_path)
        listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        super().__init__(config_path, listener.getsockname()[1])
        self._server = _Server(self.app)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        assert self._server.serving.wait(PATIENCE), "the gateway did not start"

    def stop(self):
        super().stop()
        if not self._server.told_to_stop.done():
            self._server.told_to_stop.set_result(None)
        self._thread.join(PATIENCE)
        assert not self._thread.is_alive(), "the gateway did not stop"


class InProcess(Running):
    def __init__(self, config_path, workers=1, env=None, port=None):
        super().__init__(config_path, port or free_port())
        self.log_path = config_path.with_name(f"gateway-{self.port}.log")
        options = ["-c", config_path, "--port", self.port, "--workers", workers]
        command = [sys.executable, "-m", "gateway", "serve", *options]
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                map(str, command), stdout=log, stderr=log, env=os.environ | (env or {}), cwd=config_path.parent
            )
        try:
            eventually(self._is_up, timeout=2 * PATIENCE)
        except BaseException:
            self.kill()
            raise

    def _is_up(self):
        assert self.process.poll() is None, self.log_path.read_text()
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def log(self, event=None):
        *whole, _ = self.log_path.read_bytes().split(b"\n")  # the last may be half written
        lines = [json.loads(line) for line in whole if line.startswith(b"{")]
        return [line for line in lines if event in (None, line.get("event"))]

    def freeze(self):
        """Stops the process, but never while it holds SQLite's lock, which would stall the other replicas too."""
        store = json.loads(self.config_path.read_text())["store"]
        url = store["url"] if isinstance(store, dict) else store
        path = url.removeprefix("sqlite:///") if url.startswith("sqlite:") else ":memory:"
        with closing(sqlite3.connect(path, timeout=PATIENCE)) as database:
            database.execute("BEGIN IMMEDIATE")
            self.process.send_signal(signal.SIGSTOP)
            os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        super().stop()
        self.thaw()
        self.process.send_signal(signal.SIGINT)
        try:
            self.process.wait(PATIENCE)
        finally:
            self.kill()


def _save(path, data):
    """In one step, so that the gateway never reads half of it."""
    scratch = path.with_name(".scratch")
    scratch.write_text(json.dumps(data))
    scratch.replace(path)


def write_config(folder, config, services):
    """JSON is YAML too."""
    (folder / "tools").mkdir(parents=True, exist_ok=True)
    for described in services:
        (folder / "tools" / f"{described['service']}.yaml").write_text(json.dumps(described))
    path = folder / "gateway.yaml"
    path.write_text(json.dumps({"tools": ["tools"], **config}))
    return path


def stored_bytes(folder):
    """All that is on disk of the SQLite store that `serve` keeps in the test's folder."""
    return b"".join(path.read_bytes() for path in folder.glob("state.db*"))


@contextmanager
def hanging_up(gateway, path, body, headers=()):
    """Posts the JSON body on a raw socket, reads nothing, and disconnects at the end of the block."""
    data = json.dumps(body).encode()
    headers = {"host": "localhost", "content-type": "application/json", "content-length": len(data), **dict(headers)}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection(("127.0.0.1", gateway.port)) as connection:
        connection.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + data)
        yield connection


@pytest.fixture
def serve(model, api, tmp_path, caplog):
    """`serve(*services, **config)` starts a gateway in front of `model`; call it again for another replica.

    With `process=True` (and maybe `workers`, `env`, `port`) it is a process.
    """
    started = []

    def start(*services, process=False, **config):
        options = {name: config.pop(name) for name in ("workers", "env", "port") if name in config}
        defaults = {"upstreams": {"up": {"base_url": model.base_url}}, "store": f"sqlite:///{tmp_path}/state.db"}
        path = write_config(tmp_path / f"gateway{len(started)}", defaults | config, services)
        started.append(InProcess(path, **options) if process else InThread(path))
        return started[-1]

    yield start
    with ExitStack() as stack:  # so that all are stopped, also if one fails to
        for gateway in reversed(started):
            stack.callback(gateway.stop)
    assert not [record for record in caplog.get_records("call") if record.exc_info], "the gateway logged a crash"


def fold(chunks):
    """Joins a chat stream's chunks into one answer, and checks what must hold for every stream."""
    chunks = [chunk.to_dict() for chunk in chunks]
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    deltas = [choice["delta"] for choice in choices]
    assert len({chunk["id"] for chunk in chunks}) == 1
    assert [delta["role"] for delta in deltas if delta.get("role")] == ["assistant"]
    (finish,) = [choice["finish_reason"] for choice in choices if choice.get("finish_reason")]
    calls = []
    for fragment in (fragment for delta in deltas for fragment in delta.get("tool_calls") or ()):
        if fragment["index"] == len(calls):
            calls.append({"id": fragment["id"], "name": fragment["function"]["name"], "arguments": ""})
        calls[fragment["index"]]["arguments"] += fragment["function"].get("arguments", "")
    progress = [entry for chunk in chunks for entry in chunk.get("server_tool_calls", ())]
    return {
        "text": "".join(delta.get("content") or "" for delta in deltas),
        "finish": finish,
        "calls": calls,
        "progress": progress,
        "ran": list({entry["id"]: entry for entry in progress}.values()),
        "usage": next((chunk["usage"] for chunk in chunks if chunk.get("usage")), None),
    }
