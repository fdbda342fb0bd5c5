"""Real client libraries on the Responses API, the Messages API and MCP."""

import json

import pytest

from tests.clients.test_clients import RETRY_A_424, pick, refusal, roles, with_and_without_a_tool
from tests.harness.model import calls
from tests.harness.shop import both_ways, order, refund

CLIENTS = {
    "responses": [
        *(
            f"{runtime}/{app}"
            for runtime in ("python", "node")
            for app in ("openai", "openai-helpers", "openai-agents")
        ),
        *(f"{runtime}/{app}" for runtime in ("python", "node") for app in ("langchain", "langchain-agent")),
        "python/pydantic-ai",
        "node/vercel-openai",
    ],
    "anthropic": [
        *(f"{runtime}/{app}" for runtime in ("python", "node") for app in ("anthropic", "anthropic-runner")),
        *(f"{runtime}/{app}" for runtime in ("python", "node") for app in ("langchain", "langchain-agent")),
        "python/pydantic-ai",
        "node/vercel-anthropic",
    ],
}
PATHS = {"responses": "/v1/responses", "anthropic": "/v1/messages"}
PAIRS = [(speaks, client) for speaks, clients in CLIENTS.items() for client in clients]
# These leave server calls out of the next turn, so only a named user is remembered.
DROP_SERVER_CALLS = [
    ("responses", "python/pydantic-ai"),
    ("anthropic", "node/langchain"),
    ("anthropic", "node/langchain-agent"),
]

every_client = pytest.mark.parametrize(("speaks", "client"), PAIRS)


@every_client
@both_ways
@with_and_without_a_tool
def test_the_answer_takes_one_request(talk, model, api, speaks, client, stream, own_tool):
    model.script(calls(order("A"), order("B"), text="Looking."), calls(refund()), "Refunded.")
    got = talk(client, stream, own_tool, api=speaks)
    assert (got.error, got.statuses, got.picked) == (None, [200], [])
    assert got.answers[0].endswith("Refunded.")  # some give all the rounds' text, and some the last's
    assert [seen.method for seen in api.seen] == ["GET", "GET", "POST"]
    (sent,) = got.sent
    assert (sent.path, bool(sent.json.get("tools"))) == (PATHS[speaks], own_tool)
    assert sent.json.get("stream") or not stream


@every_client
@both_ways
def test_a_write_beside_its_own_tool_happens_once(talk, model, api, speaks, client, stream):
    model.script(calls(order()), calls(pick(), refund(), text="Both."), calls(refund()), "Done.", "Welcome.")
    got = talk(client, stream, own_tool=True, turns=2, api=speaks)
    assert (got.error, got.answers, got.picked) == (None, ["Done.", "Welcome."], ["hat"])
    # A tool runner asks to continue a thread, and is told to send the whole history.
    assert got.statuses == ([200, 400, 200, 200] if client.endswith("runner") else [200] * 3)
    assert len(api.sent("POST")) == 1
    assert sorted(model.results(2)) == ["teal", '{"order": "A"}', '{"refund": 1}']


@every_client
@both_ways
@pytest.mark.parametrize("user", [None, "ann"])
def test_the_second_turn_remembers(talk, model, api, speaks, client, stream, user):
    model.script(calls(refund(), text="Looking."), "Refunded.", "Welcome.")
    got = talk(client, stream, turns=2, user=user, api=speaks)
    assert (got.error, got.answers[1:], got.statuses) == (None, ["Welcome."], [200, 200])
    assert len(api.seen) == 1
    if user or (speaks, client) not in DROP_SERVER_CALLS:
        assert roles(model) == "user assistant tool assistant user"
        assert json.loads(model.results()[0]) == {"refund": 1}
    else:
        assert not model.results()


@every_client
@both_ways
def test_an_error_after_a_write_never_repeats_it(talk, model, api, speaks, client, stream):
    model.script(calls(refund()), refusal(), calls(refund("in other words")), "Refunded.")
    got = talk(client, stream, user="ann", api=speaks)
    assert [seen.json for seen in api.seen] == [{"why": "broken"}]
    if client in RETRY_A_424 and not stream:
        assert (got.error, got.answers, got.statuses) == (None, ["Refunded."], [424, 200])
    else:
        assert not got.answers and "A write was made" in got.error


@pytest.mark.parametrize("speaks", ["chat", "responses"])
@pytest.mark.parametrize("client", ["python/pydantic-ai", "python/openai-agents", "node/openai-agents"])
@both_ways
def test_an_empty_answer_after_a_write_is_not_asked_for_again(talk, model, api, speaks, client, stream):
    model.script(lambda seen: "" if model.results() else calls(refund(f"reason {len(model.seen)}")))
    got = talk(client, stream, api=speaks)
    assert (got.error, got.statuses, len(api.seen)) == (None, [200], 1)


def test_an_mcp_client_lists_and_calls(talk, api):
    got = talk("python/mcp", stream=False)
    ((names, is_error, result),) = got.answers
    assert (sorted(names), is_error, json.loads(result)) == (["get_order", "refund"], False, {"refund": 1})
    assert len(api.seen) == 1
