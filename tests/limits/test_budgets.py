"""Token and cost limits count what the provider bills."""

import asyncio

import pytest
from aiohttp import web

from tests.harness.backend import Gate, eventually, streamed
from tests.harness.gateway import QUESTION, service, tool
from tests.harness.model import Say, call, calls, chat_reply, event
from tests.limits.helpers import APP, BODY, bearer, burst, limited, post


def usage(prompt, completion, **more):
    return {"prompt_tokens": prompt, "completion_tokens": completion, **more}


def totals(gateway, requests):
    """The key's usage once that many requests have ended, checked against what its first limit has counted."""

    def read():
        report = gateway.http.get("/v1/usage", headers=bearer()).json()
        return sum(row["requests"] for row in report["data"]) == requests and report

    report = eventually(read)
    (row,), limit = report["data"], report["limits"][0]
    assert limit["used"] == pytest.approx(row[limit["kind"]])
    return row


def hang_up_after(gateway, chunks, **fields):
    with gateway.client(APP).chat.completions.create(**BODY, stream=True, **fields) as stream:
        for _ in range(chunks):
            next(stream)


def slowly(say):
    """So that the requests of a burst overlap."""

    async def reply(seen):
        await asyncio.sleep(0.3)
        return await chat_reply(say, seen)

    return reply


def follow_up_to_a_long_result(serve, model, api, limit):
    api.on("*", {"text": "abcd " * 4000})
    gateway = serve(service(api, {"read": tool("GET /text")}), **limited(tokens=limit))
    model.script(calls(call("read")), "Read.")
    assert post(gateway, user="ann").status_code == 200
    return gateway, {"user": "ann", "messages": [*QUESTION, {"role": "assistant", "content": "Read."}, *QUESTION]}


def test_rounds_restored_from_memory_are_reserved(serve, model, api, background):
    gateway, follow_up = follow_up_to_a_long_result(serve, model, api, "8k/day")
    model.script(Say("Again.", pause=(gate := Gate())))
    first = background(post, gateway, **follow_up, max_tokens=50)
    eventually(lambda: len(model.seen) == 3)
    model.script("Again.")
    assert post(gateway, **follow_up, max_tokens=50).status_code == 429
    gate.open()
    assert first.result().status_code == 200
    assert len(model.results()[0]) > 20_000


def test_restored_rounds_that_can_never_fit_are_left_out(serve, model, api):
    gateway, follow_up = follow_up_to_a_long_result(serve, model, api, "8k/day")
    assert post(gateway, **follow_up, max_tokens=4000).status_code == 200
    assert len(model.seen[-1].body) < 16_000


def test_a_client_that_hangs_up_at_the_last_word_pays_for_hidden_reasoning(serve, model, monkeypatch):
    monkeypatch.setattr("gateway.agent.billing.USAGE_WAIT", 60)
    gateway = serve(**limited(tokens="1M/day"))
    model.script(Say("word" * 100, usage=usage(30, 8100), pause=(gate := Gate())))
    hang_up_after(gateway, 101)
    gateway.http.get("/readyz")  # by its answer, the gateway has seen the client leave
    gate.open()
    assert totals(gateway, 1)["tokens"] == 8130


def test_a_stream_that_is_cut_off_is_charged_its_text_and_the_usual_hidden_reasoning(serve, model):
    gateway = serve(**limited(tokens="1M/day"))
    endless = Say("word" * 100, reasoning="hmm " * 500, pause=Gate())
    model.script(endless, Say("word" * 100, usage=usage(30, 8100)), endless)
    hang_up_after(gateway, 101, max_tokens=50_000)
    first = totals(gateway, 1)["output_tokens"]
    assert 600 <= first < 1500
    post(gateway)
    hang_up_after(gateway, 101)
    assert totals(gateway, 3)["output_tokens"] - first - 8100 == 8600
    eventually(lambda: len(model.abandoned) == 2)


@pytest.mark.parametrize("stream", [False, True])
def test_reasoning_counts_as_output_however_it_is_reported(serve, model, stream):
    gateway = serve(**limited(tokens="1M/day"))
    model.script(Say("Yes.", reasoning="hmm " * 2000, usage=None), Say("Yes.", usage=usage(10, 1, total_tokens=510)))
    gateway.ask(APP, stream=stream)
    assert totals(gateway, 1)["output_tokens"] == 2001
    gateway.ask(APP, stream=stream)
    assert totals(gateway, 2)["output_tokens"] == 2501


@pytest.mark.parametrize(("answer", "served"), [(7000, range(25, 32)), (100, [200])])
async def test_200_streams_on_cold_replicas_keep_to_the_budget_and_none_that_fits_is_refused(
    serve, store_url, model, answer, served
):
    replicas = [serve(store=store_url, **limited(tokens="200k/day")) for _ in range(2)]
    model.script(slowly(Say("Done.", usage=usage(20, answer))))
    statuses = await burst(replicas, 200, stream=True)
    assert statuses.keys() <= {200, 429}
    assert statuses[200] in served


def test_faster_tiers_are_priced_as_served_or_else_as_requested(serve, model):
    gateway = serve(**limited(cost="100/day"), prices={"up/m": {"input": 1000, "output": 1000}})
    cases = [
        ({}, {}, 1),
        ({"service_tier": "priority"}, {}, 2),
        ({"speed": "fast"}, {}, 2),
        ({}, {"service_tier": "priority"}, 2),
        ({"service_tier": "priority"}, {"service_tier": "default"}, 1),
        ({"speed": "fast"}, {"usage": usage(900, 100, speed="standard")}, 1),
    ]
    spent = 0
    for number, (requested, served, cost) in enumerate(cases, 1):
        model.script({"choices": [{"message": {"content": "Hi."}}], "usage": usage(900, 100), **served})
        post(gateway, **requested)
        spent += cost
        assert totals(gateway, number)["cost"] == spent
    assert post(gateway, max_tokens=60_000).status_code == 200
    assert post(gateway, max_tokens=60_000, speed="fast").json()["error"]["code"] == "exceeds_limit"


@pytest.mark.parametrize("path", ["chat/completions", "embeddings"])
def test_a_request_that_timed_out_is_charged_and_one_that_was_refused_is_not(serve, model, path):
    gateway = serve(
        **limited(cost="100/day"),
        upstreams={"up": {"base_url": model.base_url}, "slow": {"base_url": model.base_url, "timeout": "1s"}},
        models={"m": ["up/busy", "slow/silent", "up/good"]},
        prices={name: {"input": 1000, "output": 0} for name in ("up/busy", "slow/silent")}
        | {"up/good": {"input": 0, "output": 0}},
    )
    replies = {
        "busy": web.Response(status=429, headers={"retry-after": "30"}),
        "silent": streamed(Gate()) if path == "embeddings" else lambda seen: Gate().wait(),
        "good": {"choices": [{"message": {"content": "Hi."}}], "data": [{}], "usage": usage(1000, 0)},
    }
    model.on(f"POST /v1/{path}", lambda seen: replies[seen.json["model"]])
    assert gateway.http.post(f"/v1/{path}", json=BODY | {"input": "word" * 1000}, headers=bearer()).status_code == 200
    row = totals(gateway, 1)
    timed_out = sum(seen.json["model"] == "silent" for seen in model.seen)  # 0 if a stall kept it from being sent
    assert (row["input_tokens"], row["cost"]) == pytest.approx((1000 + 1000 * timed_out, timed_out), rel=0.05)


def test_a_stream_that_breaks_is_charged_for_what_came(serve, model):
    gateway = serve(**limited(tokens="1M/day"))
    model.script(streamed(event({"choices": [{"delta": {"content": "word" * 2000}}]}), None))
    assert "error" in post(gateway, stream=True).text
    assert totals(gateway, 1)["output_tokens"] == pytest.approx(2000, rel=0.2)


def test_a_budget_that_is_only_reserved_says_to_retry_soon(serve, store_url, model, background):
    gateway = serve(store=store_url, **limited(tokens="50k/day"))
    model.script(Say("Done.", usage=usage(20, 30_000), pause=(gate := Gate())))
    first = background(post, gateway, max_tokens=32_000)
    eventually(lambda: model.seen)
    reserved = post(gateway, max_tokens=32_000)
    assert (reserved.status_code, reserved.headers["retry-after"]) == (429, "1")
    assert "x-should-retry" not in reserved.headers
    gate.open()
    first.result()
    totals(gateway, 1)
    assert post(gateway, max_tokens=32_000).headers["x-should-retry"] == "false"
