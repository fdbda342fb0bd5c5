"""The OpenAI SDK works with a gateway as it does with its provider."""

import openai

from tests.harness.gateway import QUESTION
from tests.harness.rounds import chunk, fragment
from tests.providers.helpers import stream_of, text_of


def test_with_no_tools_the_sdk_cannot_tell_the_gateway_from_the_upstream(serve, model):
    def logprobs(token):
        return {"logprobs": {"content": [{"token": token, "logprob": -0.5, "bytes": None, "top_logprobs": []}]}}

    signed = {"type": "function", "extra_content": {"google": {"thought_signature": "sig"}}}
    usage = {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3, "cost": 0.5}
    chunks = [
        chunk({"role": "assistant", "content": ""}),
        chunk({"role": "assistant", "content": "B"}, choice={"index": 1}),
        chunk({"reasoning_content": "hm"}),
        chunk({"content": "A"}, choice=logprobs("A")),
        chunk({"content": "a"}, choice=logprobs("a")),
        fragment("mine", "{}", id="a", index=0, **signed),
        chunk({}, "stop", choice={"index": 1}),
        chunk({}, "tool_calls"),
        chunk(usage=usage) | {"choices": []},
    ]
    model.script(stream_of(*(each | {"system_fingerprint": "fp"} for each in chunks)))
    request = {"model": "m", "messages": QUESTION, "n": 2, "stream_options": {"include_usage": True}, "seed": 3}
    request["tools"] = [{"type": "function", "function": {"name": "mine", "strict": True}}]

    def answer(client):
        with client.chat.completions.stream(**request) as events:
            events.until_done()
            return events.current_completion_snapshot.to_dict(exclude_none=True)

    client = serve().client()
    assert answer(client) == answer(client.with_options(base_url=model.base_url))
    assert model.requests[0] == model.requests[1]


EMBEDDINGS = {"data": [{"index": 0, "embedding": [0.5]}], "usage": {"prompt_tokens": 2, "total_tokens": 2}}


def test_an_azure_client_needs_only_its_endpoint_changed(serve, model):
    model.on("POST /v1/embeddings", EMBEDDINGS)
    secret = "gateway-key-0123456789abcdef"
    gateway = serve(models={"prod": "up/big"}, keys={"app": {"secret": secret}})
    http = openai.DefaultHttpxClient(verify=False, trust_env=False)
    with openai.AzureOpenAI(
        azure_endpoint=gateway.url, api_key=secret, api_version="2024-10-21", http_client=http
    ) as azure:
        assert text_of(list(azure.chat.completions.create(model="prod", messages=QUESTION, stream=True))) == "Hello."
        assert azure.embeddings.create(model="prod", input="hi").usage.total_tokens == 2
    assert [request["model"] for request in model.requests] == ["big", "big"]
    assert not any(secret in str(seen.headers) or seen.query for seen in model.seen)
