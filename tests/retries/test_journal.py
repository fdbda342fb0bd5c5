"""A run's journal in the store: what it costs, and what happens when the store is full, lost or unreachable."""

import os

import openai
import pytest
from aiohttp import web

from tests.harness.backend import Gate, eventually
from tests.harness.model import Say, calls
from tests.harness.retries import KEYED, REFUSAL, reading, rewording
from tests.harness.shop import answer, order, refund, shop


def test_each_result_is_sent_to_the_store_once(serve, model, api, redis_server):
    image = os.urandom(1 << 20)
    api.on("GET /order", lambda seen: web.Response(body=b"\x89PNG\r\n\x1a\n" + image, content_type="image/png"))
    model.script(*(calls(order(str(n)), refund(str(n))) for n in range(5)), "Done.")
    assert answer(serve(shop(api), store=redis_server.url))["statuses"] == ["ok"] * 10
    in_base64 = 5 * len(image) * 4 / 3
    assert in_base64 < redis_server.client.info("stats")["total_net_input_bytes"] < 1.1 * in_base64


def test_only_keyed_runs_that_made_no_write_are_evicted(serve, model, api, store_url):
    gateway = serve(shop(api), store={"url": store_url, "max_content": "1MB"}, memory={"ttl": "0s"})
    api.on("GET /order", {"notes": "n" * 30_000})
    model.script(calls(order(), refund()), "Done.", reading)
    for key in ["write", *map(str, range(60))]:
        answer(gateway, extra_headers={"idempotency-key": key})
    again = [answer(gateway, extra_headers={"idempotency-key": key})["ran"][0] for key in ("write", "59", "0")]
    assert [entry.get("replayed") for entry in again] == [True, True, None]


def test_large_results_in_journals_do_not_fill_the_store(serve, model, api, start_redis):
    api.on("GET /order", web.Response(text="x" * 30_000 + "the end"))
    gateway = serve(shop(api), store={"url": start_redis("maxmemory 4mb").url, "max_content": "300KB"})
    model.script(lambda seen: [calls(order()), calls(refund()), "Done."][len(model.results())])
    for number in [*range(100), 0]:
        assert answer(gateway, extra_headers={"idempotency-key": f"key-{number}"})["statuses"] == ["ok", "ok"]
    assert len(api.sent("POST")) == 100

    model.script(calls(order()), calls(refund()), REFUSAL, "Done.")
    with pytest.raises(openai.APIStatusError):
        answer(gateway, extra_headers=KEYED)
    answer(gateway, extra_headers=KEYED)
    assert "the end" in model.results()[0]


def test_a_run_whose_journal_is_lost_does_not_start_again(serve, model, api, redis_server, background):
    gateway = serve(shop(api), store=redis_server.url)
    model.script(calls(refund("a")), Say(calls=[refund("b")], pause=(gate := Gate())), rewording)
    asked = background(answer, gateway, user="ann")
    eventually(lambda: len(model.seen) == 2)
    redis_server.client.flushall()
    gate.open()
    with pytest.raises(openai.APIStatusError, match="424"):
        asked.result()
    assert len(api.seen) == 1


@pytest.mark.parametrize("on_error", ["deny", "allow"])
def test_no_write_is_sent_while_the_store_is_unreachable(serve, model, api, redis_server, on_error):
    gateway = serve(shop(api), store={"url": redis_server.url, "on_error": on_error})
    redis_server.stop()
    model.script(reading)
    assert answer(gateway)["statuses"] == ["ok"]
    model.script(rewording)
    if on_error == "allow":
        assert answer(gateway, extra_headers=KEYED)["statuses"] == ["failed"]
    else:
        with pytest.raises(openai.InternalServerError, match="store"):
            answer(gateway)
    assert api.sent("POST") == []


def test_no_write_is_sent_while_the_store_accepts_connections_but_does_not_answer(serve, model, api, redis_server):
    model.script(rewording)
    with redis_server.frozen(), pytest.raises(openai.InternalServerError, match="store"):
        answer(serve(shop(api), store=redis_server.url))
    assert api.sent("POST") == []
