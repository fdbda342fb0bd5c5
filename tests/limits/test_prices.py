"""What a round costs, by the config's prices or by list prices."""

import sys

import pytest

from gateway.limits import Estimate, Tokens
from gateway.limits.prices import Prices
from tests.limits.helpers import config, meter_of
from tests.store.helpers import sqlite_only

PRICES = {
    "up/cheap": {"input": 1, "output": 2},
    "up/dear": {"input": 10, "output": 100, "cached_input": 1, "cache_write": 20, "fast_multiplier": 3},
    "up/claude-opus-5": {"input": 5, "output": 25},
    "up/gpt-5.5": {"input": 5, "output": 30},
}


def usage(prompt, completion, **details):
    return {"prompt_tokens": prompt, "completion_tokens": completion, "prompt_tokens_details": details}


@pytest.mark.parametrize(
    ("target", "reported", "cost"),
    [
        ("up/dear", usage(1000, 10, cached_tokens=600, cache_write_tokens=100), (3000 + 600 + 2000 + 1000) / 1e6),
        ("up/cheap", usage(1000, 0, cached_tokens=600), 0.001),
        ("up/cheap", usage(1000, 0, cache_write_tokens=1000, cache_write_1h_tokens=600), (500 + 1200) / 1e6),
        ("up/cheap", {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 50}, 0.00009),
        ("up/dear", usage(0, 0, cached_tokens=None, cache_write_tokens=-5, cache_write_1h_tokens="many"), 0),
        ("up/new", usage(1000, 10), 0),
    ],
)
def test_each_kind_of_token_has_its_price(target, reported, cost):
    assert meter_of(config(prices=PRICES), None).spent(target, Tokens.from_usage(reported)) == cost


@pytest.mark.parametrize(
    ("target", "tier", "multiple"),
    [
        ("up/cheap", {"service_tier": "fast"}, 2),
        ("up/gpt-5.5", {"service_tier": "priority"}, 2.5),
        ("up/dear", {"service_tier": "priority"}, 3),
        ("up/claude-opus-5", {"speed": "fast"}, 2),
        ("up/claude-opus-5", {"service_tier": "priority"}, 1),
    ],
)
def test_a_faster_tier_multiplies_the_price(target, tier, multiple):
    meter, tokens = meter_of(config(prices=PRICES), None), Tokens(1000, 1000, cached=100)
    assert meter.spent(target, tokens, tier) == pytest.approx(meter.spent(target, tokens) * multiple)


async def test_list_prices_are_for_exact_names_of_known_providers():
    async def price(model, tokens=1, upstream=(("base_url", "https://api.anthropic.com/v1"),), **fields):
        await (prices := Prices(config(upstream, **fields))).loaded()
        return (found := prices.of(f"up/{model}", tokens)) and (found.input, found.output)

    sonnet, own = "claude-sonnet-4-5", {"up/mine": {"input": 1, "output": 2}}
    assert await price(sonnet) == await price(f"{sonnet}-20250929") == (3, 15)
    assert await price(sonnet, 300_000) == (6, 22.5)
    assert [await price(name) for name in (f"{sonnet}-tuned", f"my-{sonnet}", "gpt-4o", "")] == [None] * 4
    assert await price(sonnet, upstream={"base_url": "https://models.example/v1"}) is None
    assert await price(sonnet, prices=own) is await price(sonnet, default_prices=False) is None
    assert await price(sonnet, prices=own, default_prices=True) == (3, 15)
    assert await price(sonnet, prices={f"up/{sonnet}": own["up/mine"]}, default_prices=True) == (1, 2)
    assert await price("text-embedding-3-small", upstream={"profile": "openai"}) == (0.02, 0)
    assert await price("models/gemini-2.5-flash-lite", upstream={"profile": "gemini"}) == (0.1, 0.4)


@sqlite_only
async def test_the_first_request_is_charged_a_list_price(store, monkeypatch):
    monkeypatch.delitem(sys.modules, "gateway.limits.list_prices", raising=False)
    meter = meter_of(config({"profile": "openai"}, limits={"cost": "9/month"}), store)
    await meter.admit(Estimate(10, 10), ["up/gpt-4o"])
    assert meter.spent("up/gpt-4o", Tokens(1000, 1000)) == 0.0125
