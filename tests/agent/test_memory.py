"""Memory: a later turn gets the server calls and results of earlier turns, for the same caller only."""

import json

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from langchain_openai import ChatOpenAI

from gateway.api.chat.request import ChatRequest
from gateway.core.call_ids import client_id
from gateway.core.messages import is_relayed
from gateway.memory.conversation import Conversation
from gateway.memory.records import MAX_STORED
from gateway.wire.chat.messages import write_message
from tests.harness.backend import eventually
from tests.harness.gateway import QUESTION, second_turn
from tests.harness.model import Say, calls
from tests.harness.shop import answer, both_ways, order, refund, shop


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


FOLLOW_UP = second_turn("Shipped.", "Thanks.")


def shopkeeper(seen):
    """Refunds the parcel only if it can still see what the first turn's tool returned."""
    messages = seen.json["messages"]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if messages[-1]["role"] == "tool":
        return "Done."
    if messages[-1]["content"] == "Find it.":
        return Say("Looking.", [order()], reasoning="I should look.")
    if messages[-1]["content"] == "Refund it.":
        return calls(refund(json.loads(results[0])["parcel"])) if results else "Which?"
    return "Welcome."


def by_sdk(gateway, messages, user):
    return gateway.ask(messages=messages, user=user).choices[0].message


def by_stream_helper(gateway, messages, user):
    with gateway.client().chat.completions.stream(model="m", messages=messages, user=user) as stream:
        return stream.get_final_completion().choices[0].message


def by_langchain(gateway, messages, user):
    client = gateway.client()
    chat = ChatOpenAI(
        model="m", api_key="unused", client=client.chat.completions, root_client=client, async_client=object()
    )
    first, *rest = chat.stream(messages, user=user)
    return sum(rest, first)


@pytest.mark.parametrize(
    ("ask", "store_url"),
    [(by_sdk, "redis"), (by_stream_helper, "redis"), (by_langchain, "sqlite")],
    indirect=["store_url"],
)
def test_the_third_turn_uses_a_result_from_the_first(serve, model, api, store_url, ask):
    api.on("GET /order", {"parcel": "P-77"})
    model.script(shopkeeper)
    pair = [serve(shop(api), store=store_url) for _ in range(2)]
    messages = []
    for turn, words in enumerate(["Find it.", "Thanks.", "Refund it."]):
        messages.append(said("user", words))
        messages.append(ask(pair[turn % 2], messages, "ann"))
    assert [seen.json for seen in api.sent("POST")] == [{"why": "P-77"}]
    _, looked, result, *rest = model.requests[-2]["messages"]
    assert (looked["content"], looked["reasoning_content"]) == ("Looking.", "I should look.")
    assert looked["tool_calls"][0]["id"] == result["tool_call_id"] and result["tool_call_id"].startswith("call_")
    assert [message["content"] for message in rest] == ["Done.", "Thanks.", "Welcome.", "Refund it."]

    assert ask(pair[1], messages[:-1], "bob").content == "Which?"
    assert b"P-77" not in model.seen[-1].body and b"tw_" not in model.seen[-1].body


def test_with_no_end_user_only_an_echoed_id_brings_rounds_back(serve, model, api):
    gateway = serve(shop(api))
    model.script(calls(order()), "Shipped.")
    echoed = by_stream_helper(gateway, QUESTION, "")
    gateway.ask(messages=FOLLOW_UP)
    assert model.results() == []
    gateway.ask(messages=[*QUESTION, echoed, said("user", "Thanks.")])
    assert model.results() == ['{"order": "A"}']


def test_a_history_is_matched_by_its_text(serve, model, api):
    gateway = serve(shop(api))
    model.script(calls(order()), "Shipped.")
    gateway.ask(user="ann")
    question, _, thanks = FOLLOW_UP

    reformatted = said("assistant", [{"type": "text", "text": "Shipped.\n"}], name=None)
    gateway.ask(messages=[question, reformatted, thanks], safety_identifier="ann")
    assert model.results() == ['{"order": "A"}']

    for altered in ([said("user", "Edited"), *FOLLOW_UP[1:]], second_turn("Lost.", "Thanks."), FOLLOW_UP[1:]):
        gateway.ask(messages=altered, safety_identifier="ann")
        assert model.requests[-1]["messages"] == altered


@pytest.mark.parametrize(("second", "restored"), [("B", []), ("A", ['{"order": "A"}'])])
def test_two_runs_that_match_a_history_are_restored_only_if_they_did_the_same(serve, model, api, second, restored):
    gateway = serve(shop(api))
    model.script(calls(order("A")), "Shipped.", calls(order(second)), "Shipped.")
    gateway.ask(user="ann"), gateway.ask(user="ann")
    gateway.ask(user="ann", messages=FOLLOW_UP)
    assert model.results() == restored


def test_runs_that_differ_only_in_an_image_are_not_taken_for_one(serve, model, api):
    api.on("GET /order", lambda _: web.Response(body=b"\x89PNG\r\n\x1a\n%d" % len(api.seen), content_type="image/png"))
    gateway = serve(shop(api))
    model.script(calls(order()), "Shipped.", calls(order()), "Shipped.")
    gateway.ask(user="ann"), gateway.ask(user="ann")
    gateway.ask(user="ann", messages=FOLLOW_UP)
    assert model.results() == []


def test_a_header_that_a_tool_reads_is_part_of_the_caller(serve, model, api):
    gateway = serve(shop(api, headers={"X-Tenant": "{caller.headers.x-tenant}"}))
    model.script(calls(order()), "Shipped.")
    gateway.ask(user="ann", extra_headers={"x-tenant": "north"})
    for tenant, results in (("south", 0), ("north", 1)):
        gateway.ask(user="ann", messages=FOLLOW_UP, extra_headers={"x-tenant": tenant})
        assert len(model.results()) == results


@both_ways
def test_restored_rounds_never_overfill_the_context(serve, model, api, stream):
    gateway = serve(shop(api))
    model.script(calls(order()), "Shipped.")
    gateway.ask(user="ann")
    too_long = web.json_response({"error": {"message": "Too long.", "code": "context_length_exceeded"}}, status=400)
    model.script(lambda seen: too_long if len(seen.json["messages"]) > 3 else "Fits.")
    assert answer(gateway, stream, user="ann", messages=FOLLOW_UP)["text"] == "Fits."


def test_a_long_result_is_remembered_shortened(serve, model, api):
    gateway = serve(shop(api, order={"max_result": "1MB"}))
    api.on("GET /order", web.Response(text="x" * 2 * MAX_STORED))
    model.script(calls(order()), "Shipped.")
    gateway.ask(user="ann")
    gateway.ask(user="ann", messages=FOLLOW_UP)
    (result,) = model.results()
    assert result.startswith("xxx") and len(result) < MAX_STORED and "not kept" in result


ids = st.sampled_from(["tw_a", "tw_b", "call_c", client_id("w" + "0" * 20, 0, "call_d")])
turns = st.tuples(st.sampled_from([None, "Words."]), st.lists(ids, unique=True), st.sets(ids))


@given(st.lists(turns, max_size=4))
def test_no_relayed_call_goes_upstream_without_its_result(script):
    messages = list(QUESTION)
    for number, (text, made, answered) in enumerate(script):
        tool_calls = [{**order(), "id": f"{name}{number}"} for name in made]
        messages.append(said("assistant", text, **({"tool_calls": tool_calls} if made else {})))
        strays = sorted(name for name in answered - {*made} if is_relayed(name))
        results = [name for name in made if name in answered or not is_relayed(name)] + strays
        messages += [said("tool", "ok", tool_call_id=f"{name}{number}") for name in results]
    request = ChatRequest(json.dumps({"model": "m", "messages": messages}).encode())
    sent = [write_message(message, "") for message in Conversation(request, False).with_rounds({})]
    asked = [made["id"] for message in sent for made in message.get("tool_calls", ())]
    assert asked == [message["tool_call_id"] for message in sent if message["role"] == "tool"]
    assert "twc_" not in json.dumps(sent)
    assert [m["content"] for m in sent].count("Words.") == [m["content"] for m in messages].count("Words.")


def test_restored_rounds_are_charged_when_the_upstream_gives_no_usage(serve, model, api):
    gateway = serve(shop(api))
    api.on("GET /order", web.Response(text="x" * 20_000))
    model.script(calls(order()), "Shipped.", Say("Welcome.", usage=None))
    gateway.ask(user="ann"), gateway.ask(user="ann", messages=FOLLOW_UP)
    (row,) = eventually(lambda: [row for row in gateway.http.get("/v1/usage").json()["data"] if row["requests"] == 2])
    assert row["tokens"] > 5000


@both_ways
def test_a_framework_that_would_ask_again_gets_text_for_an_empty_answer_after_a_write(serve, model, api, stream):
    gateway = serve(shop(api))

    def text_after(made, client):
        model.script(calls(made), "")
        return answer(gateway, stream, user="ann", extra_headers={"user-agent": client})["text"]

    assert text_after(order(), "pydantic-ai/2.85") == text_after(refund(), "OpenAI/Python") == ""
    text = text_after(refund(), "pydantic-ai/2.85")
    gateway.ask(user="ann", messages=[*QUESTION, said("assistant", text), said("user", "Thanks.")])
    assert "no answer" in text and model.results() == ['{"refund": 2}']
