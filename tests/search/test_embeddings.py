"""Tool search by embeddings."""

import math
import random

import openai
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from gateway.api.compiled_config import check
from gateway.config.settings import ConfigError
from gateway.tools.search.vectors import VectorIndex, quantized
from tests.harness.backend import eventually
from tests.harness.gateway import service, tool, write_config
from tests.harness.model import call, calls
from tests.harness.shop import never

SECRET = "a-long-enough-secret"
TOPICS = [("forecast", "umbrella"), ("refund", "money back"), ("stock",)]
UMBRELLA = [{"role": "user", "content": "Do I need an umbrella?"}]


def embeddings(seen):
    """One dimension for each topic, and one for all else. Each text costs 7 tokens."""
    texts = seen.json["input"]
    vectors = [[float(any(word in text for word in topic)) for topic in TOPICS] + [0.1] for text in texts]
    data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    return {"data": data[::-1], "usage": {"prompt_tokens": 7 * len(texts), "total_tokens": 7 * len(texts)}}


@pytest.fixture
def start(serve, api, model, monkeypatch):
    """`api` is the embeddings upstream."""
    monkeypatch.setattr("gateway.tools.search.semantic.TIMEOUT", 60)
    monkeypatch.setattr("gateway.tools.search.semantic.COOLDOWN", 600)
    api.on("POST /embeddings", embeddings)

    def start(extra=(), **key):
        names = [*(f"stock_{number}" for number in range(50)), "forecast", "refund", "secret_forecast", *extra]
        return serve(
            service(api, {name: tool(f"GET /{name}") for name in names}),
            upstreams={"up": {"base_url": model.base_url}, "near": {"base_url": api.url}},
            tool_search={"embeddings": "near/mini"},
            prices={"near/mini": {"input": 1_000_000, "output": 0}},
            keys={"app": {"secret": SECRET, "tools": ["*", "!secret_*"], "admin": True, **key}},
        )

    return start


def embedded(api):
    return [text for seen in api.seen for text in seen.json["input"]]


def test_the_first_offer_and_searches_use_embeddings_which_are_metered(start, model, api):
    gateway = start()
    model.script(calls(call("search_tools", query="money back")), "Yes.")
    gateway.ask(SECRET, messages=UMBRELLA)

    assert model.offered()[1] == "forecast" and "secret_forecast" not in model.offered()
    assert model.results()[0].startswith("These tools can now be called: refund,")
    assert {seen.json["model"] for seen in api.seen} == {"mini"}

    def used():
        rows = gateway.http.get("/v1/usage", headers={"authorization": f"Bearer {SECRET}"}).json()["data"]
        return {row["key"]: (row["input_tokens"], row["cost"]) for row in rows}

    eventually(lambda: used() == {"app": (2 * 10 + 2 * 7, 2 * 7), "gateway:tool_search": (52 * 7, 52 * 7)})


def test_a_key_over_its_limit_pays_for_no_more_embeddings(start, api):
    gateway = start(limits={"requests": "1/day"})
    gateway.ask(SECRET, messages=UMBRELLA)
    with pytest.raises(openai.RateLimitError):
        gateway.ask(SECRET, messages=[{"role": "user", "content": "Another"}])
    assert "Another" not in embedded(api)


def test_each_text_is_embedded_once_for_all_replicas_configs_and_turns(start, model, api):
    questions = [[{"role": "user", "content": f"An umbrella for {name}?"}] for name in ("Ann", "Bo")]
    for messages in questions:
        start().ask(SECRET, messages=messages)
    later = [*questions[0], {"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Thanks"}]
    start(extra=["pager"]).ask(SECRET, messages=later)
    assert "forecast" in model.offered()

    assert len(embedded(api)) == len(set(embedded(api))) == 52 + 1 + 2


def for_tools(reply):
    return lambda seen: reply if len(seen.json["input"]) > 1 else embeddings(seen)


@pytest.mark.parametrize(
    "reply",
    [
        web.Response(status=401),
        never,
        {"data": [{"embedding": "AAAA"}]},
        {"data": [{"embedding": [0, 0]}]},
        for_tools({"data": [{"embedding": [1, 2, 3, 4]}]}),
        for_tools({"data": [{"embedding": [1, 2]}] * 32}),
    ],
    ids=["refused", "slow", "not numbers", "no direction", "too few", "another size"],
)
def test_search_falls_back_to_keywords_and_stops_asking_a_failing_upstream(start, model, api, reply, monkeypatch):
    if reply is never:
        monkeypatch.setattr("gateway.tools.search.semantic.TIMEOUT", 0.5)
    gateway = start()
    api.on("POST /embeddings", reply)
    gateway.ask(SECRET, messages=[{"role": "user", "content": "A refund"}])
    assert model.offered() == ["search_tools", "refund"]

    tried = max(1, len(api.seen))  # a request that timed out may still be on its way
    gateway.ask(SECRET, messages=[{"role": "user", "content": "The forecast"}])
    assert model.offered() == ["search_tools", "forecast"] and len(api.seen) <= tried


def test_one_refused_text_costs_no_other_its_embedding(start, model, api):
    gateway = start()
    api.on("POST /embeddings", lambda seen: web.Response(status=400) if b"odd" in seen.body else embeddings(seen))
    gateway.ask(SECRET, messages=[{"role": "user", "content": "odd"}])
    gateway.ask(SECRET, messages=UMBRELLA)
    assert model.offered()[1] == "forecast"


def test_a_model_with_no_route_fails_the_check(tmp_path):
    config = {"upstreams": {"up": {"base_url": "http://127.0.0.1:1"}}, "models": {"smart": "up/big"}}
    with pytest.raises(ConfigError, match="'mini' is not in `models`"):
        check(write_config(tmp_path, config | {"tool_search": {"embeddings": "mini"}}, []))


@given(st.integers(1, 300), st.integers(1, 6), st.integers())
def test_scores_are_the_cosines(dimensions, count, seed):
    draw = random.Random(seed)
    query, *vectors = ([draw.gauss(0, 1) for _ in range(dimensions)] for _ in range(count + 1))
    vectors += [query, [-value for value in query]]
    cosines = [sum(map(float.__mul__, query, each)) / math.hypot(*query) / math.hypot(*each) for each in vectors]
    scores = VectorIndex(list(map(quantized, vectors))).scores(quantized(query))
    assert [score / 127**2 for score in scores] == pytest.approx(cosines, abs=0.02)
