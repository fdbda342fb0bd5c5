"""From a model's name to its targets, and the list of names."""

import asyncio

import pytest

from gateway.config.settings import ConfigError
from tests.providers.helpers import KEY, ask, failure


async def test_names_go_exactly_then_by_pattern(router):
    routes = router({"gpt-*": "main", "gpt-4": ["spare/org/x:free", "main"], "*-mini": "spare/small"})
    assert routes.route("gpt-4").targets == ["spare/org/x:free", "main/gpt-4"]
    assert routes.route("gpt-5-mini").targets == ["main/gpt-5-mini"]
    assert routes.route("o4-mini").targets == ["spare/small"]
    assert await routes.listed_models() == ["gpt-4"]
    for name in ("claude", "gpt-" + "x" * 600):
        error = await failure(routes, name)
        assert (error.status, error.code) == (404, "model_not_found")
    assert router({}).route("spare/x").targets == ["main/spare/x"]


async def test_an_unknown_profile_is_a_config_error(router):
    with pytest.raises(ConfigError, match=r"upstreams\.main\.profile.*Did you mean llama\.cpp"):
        router(profile="llamacpp")


async def test_listing_asks_once_and_survives_an_upstream_that_cannot(router, model):
    model.on("GET /v1/models", {"data": [{"id": "gpt-5"}, {"id": "whisper"}]})
    routes = router({"smart": "main/x", "gpt-*": "main", "*": "spare"})
    assert await asyncio.gather(routes.listed_models(), routes.listed_models()) == [["smart", "gpt-5"]] * 2
    assert len(model.seen) == 1


async def test_the_request_carries_the_upstreams_own_settings(router, model):
    settings = {"base_url": f"{model.base_url}/", "query": {"api-version": "2 b"}, "headers": {"X-Org": "acme"}}
    response = await ask(router(profile="azure", **settings), headers={"traceparent": "00-1"})
    (seen,) = model.seen
    assert (response.target, response.text, seen.json["model"]) == ("main/a", "Hello.", "a")
    assert dict(seen.query) == {"api-version": "2 b"}
    assert [seen.headers.get(name) for name in ("api-key", "authorization", "x-org", "traceparent")] == [
        KEY,
        None,
        "acme",
        "00-1",
    ]


async def test_a_models_list_is_read_to_its_last_page(router, model):
    def page(seen):
        name = seen.query.get("after_id", "") + seen.query["letter"]
        return {"data": [{"id": name}], "last_id": name, "has_more": name != "aaa"}

    model.on("GET /v1/models", page)
    assert await router({"*": "main"}, query={"letter": "a"}).listed_models() == ["a", "aa", "aaa"]


def test_the_models_of_an_upstream_are_listed_when_none_are_configured(serve, model):
    model.on("GET /v1/models", {"data": [{"id": "small"}, {"id": "large"}]})
    assert {each.id for each in serve().client().models.list()} == {"small", "large"}
