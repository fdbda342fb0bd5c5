"""Calls that a provider streams oddly or breaks, through a gateway: each runs once, or not at all."""

import asyncio
import json
from itertools import pairwise

import openai
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gateway.core.call_ids import provider_id
from tests.harness.backend import streamed
from tests.harness.gateway import fold, service, tool
from tests.harness.model import call, calls, event, pieces
from tests.harness.rounds import DONE, chunk, fragment
from tests.providers.helpers import ORDER, stream_of

ODD_CALLS = {
    "no id, no index, finish stop": ([fragment("get", ORDER, id=""), chunk(finish="stop")], "/orders/A"),
    "no finish": ([fragment("get", {"id": "A"}, id="a", index=1)], "/orders/A"),
    "the finish twice": ([fragment("get", ORDER, id="a", index=0), *[chunk(finish="tool_calls")] * 2], "/orders/A"),
    "cumulative": ([fragment("get", ORDER[:5], id="a", index=0), fragment("get", ORDER, index=0)], "/orders/A"),
    "blank arguments": ([fragment("ping", "", id="a", index=0)], "/ping"),
}


@pytest.mark.parametrize(("chunks", "path"), ODD_CALLS.values(), ids=ODD_CALLS)
def test_an_oddly_streamed_call_runs_once(serve, shop, api, model, chunks, path):
    model.script(stream_of(*chunks), "Done.")
    answer = fold(serve(shop).ask(stream=True))
    assert (answer["text"], answer["finish"], [seen.path for seen in api.seen]) == ("Done.", "stop", [path])


@pytest.mark.parametrize(("name", "arguments"), [("refund", ORDER[:-1]), ("refund", ORDER * 2), (None, ORDER)])
def test_a_broken_call_never_runs_and_goes_back_to_the_model_repaired(serve, shop, api, model, name, arguments):
    model.script(stream_of(fragment(name, arguments, id="a", index=0), chunk(finish="tool_calls")), "Sorry.")
    answer = fold(serve(shop).ask(stream=True))
    replayed = model.requests[1]["messages"][1]["tool_calls"][0]["function"]
    assert (answer["text"], answer["ran"][0]["status"], api.seen) == ("Sorry.", "invalid", [])
    assert replayed["name"]
    assert replayed["arguments"] == ("{}" if name else ORDER)


@pytest.mark.parametrize("last", [{"error": {"message": "Gone"}}, chunk(finish="network_error")])
def test_an_error_drops_the_pending_calls(serve, shop, api, model, last):
    model.script(stream_of(fragment("refund", ORDER, id="a", index=0), last))
    with pytest.raises(openai.APIError, match=r"Gone|network_error"):
        serve(shop).ask(stream=True)
    assert api.seen == []


def test_signatures_and_reasoning_come_back_and_running_usage_is_summed_by_round(serve, shop, model):
    signed = {"google": {"thought_signature": "sig"}}
    running = [{"prompt_tokens": 7, "completion_tokens": n, "total_tokens": 7 + n} for n in (1, 2)]
    thought = chunk({"reasoning_content": "hm"}, usage=running[0])
    model.script(
        stream_of(thought, fragment("get", ORDER, id="a", extra_content=signed) | {"usage": running[1]}), "Ok."
    )
    answer = fold(serve(shop).ask(stream=True, stream_options={"include_usage": True}))
    made = model.requests[1]["messages"][1]
    assert (made["reasoning_content"], made["tool_calls"][0]["extra_content"]) == ("hm", signed)
    assert answer["usage"] == {"prompt_tokens": 17, "completion_tokens": 7, "total_tokens": 24}


def test_a_model_that_ignores_tool_choice_none_runs_nothing(serve, shop, api, model):
    model.script(calls(call("refund", id="A")), "Fine.")
    serve(shop, upstreams={"up": {"base_url": model.base_url, "profile": "ollama"}}).ask(tool_choice="none")
    assert ("tools" in model.requests[0], api.seen) == (False, [])


def test_a_custom_call_goes_to_the_client(serve, shop, model):
    custom = {"id": "a", "type": "custom", "custom": {"name": "sql", "input": "select 1"}}
    model.script(calls(custom))
    choice = serve(shop).ask(tools=[{"type": "custom", "custom": {"name": "sql"}}]).choices[0]
    returned = [made.to_dict() | {"id": provider_id(made.id)} for made in choice.message.tool_calls]
    assert (choice.finish_reason, returned) == ("tool_calls", [custom])


def test_any_split_of_the_upstreams_bytes_gives_the_same_answer(serve, shop, api, model):
    chunks = [chunk({"content": "é\u2028🙂"}), fragment("get", '{"id": "é', id="a", index=0), fragment(None, '"}')]
    frames = (b"data:" + json.dumps(each, ensure_ascii=False).encode() + b"\r\n\r\n: wait\r\n\r\n" for each in chunks)
    wire = b"\xef\xbb\xbf" + b"".join(frames) + b"data: [DONE]\r\n\r\n"
    gateway = serve(shop)

    @settings(max_examples=15)
    @given(st.sets(st.integers(1, len(wire) - 1), max_size=12))
    @example(range(1, len(wire)))
    def check(cuts):
        async def reply(seen):
            response = await streamed()(seen)
            for start, end in pairwise([0, *sorted(cuts), len(wire)]):
                await response.write(wire[start:end])
                await asyncio.sleep(0.001)
            return response

        api.seen.clear()
        model.script(reply, "Done.")
        answer = fold(gateway.ask(stream=True))
        assert (answer["text"], [made["arguments"] for made in answer["calls"]]) == (
            "é\u2028🙂\n\nDone.",
            ['{"id": "é"}'],
        )
        assert [seen.path for seen in api.seen] == ["/orders/%C3%A9"]

    check()


def test_a_megabyte_of_arguments_in_small_fragments_arrives_whole(serve, shop, api, model):
    arguments = json.dumps({"note": "0123456789" * 100_000})
    frames = [event(fragment(None, piece, index=0)) for piece in pieces(arguments, 40)]
    model.script(streamed(event(fragment("save", "", id="a", index=0)), b"".join(frames), DONE), "Saved.")
    gateway = serve(service(api, {"save": tool("POST /notes", {"note": "string"})}))
    assert fold(gateway.ask(stream=True, extra_headers={"x-toolway-relay": "never"}))["text"] == "Saved."
    assert api.seen[0].json == json.loads(arguments)
