"""How a real process stops on a signal."""

import json
import signal
from contextlib import ExitStack

import pytest

from tests.harness.backend import PATIENCE, Gate, eventually, streamed
from tests.harness.gateway import fold, service, tool
from tests.harness.model import Say, call, calls, event
from tests.ops.helpers import connect, refuses_connections, request


@pytest.fixture
def gate():
    held = Gate()
    yield held
    held.open()


def assert_clean_exit(gateway):
    assert gateway.process.wait(PATIENCE) == 0
    lines = [json.loads(line) for line in gateway.log_path.read_text().splitlines()]
    assert not [line for line in lines if line["event"] == "log" and line["level"] == "error"]


@pytest.mark.parametrize("workers", [1, 2])
def test_on_sigterm_an_open_stream_is_finished(serve, model, background, gate, workers):
    model.script(Say("A whole answer.", pause=gate))
    gateway = serve(process=True, workers=workers)
    answer = background(gateway.ask, stream=True)
    eventually(lambda: model.seen)
    with connect(gateway, b"GET /readyz HTTP/1.1\r\n") as probe, probe.makefile("rb") as reply:
        gateway.process.terminate()
        eventually(lambda: refuses_connections(gateway))
        probe.sendall(b"host: localhost\r\n\r\n")
        refusal = reply.read()
    assert refusal.startswith(b"HTTP/1.1 503") and b"shutting_down" in refusal
    gate.open()
    assert fold(answer.result())["text"] == "A whole answer."
    assert_clean_exit(gateway)
    assert [line["outcome"] for line in gateway.log("run")] == ["ok"]


def test_on_sigterm_a_request_that_is_still_arriving_is_served(serve):
    gateway = serve(process=True)
    with connect(gateway, request()[:30]) as client, client.makefile("rb") as reply:
        gateway.process.terminate()
        eventually(lambda: refuses_connections(gateway))
        client.sendall(request()[30:])
        head = reply.read().partition(b"\r\n\r\n")[0]
    assert head.startswith(b"HTTP/1.1 200")
    assert b"connection: close" in head
    assert_clean_exit(gateway)


def test_past_the_timeout_runs_get_an_error_but_a_write_is_finished(serve, model, api, background, gate):
    async def refund(_):
        await gate.wait()
        return {"refunded": True}

    api.on("POST /refunds", refund)
    shop = service(api, {"refund": tool("POST /refunds")}, timeout="5m")
    gateway = serve(shop, process=True, shutdown_timeout="200ms")
    model.script(calls(call("refund")), Say("Never finished", pause=Gate()))
    writing = background(gateway.ask, user="ann")
    eventually(lambda: api.seen)
    streaming, plain = (background(gateway.ask, stream=stream, user="other") for stream in (True, False))
    eventually(lambda: len(model.seen) == 3)
    with connect(gateway, request()[:-5]) as uploading:
        with connect(gateway, b"GET /readyz HTTP/1.1\r\nhost: localhost\r\n\r\n") as later:
            later.recv(1)  # so the upload's start has been read too
        gateway.process.terminate()
        assert uploading.recv(12) == b"HTTP/1.1 503"
    assert [cut.exception().code for cut in (streaming, plain)] == ["shutting_down"] * 2
    assert gateway.process.poll() is None
    gate.open()
    assert writing.exception().status_code == 424
    assert_clean_exit(gateway)
    assert [line["outcome"] for line in gateway.log("write")] == ["ok"]

    model.script("Refunded.")
    retry = serve(shop).ask(user="ann", extra_headers={"x-stainless-retry-count": "1"})
    assert (retry.choices[0].message.content, len(api.seen)) == ("Refunded.", 1)
    assert "refunded" in model.results()[0]


def test_a_reader_who_has_stalled_does_not_hold_up_the_exit(serve, model):
    chunk = event({"id": "c", "choices": [{"index": 0, "delta": {"content": "x" * 50_000}}]})
    model.script(streamed(*[chunk] * 200, Gate()))
    gateway = serve(process=True, shutdown_timeout="500ms")
    with connect(gateway, request(stream=True)) as client:
        client.recv(1)
        gateway.process.terminate()
        assert_clean_exit(gateway)
    assert len(gateway.log("run")) == 1


def test_sighup_is_ignored_and_a_second_ctrl_c_ends_the_wait(serve, model, background, gate):
    model.script("Still here.", Say("Never finished", pause=gate))
    gateway = serve(process=True, shutdown_timeout="1h")
    gateway.process.send_signal(signal.SIGHUP)
    gateway.ask()
    assert gateway.http.get("/readyz").is_success
    answer = background(gateway.ask, stream=True)
    eventually(lambda: len(model.seen) == 2)
    gateway.process.send_signal(signal.SIGINT)
    eventually(lambda: gateway.log("stopping"))
    eventually(lambda: answer.done() or (refuses_connections(gateway) and gateway.process.send_signal(signal.SIGINT)))
    assert answer.exception().code == "shutting_down"


def test_a_consoles_stream_ends_with_its_key_and_does_not_hold_up_the_exit(serve):
    keys = {name: {"secret": f"the-secret-of-{name}"} for name in ("ann", "bob")}
    gateway = serve(process=True, keys=keys, shutdown_timeout="1h")
    assert gateway.http.get("/console/api/changes").status_code == 401
    with ExitStack() as stack:
        ann, bob = (
            stack.enter_context(gateway.http.stream("GET", "/console/api/changes", headers={"api-key": key["secret"]}))
            for key in keys.values()
        )
        gateway.config_path.write_text(gateway.config_path.read_text().replace("the-secret-of-ann", "another-secret"))
        assert ann.read().startswith(b"data: []")
        gateway.process.terminate()
        assert bob.read().startswith(b"data: []")
    assert_clean_exit(gateway)
