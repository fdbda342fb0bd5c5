"""Asking through the Responses API, with every object and event checked against the official SDK's types."""

import json

from openai.types.responses import Response, ResponseStreamEvent

from tests.harness.sdk_types import checked_reply

PICK = {"type": "function", "name": "pick_colour", "parameters": {"type": "object", "properties": {}}, "strict": False}
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


def read_events(lines):
    name = None
    for line in lines:
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: "):
            event = checked_reply(json.loads(line.removeprefix("data: ")), ResponseStreamEvent)
            assert event["type"] == name
            yield event


def fold(events):
    """The final response of a whole stream. Checks what must hold for every stream."""
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["type"] for event in events].count("response.created") == 1
    assert events[0]["type"] == "response.created"
    assert [event for event in events if event["type"] in _ENDINGS] == events[-1:]
    assert len({event["response"]["id"] for event in events if "response" in event}) == 1
    ids, done, written = [], {}, {}
    for event in events:
        kind, index = event["type"], event.get("output_index")
        assert index not in done
        if kind == "response.output_item.added":
            assert index == len(ids)
            ids.append(event["item"]["id"])
        elif kind == "response.output_item.done":
            done[index] = event["item"]
        elif kind.endswith(".delta"):
            written[index] = written.get(index, "") + event["delta"]
        assert index is None or ids[index] == (event.get("item_id") or event["item"]["id"])
    response = events[-1]["response"]
    for index, item in enumerate(response["output"]):
        if item.get("status") != "incomplete":
            parts = item.get("summary") or item.get("content") or ()
            text = "".join(part.get("text") or part.get("refusal") for part in parts)
            arguments = item.get("arguments") if item["type"] != "tool_search_call" else ""  # which has no deltas
            assert written.get(index, "") == (text or arguments or item.get("input") or "")
            assert item == done[index]
    assert sorted(done) == list(range(len(ids))) == list(range(len(response["output"])))
    return response


def post(gateway, input="Where is my order?", key="unused", headers=(), **fields):
    headers = {"authorization": f"Bearer {key}", **dict(headers)}
    return gateway.http.post("/v1/responses", json={"model": "m", "input": input, **fields}, headers=headers)


def respond(gateway, input="Where is my order?", **fields):
    """The response, the same whether or not it was streamed."""
    reply = post(gateway, input, **fields)
    assert reply.status_code == 200, reply.text
    response = fold(list(read_events(reply.text.splitlines()))) if fields.get("stream") else reply.json()
    return checked_reply(response, Response)


def said(response):
    return [part["text"] for item in response["output"] if item["type"] == "message" for part in item["content"]]


def kinds(response):
    return [item["type"] for item in response["output"]]


def user(text):
    return {"role": "user", "content": text}


def output_for(item, text):
    return {"type": f"{item['type']}_output", "call_id": item["call_id"], "output": text}
