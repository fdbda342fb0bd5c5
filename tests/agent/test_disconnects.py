"""A client that disconnects: what is cancelled, what is charged, and what is freed."""

import gc
from functools import partial
from weakref import ref

import openai
import pytest
from aiohttp import web

from gateway.api.chat.encoder import ChatEncoder
from tests.harness.approvals import APP
from tests.harness.backend import Gate, eventually
from tests.harness.gateway import hanging_up
from tests.harness.model import Say, calling, calls
from tests.harness.retries import idle
from tests.harness.shop import answer, both_ways, leaving, never, order, refund, shop


@both_ways
def test_a_disconnect_cancels_the_model_and_reads_and_no_run_leaks(serve, model, api, monkeypatch, stream):
    encoders, init = [], ChatEncoder.__init__  # one for each run, which lives as long as the run's other objects
    monkeypatch.setattr(ChatEncoder, "__init__", lambda self, *args: init(self, *args) or encoders.append(ref(self)))
    gateway = serve(shop(api), limits={"concurrent": 1})  # so a leaked slot refuses the next request
    api.on("GET /order", never)
    model.script(Say("Hm", pause=Gate()), calls(refund()), calls(order()), web.Response(status=400))
    for server, method in ((model, "POST"), (api, "GET")):
        with leaving(gateway, stream=stream, user="gone"):
            eventually(partial(server.sent, method))
        idle(gateway)
    eventually(lambda: model.abandoned and api.abandoned)
    assert len(model.seen) == 3

    with pytest.raises(openai.BadRequestError):
        answer(gateway, stream)
    model.script(calling(refund()))
    for _ in range(10):
        assert answer(gateway, stream, user="ann")["statuses"] == ["ok"]

    def still_alive():
        gc.collect()
        return sum(encoder() is not None for encoder in encoders)

    assert len(encoders) == 13
    eventually(lambda: still_alive() <= 1)  # an idle connection may hold on to its last request


def test_embeddings_are_charged_when_the_client_disconnects(serve, model):
    model.on("POST /v1/embeddings", never)
    gateway = serve(keys={"app": {"secret": APP, "limits": {"tokens": "5000/day"}}})
    with hanging_up(gateway, "/v1/embeddings", {"model": "m", "input": "word " * 800}, {"api-key": APP}):
        eventually(lambda: model.seen)

    def usage():
        return gateway.http.get("/v1/usage", headers={"api-key": APP}).json()

    eventually(lambda: model.abandoned and usage()["data"])
    assert usage()["limits"][0]["used"] >= 1000
