"""What one worker takes on at once: `max_buffered` and `max_runs`."""

import json
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import openai
import pytest

from tests.harness.backend import Gate, eventually
from tests.harness.model import Say

CHAT, JSON = "/v1/chat/completions", {"content-type": "application/json"}
LIMITS = {"max_body": "1MB", "max_buffered": "3MB"}
LARGE = json.dumps({"model": "m", "messages": [{"role": "user", "content": "x" * 990_000}]}).encode()


def test_large_requests_get_503_until_there_is_room_and_small_ones_pass(serve, model, background):
    gateway, gate = serve(**LIMITS), Gate()
    model.script(Say("One.", pause=gate), Say("Two.", pause=gate), "Small.")
    held = [background(gateway.http.post, CHAT, content=LARGE, headers=JSON) for _ in range(2)]
    eventually(lambda: len(model.seen) == 2)
    for content in (LARGE, iter([LARGE])):  # with a length, and without
        refused = gateway.http.post(CHAT, content=content, headers=JSON)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert gateway.ask().choices
    gate.open()
    assert [reply.result().status_code for reply in held] == [200, 200]
    eventually(lambda: gateway.http.post(CHAT, content=LARGE, headers=JSON).is_success)


def test_slow_uploads_hold_only_what_they_have_sent_and_only_until_they_leave(serve):
    gateway = serve(**LIMITS)

    def status_beside_uploads(count, sent):
        """That of a large request, while that many others have stalled after `sent` bytes."""
        with ExitStack() as stack:
            for _ in range(count):
                upload = stack.enter_context(closing(HTTPConnection("127.0.0.1", gateway.port)))
                upload.request("POST", CHAT, LARGE[:sent], JSON | {"content-length": str(len(LARGE))})
            return gateway.http.post(CHAT, content=LARGE, headers=JSON).status_code

    assert status_beside_uploads(10, sent=1000) == 200
    eventually(lambda: status_beside_uploads(2, sent=len(LARGE) - 1) == 503)
    eventually(lambda: status_beside_uploads(0, sent=0) == 200)


def test_past_max_runs_a_request_is_refused_and_probes_are_not(serve, model, background):
    gateway, gate = serve(max_runs=2), Gate()
    model.script(Say("Done.", pause=gate))
    held = [background(gateway.ask) for _ in range(2)]
    eventually(lambda: len(model.seen) == 2)
    with pytest.raises(openai.InternalServerError) as refusal:
        gateway.ask()
    assert (refusal.value.status_code, refusal.value.response.headers["retry-after"]) == (503, "1")
    assert gateway.http.get("/readyz").is_success
    assert gateway.open_runs() == 2
    gate.open()
    assert all(answer.result() for answer in held)
    eventually(lambda: gateway.open_runs() == 0)
    gateway.ask()
