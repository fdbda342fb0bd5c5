"""What a model is offered of a large catalog."""

import pytest

from gateway.tools.search import FIRST_OFFER
from tests.harness.gateway import QUESTION, service, tool
from tests.harness.model import call, calls


@pytest.fixture
def large(serve, api):
    topics = [f"stock_{number}" for number in range(50)]
    api.on("*", {})
    return serve(service(api, {name: tool(f"GET /{name}") for name in [*topics, "weather", "invoice"]}))


def test_a_large_offer_follows_the_question_past_calls_and_pasted_text(large, model):
    made = call("pick_colour")
    step = [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "tool_call_id": made["id"], "content": "x"}]
    large.ask(messages=[{"role": "user", "content": "The weather in this log?" + " zz" * 900}, *step * 3])
    assert model.offered() == ["search_tools", "weather"]


def test_a_large_offer_keeps_its_best_matches_beside_many_client_tools(large, model):
    own = [{"type": "function", "function": {"name": f"own_{number}"}} for number in range(125)]
    large.ask(messages=[{"role": "user", "content": "Weather and stock?"}], tools=own)
    assert model.offered()[125:] == ["search_tools", "weather", "stock_0"]


def test_found_tools_stay_on_offer_and_a_client_may_have_a_search_tool_too(large, model):
    own, made = [{"type": "function", "function": {"name": "search_tools"}}], call("search_tools")
    model.script(calls(call("search_server_tools", query="invoice")), calls(made), "Done.")
    asked = large.ask(tools=own).choices[0].message
    large.ask(tools=own, messages=[*QUESTION, asked, {"role": "tool", "tool_call_id": made["id"], "content": "x"}])
    assert model.offered() == ["search_tools", "search_server_tools", "invoice"]


def test_a_large_catalog_is_searched_within_the_keys_grant(serve, api, model):
    tools = {f"open_filler_{n}": tool(f"GET /f{n}", description=f"查询第{n}号仓库的库存。") for n in range(300)}
    tools["open_weather"] = tool("GET /weather", description="查询城市的天气预报。")
    tools["open_refund"] = tool("POST /refund", description="为订单申请退款。")
    tools["closed_refund"] = tool("POST /closed", description="强制退款，不看天气。")
    api.on("*", {"done": True})
    gateway = serve(service(api, tools), keys={"app": {"secret": "a-long-enough-secret", "tools": ["open_*"]}})
    model.script(calls(call("search_tools", query="退款")), calls(call("open_refund"), call("closed_refund")), "好了。")

    gateway.ask("a-long-enough-secret", messages=[{"role": "user", "content": "查询北京明天的天气"}])

    first, second = model.offered(0), model.offered(1)
    assert first[:2] == ["search_tools", "open_weather"] and len(first) == FIRST_OFFER + 1
    assert second == [*first, "open_refund"]
    assert "closed_refund" not in model.results()[0]
    assert [seen.path for seen in api.seen] == ["/refund"]
