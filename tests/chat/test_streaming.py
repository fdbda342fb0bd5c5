"""Streamed chat completions: relayed server calls, errors, keep-alives, and agreement with the plain answer."""

import json

import openai
import pytest
from aiohttp import web
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gateway.core.call_ids import provider_id
from tests.harness.backend import Gate, streamed
from tests.harness.gateway import QUESTION, fold
from tests.harness.model import Say, call, calling, calls, event
from tests.harness.shop import PICK, answer, both_ways, order, shop


def test_text_reaches_the_client_before_the_round_ends(serve, model, api):
    gate = Gate()
    model.script(Say("Soon", pause=gate))
    with serve(shop(api)).client().chat.completions.create(model="m", messages=QUESTION, stream=True) as stream:
        assert next(text for chunk in stream if (text := chunk.choices[0].delta.content)) == "Soon"
        gate.open()
        assert list(stream)[-1].choices[0].finish_reason == "stop"


def test_server_calls_are_relayed_in_fragments_with_gapless_indices(serve, model, api):
    model.script(calls(order("A"), order("B")), calls(order("C")), "Done.")
    chunks = serve(shop(api)).ask(stream=True)
    got = fold(chunks)
    assert [json.loads(made["arguments"])["id"] for made in got["calls"]] == ["A", "B", "C"]
    assert [made["id"] for made in got["calls"]] == [entry["id"] for entry in got["ran"]]
    assert all(made["id"].startswith("tw_") for made in got["calls"])
    assert sum(bool(chunk.choices[0].delta.tool_calls) for chunk in chunks) > 6
    assert [e["status"] for e in got["progress"] if e["id"] == got["calls"][0]["id"]] == ["running", "ok"]
    assert got["usage"] is None


def test_the_sdks_stream_helper_gets_the_whole_text_in_content_done(serve, model, api):
    model.script(calls(order("A")), calls(order("B"), text="Looking."), calls(order("C")), "Done.")
    with serve(shop(api)).client().chat.completions.stream(model="m", messages=QUESTION) as events:
        assert [event.content for event in events if event.type == "content.done"] == ["Looking.\n\nDone."]
        relayed = events.get_final_completion().choices[0].message.tool_calls
    assert [json.loads(made.function.arguments)["id"] for made in relayed] == ["A", "B", "C"]


def test_the_client_its_tools_and_the_config_decide_whether_server_calls_are_relayed(serve, model, api):
    default, never_relays = serve(shop(api)), serve(shop(api), relay="never")
    model.script(calling(order()))
    for gateway, headers, fields, relayed in [
        (default, {"user-agent": "curl/8.5"}, {}, True),
        (default, {"user-agent": "AsyncAzureOpenAI/Python 3"}, {}, True),
        (default, {"user-agent": "OpenAI::Client/Ruby 0.9"}, {}, True),
        (default, {"user-agent": "OpenAI/JS 7", "x-stainless-helper-method": "runTools"}, {}, False),
        (default, {"user-agent": "Agents/Python 0.30"}, {}, False),
        (default, {}, {"tools": []}, False),
        (default, {}, {"functions": None}, False),
        (never_relays, {}, {}, False),
        (never_relays, {"x-toolway-relay": "always"}, {"tools": [PICK]}, True),
    ]:
        got = answer(gateway, True, extra_headers=headers, extra_body=fields)
        assert (bool(got["calls"]), got["statuses"], got["text"]) == (relayed, ["ok"], "Done."), (headers, fields)


def test_an_upstreams_error_is_an_http_status_in_the_first_round_and_an_event_later(serve, model, api):
    gateway = serve(shop(api))
    refusal = web.json_response({"error": {"message": "Too warm.", "code": "warm"}}, status=400)
    model.script(refusal)
    with pytest.raises(openai.BadRequestError, match="Too warm") as raised:
        answer(gateway, True)
    assert raised.value.request_id.startswith("req_")

    model.script(calls(order()), refusal)
    reply = gateway.http.post("/v1/chat/completions", json={"model": "m", "messages": QUESTION, "stream": True})
    *_, error, done = reply.text.strip().split("\n\n")
    assert (reply.status_code, json.loads(error[6:])["error"]["code"], done) == (200, "warm", "data: [DONE]")


def test_a_silent_stream_is_kept_alive(serve, model, api, monkeypatch):
    monkeypatch.setattr("gateway.api.responder.KEEP_ALIVE", 0.02)
    gate = Gate()
    model.script(
        streamed(b": thinking\n\n", gate, event({"choices": [{"delta": {"content": "Hi"}}]}), b"data: [DONE]\n\n")
    )
    with serve(shop(api)).client().chat.completions.create(model="m", messages=QUESTION, stream=True) as stream:
        chunks = [next(stream) for _ in range(3)]
        assert [chunk.choices[0].delta.to_dict() for chunk in chunks[1:]] == [{}, {}]
        gate.open()
        assert fold([*chunks, *stream])["text"] == "Hi"


def test_no_keep_alive_follows_the_end_of_a_stream(serve, monkeypatch):
    monkeypatch.setattr("gateway.api.responder.KEEP_ALIVE", 0)
    gateway = serve(limits={"concurrent": 5})  # freeing the slot takes a moment
    reply = gateway.http.post("/v1/chat/completions", json={"model": "m", "messages": QUESTION, "stream": True})
    assert reply.text.endswith('"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n')


def test_a_folded_stream_equals_the_plain_answer(serve, model, api):
    gateway = serve(shop(api), loop={"max_rounds": 4, "max_calls": 6})
    made = st.sampled_from([("get_order", '{"id":"A"}'), ("get_order", '{"id":"é"}'), ("get_order", "{"), ("no", "")])
    made |= st.sampled_from([("refund", '{"why":"x"}'), ("refund", '{"why":"y"}'), ("pick_colour", "{}")])
    turn = st.builds(Say, st.none() | st.text(max_size=9), st.lists(made.map(lambda m: call(*m)), max_size=3))

    @settings(max_examples=60, suppress_health_check=list(HealthCheck))
    @given(st.lists(turn, max_size=4), st.sampled_from([{}, {"response_format": {"type": "json_object"}}]))
    def check(turns, fields):
        views = []
        for stream in (False, True):
            model.script(*turns, "End.")
            got = answer(gateway, stream, tools=[PICK], **fields)
            ran = sorted((e["round"], e["name"], e["arguments"], e["status"]) for e in got["ran"])
            returned = [made | {"id": provider_id(made["id"])} for made in got["calls"]]
            views.append((got["text"], got["finish"], returned, got["usage"], ran))
        assert views[0] == views[1]

    check()


def cited_reply(text, made=()):
    """A reply with a citation over all of its text, and that text's log probability."""
    cited = [{"type": "url_citation", "url_citation": {"url": text, "start_index": 0, "end_index": len(text)}}]
    choice = {"index": 0, "logprobs": {"content": [{"token": text, "logprob": -1}]}}
    rest = {"annotations": cited, "tool_calls": [{"index": 0, **each} for each in made]}
    rest["extra_content"] = {"signature": text}

    def reply(seen):
        if not seen.json.get("stream"):
            return {"choices": [choice | {"message": {"content": text, **rest}, "finish_reason": "stop"}]}
        choices = choice | {"delta": {"content": text}}, {"delta": rest}
        return streamed(*(event({"choices": [each]}) for each in choices), b"data: [DONE]\n\n")

    return reply


@both_ways
@pytest.mark.parametrize(("form", "texts"), [("text", ["First.", "Second."]), ("json_object", ["Second."])])
def test_citations_and_log_probabilities_fit_the_text_that_is_sent(serve, model, api, stream, form, texts):
    model.script(cited_reply("First.", [order()]), cited_reply("Second."))
    chat = serve(shop(api)).client().chat.completions
    request = {"model": "m", "messages": QUESTION, "response_format": {"type": form}}
    if stream:
        with chat.stream(**request) as helper:
            (choice,) = helper.get_final_completion().choices
    else:
        (choice,) = chat.create(**request).choices
        assert choice.message.extra_content == {"signature": "Second."}
    assert choice.message.content == "\n\n".join(texts)
    citations = [note.url_citation for note in choice.message.annotations]
    assert [choice.message.content[cited.start_index : cited.end_index] for cited in citations] == texts
    assert [each.token for each in choice.logprobs.content] == texts
