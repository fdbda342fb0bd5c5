"""A provider's outage, as the OpenAI SDK meets it through a gateway."""

import json
import re

import openai
import pytest
from aiohttp import web

from tests.harness.backend import eventually, streamed
from tests.harness.gateway import fold
from tests.harness.model import Say, call, event
from tests.harness.rounds import chunk, fragment
from tests.harness.shop import both_ways
from tests.providers.helpers import ORDER, text_of


@pytest.fixture
def with_spare(serve, model, spare):
    def start(*services, **second):
        upstreams = {"main": {"base_url": model.base_url}, "spare": {"base_url": spare.base_url, **second}}
        prices = {"main/a": {"input": 1e6, "output": 0}, "spare/b": {"input": 1e3, "output": 0}}
        return serve(*services, upstreams=upstreams, models={"m": ["main/a", "spare/b"]}, prices=prices)

    return start


@both_ways
def test_when_the_first_target_dies_after_a_write_the_second_answers_and_the_write_is_not_repeated(
    with_spare, shop, api, model, spare, stream
):
    def refund_while_the_model_dies(seen):
        model.close()
        return {"refunded": True}

    api.on("POST /orders/A/refunds", refund_while_the_model_dies)
    model.script(Say("Refunding.", [call("refund", id="A")], reasoning="They want it."))
    spare.script("Done.")
    gateway = with_spare(shop, profile="mistral")

    assert text_of(gateway.ask(stream=stream)) == "Refunding.\n\nDone."
    assert len(api.seen) == 1
    _, made, result = spare.requests[0]["messages"]
    assert made.keys() == {"role", "content", "tool_calls"}
    assert re.fullmatch("[A-Za-z0-9]{9}", result["tool_call_id"])
    assert (made["tool_calls"][0]["id"], json.loads(result["content"])) == (result["tool_call_id"], {"refunded": True})


def test_cost_is_at_the_price_of_the_model_that_answered(with_spare, model):
    model.script(web.Response(status=503))
    gateway = with_spare()
    assert gateway.ask().model == "b"
    assert eventually(lambda: [row["cost"] for row in gateway.http.get("/v1/usage").json()["data"]]) == [0.01]


def test_a_fallback_in_mid_stream_is_unseen_if_nothing_was_shown(with_spare, shop, api, model, spare):
    hidden = fragment("refund", ORDER, id="a", index=0)
    model.script(streamed(event(chunk({"role": "assistant"})), event(hidden), None))
    answer = fold(with_spare(shop).ask(stream=True, extra_headers={"x-toolway-relay": "never"}))
    assert (answer["text"], answer["ran"], api.seen) == ("Spare.", [], [])


def test_a_stream_that_dies_after_the_client_has_seen_text_ends_with_an_error(with_spare, model, spare):
    model.script(streamed(event(chunk({"content": "Half"})), None))
    with pytest.raises(openai.APIError, match="connection was lost"):
        with_spare().ask(stream=True)
    assert spare.seen == []


def test_a_refusal_keeps_its_status_and_retry_after(serve, model):
    model.script(web.json_response([{"error": {"message": "Quota"}}], status=429, headers={"retry-after": "30"}))
    with pytest.raises(openai.RateLimitError) as caught:
        serve().ask(stream=True)
    assert (caught.value.body["message"], caught.value.response.headers["retry-after"]) == ("Quota", "30")


@pytest.mark.parametrize("fault", [web.Response(status=500), {"error": "Loading"}], ids=["a 500", "an error in a 200"])
def test_embeddings_fall_back_like_completions_and_come_untouched(with_spare, model, spare, fault):
    body = b'{"data": [{"index": 0, "embedding": [0.10, 1e-7]}], "usage": {"prompt_tokens": 2, "total_tokens": 2}}'
    model.on("POST /v1/embeddings", fault)
    spare.on("POST /v1/embeddings", web.Response(body=body))
    gateway, request = with_spare(), {"input": "hi", "dimensions": 2, "encoding_format": "float"}
    reply = gateway.client().embeddings.with_raw_response.create(model="m", **request)
    assert (reply.content, reply.parse().data[0].embedding) == (body, [0.1, 1e-7])
    assert spare.requests == [request | {"model": "b"}]
    assert eventually(lambda: [row["cost"] for row in gateway.http.get("/v1/usage").json()["data"]]) == [0.002]
    with pytest.raises(openai.NotFoundError):
        gateway.client().embeddings.create(model="other", input="hi")
