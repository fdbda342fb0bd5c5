"""A script that speaks chat completions, so that the demo needs no key. It is no model: it matches keywords."""

import json
import re
import secrets
import time
from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter
from fastapi.responses import JSONResponse, Response, StreamingResponse

from gateway.cli.demo.references import Unclear, orders_in, resolve
from gateway.core.messages import Json

MODEL = "scripted-stand-in"

_HELP = "I am a script, not a model. Ask about your orders, about order A-1042, for a refund of one, or for prices."

router = APIRouter()


@router.get("/models")
async def models() -> Json:
    return {"object": "list", "data": [{"id": MODEL, "object": "model", "created": 0, "owned_by": "toolway"}]}


@router.post("/chat/completions")
async def complete(request: Json) -> Response:
    message = _next_message(request)
    finish = "tool_calls" if "tool_calls" in message else "stop"
    envelope = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": MODEL}
    if request.get("stream"):
        return StreamingResponse(_stream(envelope, message, finish), media_type="text/event-stream")
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return JSONResponse({**envelope, "object": "chat.completion", "choices": [choice]})


def _next_message(request: Json) -> Json:
    messages = request["messages"]
    asked = max((index for index, message in enumerate(messages) if message.get("role") == "user"), default=0)
    since = messages[asked + 1 :]
    offered = {tool.get("function", {}).get("name") for tool in request.get("tools") or []}
    said = [str(message.get("content")) for message in messages[:asked] if message.get("role") in ("user", "assistant")]
    try:
        question = resolve(str(messages[asked].get("content")), (text for text in said if text != _HELP))
    except Unclear as unclear:
        return {"role": "assistant", "content": str(unclear)}
    rounds = ([call for call in calls if call[0] in offered] for calls in _plan(question))
    plan = list(filter(None, rounds))
    rounds_done = sum(message.get("role") == "assistant" for message in since)
    if rounds_done < len(plan) and request.get("tool_choice") != "none":
        return {"role": "assistant", "content": None, "tool_calls": [_call(*call) for call in plan[rounds_done]]}
    told = [_in_words(str(message.get("content"))) for message in since if message.get("role") == "tool"]
    return {"role": "assistant", "content": "\n".join(told) or _HELP}


def _plan(question: str) -> list[list[tuple[str, Json]]]:
    """The calls of each round, for any agent: first the lookups or sub-agents' tasks, and then any refund."""
    words = question.upper()
    first: list[tuple[str, Json]] = [("get_order", {"order_id": id}) for id in orders_in(words)]
    if not first and "ORDER" in words:
        first.append(("list_orders", {}))
    if first:
        first.append(("orders", {"task": question}))
    if re.search("PRICE|COST|STOCK|PRODUCT|SELL", words):
        first += [("search_products", {}), ("products", {"task": question})]
    refunded = orders_in(words.partition("REFUND")[2])[:1]
    return [first, [("refund_order", {"order_id": order}) for order in refunded]]


def _call(name: str, arguments: Json) -> Json:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}


def _in_words(result: str) -> str:
    try:
        data: Any = json.loads(result)
    except ValueError:
        return result
    return "\n".join(map(_sentence, data if isinstance(data, list) else [data]))


def _sentence(data: object) -> str:
    match data:
        case {"refund_id": refund, "order_id": order, "refunded": amount}:
            return f"I refunded {amount} for order {order} (refund {refund})."
        case {"id": order, "item": item, "status": status, **rest}:
            return f"Order {order} ({item}): {status}" + (f", delivery date {rest['delivery']}." if rest else ".")
        case {"name": name, "price": price, "in_stock": stock}:
            return f"{name}: {price}, {stock} in stock."
    return json.dumps(data)


def _stream(envelope: Json, message: Json, finish: str) -> Iterator[str]:
    deltas: list[Json] = [{"role": "assistant"}]
    deltas += [{"content": word} for word in re.findall(r"\S+\s*", message["content"] or "")]
    deltas += [{"tool_calls": [{"index": index, **call}]} for index, call in enumerate(message.get("tool_calls", []))]
    for delta in [*deltas, {}]:
        choice = {"index": 0, "delta": delta, "finish_reason": None if delta else finish}
        yield f"data: {json.dumps({**envelope, 'object': 'chat.completion.chunk', 'choices': [choice]})}\n\n"
    yield "data: [DONE]\n\n"
