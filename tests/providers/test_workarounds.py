"""What only some models refuse, in the providers' own words, through a real gateway and the OpenAI SDK."""

import json
from contextlib import closing

import openai
import pytest
from aiohttp import web

from tests.harness.apis import ResponsesModel
from tests.harness.gateway import fold
from tests.harness.model import Model, Say, call, calls
from tests.providers.helpers import NO_FORCING, ask, failure, invalid, refuse, text_of

USE_RESPONSES = (
    "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)


@pytest.fixture
def current_openai():
    """Takes tools on chat completions only with reasoning off, and never `max_tokens`."""

    def chat_reply(seen):
        if "max_tokens" in seen.json:
            return invalid("Unsupported parameter: 'max_tokens' is not supported with this model.", "max_tokens")
        if "tools" in seen.json and seen.json.get("reasoning_effort") != "none":
            return invalid(USE_RESPONSES, "reasoning_effort")
        return "From chat."

    with closing(ResponsesModel()) as model, closing(Model()) as chat:
        chat.script(chat_reply)
        model.on("POST /v1/chat/completions", chat.routes["POST /v1/chat/completions"])
        yield model
    assert model.refusals == []


@pytest.mark.parametrize("profile", ["openai", "generic"])
def test_tools_go_through_responses_and_all_else_stays_on_chat(current_openai, serve_for, profile):
    model = current_openai
    gateway = serve_for(model, profile=profile)
    model.script(Say(calls=[call("find", {"$filter": "open", "top": 1})], reasoning="Look."), "Order A.")
    assert gateway.ask(max_tokens=500).choices[0].message.content == "Order A."
    assert "A" in model.results()[0] and model.requests[-1]["max_output_tokens"] == 500

    asked = len(model.seen)
    assert fold(gateway.ask(stream=True))["text"] == "Order A."
    assert len(model.seen) == asked + 1

    for fields in ({"reasoning_effort": "none"}, {"extra_body": {"server_tools": []}}):
        assert gateway.ask(logprobs=True, max_tokens=9, **fields).choices[0].message.content == "From chat."
        assert (model.requests[-1]["logprobs"], model.requests[-1]["max_completion_tokens"]) == (True, 9)
    with pytest.raises(openai.BadRequestError, match="logprobs"):
        gateway.ask(logprobs=True)


@pytest.mark.parametrize(
    ("message", "refused", "sent", "accepted"),
    [
        (
            "Unsupported value: 'temperature' does not support 0 with this model.",
            {"temperature": 0},
            set(),
            {"temperature": 0, "reasoning_effort": "none"},
        ),
        (
            "`temperature` and `top_p` cannot both be specified for this model. Please use only one.",
            {"temperature": 0, "top_p": 0.5},
            {"temperature"},
            {"top_p": 0.5},
        ),
        ('Invalid JSON payload received. Unknown name "seed": Cannot find field.', {"seed": 1}, set(), {"top_p": 0.5}),
    ],
)
def test_a_refused_sampling_field_is_left_out_only_where_it_is_refused(
    model, serve_for, message, refused, sent, accepted
):
    model.script(invalid(message), "Fine.")
    gateway = serve_for(model)
    for fields in (refused, refused, accepted):
        gateway.ask(**fields)
    assert [request.keys() & refused.keys() for request in model.requests[1:3]] == [sent, sent]
    assert model.requests[3].items() >= accepted.items()


def test_fields_for_another_provider_on_the_route_are_left_out_together(model, serve_for):
    refusals = {"thinking": "Unknown parameter: 'thinking'.", "reasoning": "reasoning: Extra inputs are not permitted"}
    model.script(lambda seen: next((invalid(refusals[name]) for name in refusals if name in seen.json), "Fine."))
    gateway = serve_for(model)
    answer = gateway.ask(extra_body={"thinking": {"type": "adaptive"}, "reasoning": {"effort": "low"}})
    assert answer.choices[0].message.content == "Fine."
    gateway.client().responses.create(model="m", input="Hi", reasoning={"effort": "low"})
    assert model.requests[-1]["reasoning_effort"] == "low"


@pytest.mark.parametrize(("status", "start"), [(400, ""), (500, "\n----\nWhile executing ...\nJinja Exception: ")])
def test_a_model_that_takes_one_system_message_gets_one(serve, model, status, start):
    refusal = f"{start}System message must be at the beginning."
    model.script(refuse(status, refusal), "Fine.")
    gateway = serve(agents={"support": {"model": "m", "instructions": "Be brief."}})
    parts = [{"type": "text", "text": text} for text in ("Be kind.", "Be fair.")]
    said = [("developer", parts), ("user", "Hi"), ("system", "It is noon.")]
    for _ in range(2):
        gateway.ask(model="support", messages=[{"role": role, "content": content} for role, content in said])
    sent = [[(message["role"], message["content"]) for message in request["messages"]] for request in model.requests]
    assert sent[0] == [("system", "Be brief."), *said]
    assert sent[1:] == [[("system", "Be brief.\n\nBe kind.\n\nBe fair."), ("user", "Hi"), ("user", "It is noon.")]] * 2


def test_a_model_that_reads_only_text_is_told_of_a_tools_image_but_never_loses_a_users(model, serve_for, api):
    def text_only(seen):
        if b"image_url" in seen.body:
            return invalid("Invalid content type. image_url is only supported by certain models.")
        return "Done." if seen.json["messages"][1:] else calls(call("refund", id="A"))

    api.on("POST /refunds", web.Response(body=b"\x89PNG\r\n\x1a\n", content_type="image/png"))
    model.script(text_only)
    gateway = serve_for(model)
    assert gateway.ask().choices[0].message.content == "Done."
    assert "cannot see" in model.results()[0]
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
    with pytest.raises(openai.BadRequestError, match="image_url"):
        gateway.ask(messages=[{"role": "user", "content": [picture]}])


@pytest.mark.parametrize(("required", "strict"), [(["a"], True), ([], None)])
def test_a_messages_clients_format_is_strict_if_openai_would_accept_that(model, serve_for, required, strict):
    closed = {"type": "object", "additionalProperties": False}
    item = closed | {"properties": {"a": {"type": "string"}}, "required": required}
    schema = closed | {"properties": {"all": {"type": "array", "items": item}}, "required": ["all"]}
    request = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    serve_for(model).http.post("/v1/messages", json=request | {"output_config": {"format": {"schema": schema}}})
    assert model.requests[0]["response_format"]["json_schema"].get("strict") is strict


@pytest.mark.parametrize("quoted", [USE_RESPONSES, "`temperature` is deprecated for this model."])
def test_an_error_that_quotes_a_client_turns_on_no_workaround(model, serve_for, quoted):
    model.script(
        lambda seen: invalid(f"Invalid value: {quoted}") if seen.json.get("temperature") == quoted else "Fine."
    )
    gateway = serve_for(model)
    with pytest.raises(openai.BadRequestError):
        gateway.ask(temperature=quoted)
    gateway.ask(temperature=0.5)
    assert [request["temperature"] for request in model.requests] == [quoted, 0.5]


def test_a_refusal_is_recognized_through_openrouter(model, serve_for):
    raw = json.dumps({"type": "error", "error": {"type": "invalid_request_error", "message": NO_FORCING}})
    relayed = {"error": {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw}}}
    model.script(web.json_response(relayed, status=400), "Fine.")
    serve_for(model, profile="openrouter").ask(tool_choice="required")
    assert [request["tool_choice"] for request in model.requests] == ["required", "auto"]


async def test_a_configured_api_is_kept_and_the_error_says_how_to_change_it(router, model):
    model.script(refuse(400, "Function tools with reasoning_effort are not supported. Please use /v1/responses."))
    assert "remove `api`" in (await failure(router(api="chat"))).message


async def test_refused_stream_options_are_dropped_for_good(router, model):
    model.script(lambda seen: refuse(422, "Extra: stream_options") if "stream_options" in seen.json else "Fine.")
    routes = router()
    assert [(await ask(routes)).text for _ in range(2)] == ["Fine."] * 2
    assert ["stream_options" in request for request in model.requests] == [True, False, False]


async def test_a_passing_fault_that_quotes_the_request_does_not_switch_usage_off(router, model):
    model.script(refuse(500, "Connection reset. Request: {'stream_options': {'include_usage': True}}"), "Fine.")
    assert (await ask(router())).text == "Fine."
    assert ["stream_options" in request for request in model.requests] == [True, True]


@pytest.mark.parametrize("fields", [{"stream_options": {"odd": 1}}, {"stop": "stream_options"}])
async def test_no_client_can_switch_usage_off_for_the_others(router, model, fields):
    model.script(
        lambda seen: refuse(400, "Bad stream_options") if b"odd" in seen.body or "stop" in seen.json else "Fine."
    )
    routes = router()
    assert (await failure(routes, fields=fields)).status == 400
    assert (await ask(routes)).usage


def test_encrypted_reasoning_is_not_asked_for_again_once_it_is_refused(current_openai, serve_for):
    refusal = invalid("Encrypted content is not supported with this model.", "include")
    current_openai.script(lambda seen: refusal if "include" in seen.json else "Hi.")
    gateway = serve_for(current_openai, api="responses")
    assert text_of(gateway.ask()) == text_of(gateway.ask()) == "Hi."
    assert len(current_openai.seen) == 3
