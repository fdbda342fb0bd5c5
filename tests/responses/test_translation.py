"""What a Responses client sends reaches a model of any API, and what the model gives comes back as items."""

import openai
import pydantic
import pytest

from tests.harness.apis import MODELS, frames
from tests.harness.backend import streamed
from tests.harness.model import Say, call, calls
from tests.harness.responses import PICK, fold, kinds, output_for, post, read_events, respond, said, user
from tests.harness.shop import both_ways, order, refund, shop

IMAGE = "data:image/png;base64,AAAA"
PATCH = {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: /x/"}}
CODEX = {"originator": "codex_exec", "session-id": "s1"}
TEAM = {"type": "namespace", "name": "team", "description": "Helpers.", "tools": [PICK | {"name": "spawn"}]}


@pytest.mark.parametrize(
    ("upstream", "stream"), [("chat", False), ("responses", False), ("responses", True), ("anthropic", True)]
)
def test_a_run_is_returned_as_items_which_bring_it_back_in_the_follow_up(start, api, model, stream):
    gateway = start(shop(api))
    first = Say("Looking.", [order()], reasoning="Look it up.")
    model.script(first, Say(None, [refund(), call("pick_colour")], reasoning="Refund."), "Done.")
    picture = [{"type": "input_text", "text": "This."}, {"type": "input_image", "image_url": IMAGE, "detail": "auto"}]
    fields = {"tools": [PICK], "stream": stream, "store": False, "include": ["reasoning.encrypted_content"]}
    response = respond(gateway, [user(picture)], instructions="Be brief.", **fields)
    assert sorted(kinds(response)) == ["function_call", "mcp_call", "mcp_call", "message", "reasoning", "reasoning"]
    by_name = {item.get("name"): item for item in response["output"]}
    assert by_name["refund"].items() >= {"server_label": "shop", "status": "completed", "output": None}.items()
    assert (said(response), response["usage"]["total_tokens"]) == (["Looking."], 30)
    assert model.requests[0].get("instructions") == "Be brief." or model.heard(0)[0] == ("system", "Be brief.")
    assert model.heard(0)[-2:] == [("user", "This."), ("image", IMAGE)]

    history = [user(picture), *response["output"], output_for(by_name["pick_colour"], "red")]
    assert said(respond(gateway, history, instructions="Be brief.", **fields)) == ["Done."]
    assert model.results() == ['{"order": "A"}', '{"refund": 1}', "red"]
    assert ("reasoning", "Refund.") in model.heard()


@pytest.mark.parametrize("upstream", MODELS)
@both_ways
def test_codexs_custom_and_namespaced_tools_work_with_every_upstream(start, api, model, upstream, stream):
    gateway = start(shop(api))
    optional = [{"type": "web_search"}, {"type": "tool_search", "execution": "client"}]
    fields = {"tools": [PATCH, *optional], "stream": stream, "store": False, "headers": CODEX}
    history = [{"type": "additional_tools", "role": "developer", "tools": [TEAM]}, user("Go.")]
    model.script(calls(call("patch", input="x\n"), call("spawn" if upstream == "responses" else "team__spawn")), "Ok.")
    patch, spawn = respond(gateway, history, **fields)["output"]
    assert (patch["type"], patch["input"]) == ("custom_tool_call", "x\n")
    assert (spawn["name"], spawn["namespace"]) == ("spawn", "team")
    if upstream == "responses":
        assert model.requests[0]["tools"][:3] == fields["tools"]
        assert model.requests[0]["input"][0] == history[0]
    else:
        assert list(model.tools()) == ["patch", "team__spawn", "get_order", "refund"]
        assert "start: /x/" in model.tools()["patch"]["description"]
    history += [patch, spawn, output_for(patch, "patched"), output_for(spawn, "spawned")]
    for who in ({}, {"user": "stranger"}):  # from memory, and from the items alone
        assert said(respond(gateway, history, **who, **fields)) == ["Ok."]
        assert b"patched" in model.seen[-1].body


@pytest.mark.parametrize("upstream", ["responses"])
@both_ways
def test_a_providers_own_tool_and_reasoning_pass_through_both_ways(start, model, stream):
    gateway, model.check = start(), lambda seen: None  # it knows only function calls
    fields = {"tools": [{"type": "web_search"}], "include": ["reasoning.encrypted_content"], "store": False}
    whole = model.whole(Say("It is sunny.", reasoning="Search."), {"model": "m", **fields})
    search = {
        "type": "web_search_call",
        "id": "ws_1",
        "status": "completed",
        "action": {"type": "search", "query": "q"},
    }
    cited = {"type": "url_citation", "url": "https://example.com", "title": "Sun", "start_index": 6, "end_index": 11}
    whole["output"].insert(1, search)
    whole["output"][2]["content"][0]["annotations"] = [cited]
    events = list(model.events(whole))
    added = next(at for at, event in enumerate(events) if event.get("item", {}).get("id") == "ws_1")
    events.insert(added + 1, {"type": "response.web_search_call.searching", "item_id": "ws_1", "output_index": 1})
    model.script(streamed(*frames(events)) if stream else whole, "Yes.")
    reply = post(gateway, "Weather?", stream=stream, **fields)
    response = fold(list(read_events(reply.text.splitlines()))) if stream else reply.json()
    assert ("web_search_call.searching" in reply.text) == stream
    assert kinds(response) == ["reasoning", "web_search_call", "message"]
    assert response["output"][2]["content"][0]["annotations"] == [cited]
    respond(gateway, [user("Weather?"), *response["output"], user("Sure?")], **fields)
    assert [item["id"] for item in model.requests[-1]["input"][1:4]] == [item["id"] for item in whole["output"]]


def test_an_answer_is_remembered_though_its_reasoning_comes_back_as_a_message(start, api, model):
    gateway = start(shop(api))
    model.script(calls(order()), Say("Shipped.", reasoning="It left."))
    respond(gateway, "Where?", user="ann")
    as_pydantic_ai = [{"role": "assistant", "content": text} for text in ("<think>\nIt left.\n</think>", "Shipped.")]
    respond(gateway, [user("Where?"), *as_pydantic_ai, user("Sure?")], user="ann")
    assert model.results() == ['{"order": "A"}']


def test_the_sdk_parses_structured_output_after_a_round_with_text(start, api, model):
    class Status(pydantic.BaseModel):
        shipped: bool

    client = start(shop(api)).client()
    model.script(calls(order(), text="Looking."), '{"shipped": true}')
    assert client.responses.parse(model="m", input="A?", text_format=Status).output_parsed == Status(shipped=True)
    model.script(calls(order(), text="Looking."), '{"shipped": false}')
    with client.responses.stream(model="m", input="A?", text_format=Status) as events:
        assert events.get_final_response().output_parsed == Status(shipped=False)
    assert b'"shipped"' in model.seen[0].body


def test_results_are_shown_only_to_a_key_that_may_see_them(start, api, model):
    keys = {
        "plain": {"secret": "p" * 20, "tools": "*"},
        "trusted": {"secret": "t" * 20, "tools": "*", "show_results": True},
    }
    gateway = start(shop(api), keys=keys)
    for key, shown in (("p", False), ("t", True)):
        model.script(calls(order("secret"), call("get_order")), "Ok.")
        good, bad, _ = respond(gateway, key=key * 20, stream=True)["output"]
        assert good["output"] == ('{"order": "secret"}' if shown else None)
        assert (bad["status"], bad["call_status"]) == ("failed", "invalid")
        assert (bad["error"]["content"] != "invalid") == shown


def test_max_tool_calls_lowers_the_cap_on_server_calls_but_cannot_raise_it(start, api, model):
    gateway = start(shop(api), loop={"max_calls": 2})
    for most, statuses in (1, ["limited", "limited", "ok"]), (3, ["limited", "ok", "ok"]):
        model.script(calls(refund("a"), refund("b"), refund("c")), "Done.")
        *made, _ = respond(gateway, max_tool_calls=most)["output"]
        assert sorted(item["call_status"] for item in made) == statuses
    assert len(api.seen) == 3


def test_an_answer_cut_by_the_token_cap_is_incomplete(start, api, model):
    gateway = start(shop(api))
    model.script(Say("Half", finish="length"))
    response = respond(gateway, stream=True)
    assert (response["status"], response["incomplete_details"]) == ("incomplete", {"reason": "max_output_tokens"})


@pytest.mark.parametrize("upstream", ["chat", "responses"])
def test_a_malformed_detail_of_a_reply_does_not_lose_its_answer(start, model, upstream):
    reply = Say("Hello.", usage={"prompt_tokens": 1, "completion_tokens_details": True})
    if upstream == "responses":
        events = model.events(model.whole(Say("Hello."), {"model": "m"}))
        reply = streamed(*frames(event | {"part": 7} if "part" in event else event for event in events))
    model.script(reply)
    assert said(respond(start(), stream=True)) == ["Hello."]


def test_an_error_in_a_later_round_fails_the_stream(start, api, model):
    gateway = start(shop(api))
    model.script(calls(order()), model.error(400, "No."), calls(order()), model.error(400, "No."))
    assert respond(gateway, stream=True)["status"] == "failed"
    with pytest.raises(openai.APIError, match=r"No\."):
        list(gateway.client().responses.create(model="m", input="Hi", stream=True))


def test_bad_requests_name_their_fault(start, model):
    gateway = start()
    unanswered = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    for fields, param in [
        ({"input": []}, "input"),
        ({"input": 3}, "input"),
        ({"input": [{"role": "robot", "content": "x"}]}, "input[0]"),
        ({"input": [user("x"), {"type": ["message"]}]}, "input[1]"),
        ({"input": [user("x"), {"type": "input_image", "image_url": IMAGE}]}, "input[1]"),
        ({"input": [user("x"), unanswered]}, "input"),
        ({"input": [output_for(unanswered, "x")]}, "input"),
        ({"input": [user([{"type": "input_file", "file_url": "https://example.com/a.pdf"}])]}, "input"),
        ({"input": [{"type": "compaction", "encrypted_content": "x"}, user("x")]}, "input"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools[0]"),
        ({"tools": [{"type": "web_search"}]}, "tools[0]"),
        ({"tools": [PICK, {"type": "tool_search"}], "headers": {"session-id": "s1"}}, "tools[1]"),
        ({"tools": [{"type": "file_search", "vector_store_ids": []}], "headers": CODEX}, "tools[0]"),
        ({"max_tool_calls": 0}, "max_tool_calls"),
        ({"tools": [{}]}, "tools[0]"),
        ({"text": {"format": {"type": "json_schema", "name": "n"}}}, "text.format"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
    ]:
        reply = post(gateway, **fields)
        assert reply.status_code == 400, fields
        assert reply.json()["error"]["param"] == param
    assert model.seen == []
