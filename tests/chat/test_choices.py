"""A replay of a request with n > 1 has every choice, however the first answer and the replay are delivered."""

import pytest

from tests.harness.backend import streamed
from tests.harness.gateway import QUESTION
from tests.harness.model import call, event, pieces

ENVELOPE = {"id": "chatcmpl-1", "created": 1, "model": "m"}
PICKED = call("pick_colour", shade="dark")
CHOICES = [("The first.", [], "stop"), ("The second.", [PICKED], "tool_calls"), ("The thi", [], "length")]


def three_choices(seen):
    whole, chunks = [], []
    for index, (text, made, finish) in enumerate(CHOICES):
        message = {"role": "assistant", "content": text, **({"tool_calls": made} if made else {})}
        whole.append({"index": index, "message": message, "finish_reason": finish})
        deltas = [{"role": "assistant"}, *({"content": piece} for piece in pieces(text))]
        deltas += [{"tool_calls": [each | {"index": 0}]} for each in made]
        chunks += [(step, {"index": index, "delta": delta}) for step, delta in enumerate(deltas)]
        chunks.append((len(deltas), {"index": index, "delta": {}, "finish_reason": finish}))
    if not seen.json.get("stream"):
        return {**ENVELOPE, "object": "chat.completion", "choices": whole}
    chunks.sort(key=lambda numbered: numbered[0])
    events = (event({**ENVELOPE, "object": "chat.completion.chunk", "choices": [choice]}) for _, choice in chunks)
    return streamed(*events, b"data: [DONE]\n\n")


def choices(gateway, stream):
    fields = {"model": "m", "messages": QUESTION, "n": 3, "extra_headers": {"idempotency-key": "k"}}
    if stream:
        with gateway.client().chat.completions.stream(**fields) as events:
            completion = events.until_done().current_completion_snapshot
    else:
        completion = gateway.ask(**fields)
    return [
        (each.message.content, [made.function.arguments for made in each.message.tool_calls or ()], each.finish_reason)
        for each in completion.choices
    ]


@pytest.mark.parametrize("streamed_first", [False, True])
def test_a_replay_keeps_all_choices(serve, model, streamed_first):
    gateway = serve()
    model.script(three_choices)
    expected = [(text, [each["function"]["arguments"] for each in made], finish) for text, made, finish in CHOICES]
    for stream in (streamed_first, True, False):
        assert choices(gateway, stream) == expected
    assert len(model.seen) == 1
