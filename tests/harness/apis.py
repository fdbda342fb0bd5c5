"""The scripted model behind each of the three APIs. All take the same scripts, and refuse what the real API refuses.

`model.heard()` gives a request in one form for all three: a list of ("system" | "user" | "assistant", text),
("call", name, arguments), ("result", text), ("image", url) and ("reasoning", text).
"""

import hashlib
import itertools
import json
import re

from aiohttp import web
from anthropic.types import Message, MessageCreateParams, RawMessageStreamEvent
from openai.types.chat import CompletionCreateParams
from openai.types.responses import Response, ResponseCreateParams, ResponseStreamEvent

from tests.harness.backend import streamed
from tests.harness.model import Model, chat_reply, pieces
from tests.harness.sdk_types import checked_reply, request_faults

_serial = itertools.count(1)


class Refused(Exception):
    pass


def _require(condition, message):
    if not condition:
        raise Refused(message)


def _sign(*signed):
    return hashlib.sha256(json.dumps(signed, sort_keys=True).encode()).hexdigest()


def _counts(usage):
    details = usage.get("prompt_tokens_details", {})
    reasoning = usage.get("completion_tokens_details", {}).get("reasoning_tokens", 0)
    cached, written = details.get("cached_tokens", 0), details.get("cache_write_tokens", 0)
    return usage["prompt_tokens"], usage["completion_tokens"], cached, written, reasoning


def frames(events):
    return [f"event: {event['type']}\ndata: {json.dumps(event, ensure_ascii=False)}\n\n".encode() for event in events]


class _CheckedModel(Model):
    def __init__(self):
        super().__init__(self.path, self._reply)
        self.refusals = []
        self.secret = str(next(_serial))  # signs reasoning: change it, and what was signed before is refused

    def _answer(self, seen):
        try:
            faults = request_faults(self.typed_part(seen.json), self.request_type)
            _require(not faults, "; ".join(faults))
            self.check(seen)
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return self.error(400, str(refusal))
        return super()._answer(seen)

    async def _reply(self, say, seen):
        whole = checked_reply(self.whole(say, seen.json), self.reply_type)
        if not seen.json.get("stream"):
            if say.pause:
                await say.pause.wait()
            return whole
        sent = frames(checked_reply(event, self.event_type) for event in self.events(whole))
        return streamed(
            *sent[: -self.closing_events], *([say.pause] if say.pause else []), *sent[-self.closing_events :]
        )

    def typed_part(self, request):
        return request

    def error(self, status, message):
        return web.json_response({"error": {"message": message, "type": "invalid_request_error"}}, status=status)

    @property
    def upstreams(self):
        """The `upstreams` of a gateway in front of this model."""
        return {"up": {"base_url": self.base_url, "api": self.api}}

    def heard(self, request=-1):
        return list(self.transcript(self.requests[request]))

    def results(self, request=-1):
        return [entry[1] for entry in self.heard(request) if entry[0] == "result"]

    def tools(self, request=-1):
        """Each function on offer, by its name."""
        return {
            tool.get("function", tool)["name"]: tool.get("function", tool)
            for tool in self.requests[request].get("tools", ())
        }


class ChatModel(_CheckedModel):
    api, path, request_type = "chat", "/v1/chat/completions", CompletionCreateParams

    async def _reply(self, say, seen):
        return await chat_reply(say, seen)

    def typed_part(self, request):
        """The request without `reasoning_content`, which DeepSeek accepts but the SDK's types lack."""
        plain = [
            {key: message[key] for key in message.keys() - {"reasoning_content"}} for message in request["messages"]
        ]
        return request | {"messages": plain}

    def check(self, seen):
        unanswered = []
        for message in seen.json["messages"]:
            if message["role"] == "tool":
                _require(message["tool_call_id"] in unanswered, "A tool message answers no call.")
                unanswered.remove(message["tool_call_id"])
            else:
                _require(not unanswered, "A call has no result.")
                unanswered = [made["id"] for made in message.get("tool_calls", ())]
        _require(not unanswered, "A call has no result.")

    def transcript(self, request):
        for message in request["messages"]:
            role = {"developer": "system", "tool": "result"}.get(message["role"], message["role"])
            if message.get("reasoning_content"):
                yield "reasoning", message["reasoning_content"]
            content = message.get("content") or []
            for part in [{"text": content}] if isinstance(content, str) else content:
                yield (role, part["text"]) if "text" in part else ("image", part["image_url"]["url"])
            for made in message.get("tool_calls", ()):
                yield "call", made["function"]["name"], json.loads(made["function"]["arguments"])


class ResponsesModel(_CheckedModel):
    api, path, closing_events = "responses", "/v1/responses", 1
    request_type, reply_type, event_type = ResponseCreateParams, Response, ResponseStreamEvent

    def check(self, seen):
        request = seen.json
        _require(request["store"] is False, "This account stores nothing.")
        items = request["input"]
        ids = [item["call_id"] for item in items if item["type"].endswith("_call") and item["type"] != "mcp_call"]
        answered = [item["call_id"] for item in items if item["type"].endswith("_call_output")]
        _require(len(set(ids)) == len(ids) and all(len(id) <= 64 for id in ids), "Invalid 'call_id'.")
        _require(sorted(ids) == sorted(answered), "No tool output found for function call.")
        for item, following in itertools.pairwise([*items, {}]):
            if item["type"] == "reasoning":
                genuine = item.get("encrypted_content") == _sign(self.secret, item["id"])
                _require(genuine, f"The encrypted content for item {item['id']} could not be verified.")
                _require(
                    "id" in following, "Item of type 'reasoning' was provided without its required following item."
                )

    def whole(self, say, request):
        output = []
        if say.reasoning is not None:
            id = f"rs_{next(_serial)}"
            summary = [{"type": "summary_text", "text": say.reasoning}] if say.reasoning else []
            encrypted = _sign(self.secret, id) if "reasoning.encrypted_content" in request.get("include", ()) else None
            output.append({"type": "reasoning", "id": id, "summary": summary, "encrypted_content": encrypted})
        if say.text:
            content = [{"type": "output_text", "text": say.text, "annotations": []}]
            head = {"type": "message", "id": f"msg_{next(_serial)}", "role": "assistant", "status": "completed"}
            output.append(head | {"content": content})
        for made in say.calls:
            head = {"type": "function_call", "id": f"fc_{next(_serial)}", "call_id": made["id"], "status": "completed"}
            output.append(head | made["function"])
        cut = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(say.finish)
        prompt, completion, cached, written, reasoning = _counts(say.usage)
        return {
            "id": f"resp_{next(_serial)}",
            "object": "response",
            "created_at": 1,
            "model": request["model"],
            "status": "incomplete" if cut else "completed",
            "error": None,
            "incomplete_details": cut and {"reason": cut},
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": request.get("tool_choice", "auto"),
            "tools": request.get("tools", []),
            "usage": {
                "input_tokens": prompt,
                "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written},
                "output_tokens": completion,
                "output_tokens_details": {"reasoning_tokens": reasoning},
                "total_tokens": prompt + completion,
            },
        }

    def events(self, whole):
        for number, (kind, fields) in enumerate(self._event_fields(whole)):
            yield {"type": f"response.{kind}", "sequence_number": number, **fields}

    def _event_fields(self, whole):
        begun = whole | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        yield from [("created", {"response": begun}), ("in_progress", {"response": begun})]
        for index, item in enumerate(whole["output"]):
            at = {"output_index": index, "item_id": item["id"]}
            blank = {"reasoning": {"summary": [], "encrypted_content": "unfinished"}, "message": {"content": []}}
            yield (
                "output_item.added",
                {"output_index": index, "item": item | blank.get(item["type"], {"arguments": ""})},
            )
            for part in item.get("summary", ()):
                at["summary_index"] = 0
                yield "reasoning_summary_part.added", at | {"part": part | {"text": ""}}
                yield from (("reasoning_summary_text.delta", at | {"delta": piece}) for piece in pieces(part["text"]))
                yield "reasoning_summary_text.done", at | {"text": part["text"]}
            for part in item.get("content", ()):
                at["content_index"] = 0
                yield "content_part.added", at | {"part": part | {"text": ""}}
                yield from (
                    ("output_text.delta", at | {"delta": text, "logprobs": []}) for text in pieces(part["text"])
                )
                yield "output_text.done", at | {"text": part["text"], "logprobs": []}
                yield "content_part.done", at | {"part": part}
            if "arguments" in item:
                yield from (
                    ("function_call_arguments.delta", at | {"delta": text}) for text in pieces(item["arguments"])
                )
                yield "function_call_arguments.done", at | {"arguments": item["arguments"], "name": item["name"]}
            yield "output_item.done", {"output_index": index, "item": item}
        yield whole["status"], {"response": whole}

    def transcript(self, request):
        for item in request["input"]:
            if item["type"] == "reasoning":
                yield "reasoning", "".join(part["text"] for part in item["summary"])
            elif item["type"] == "function_call":
                yield "call", item["name"], json.loads(item["arguments"])
            else:
                role = item.get("role", "result").replace("developer", "system")
                content = item.get("content", item.get("output"))
                for part in [{"text": content}] if isinstance(content, str) else content:
                    yield (role, part["text"]) if "text" in part else ("image", part["image_url"])


def _without_cache_marks(value):
    if isinstance(value, dict):
        return {
            key: _without_cache_marks(item) for key, item in value.items() if key not in ("cache_control", "signature")
        }
    return [_without_cache_marks(item) for item in value] if isinstance(value, list) else value


class AnthropicModel(_CheckedModel):
    api, path, closing_events = "anthropic", "/v1/messages", 2
    request_type, reply_type, event_type = MessageCreateParams, Message, RawMessageStreamEvent

    def error(self, status, message):
        error = {"type": "invalid_request_error", "message": message}
        return web.json_response({"type": "error", "error": error}, status=status)

    def _signature(self, request, messages, thinking):
        """Binds a thinking block to the system prompt, tools and earlier messages, as the newest models do."""
        before = [[block for block in message["content"] if block["type"] != "thinking"] for message in messages]
        return _sign(self.secret, thinking, _without_cache_marks([request.get("system"), request.get("tools"), before]))

    def check(self, seen):
        request = seen.json
        _require(seen.headers.get("anthropic-version") in ("2023-06-01", "2026-10-21"), "anthropic-version: required")
        _require(seen.body.count(b'"cache_control"') <= 4, "A maximum of 4 blocks with cache_control may be provided.")
        _require("tools" in request or "tool_choice" not in request, "tool_choice may only be specified with tools")
        ids, unanswered, opening = [], [], None
        for at, message in enumerate(request["messages"]):
            blocks = message["content"]
            _require(blocks and all(block.get("text", "x").strip() for block in blocks), "content must not be empty")
            results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            leading = all(block["type"] == "tool_result" for block in blocks[: len(results)])
            _require(leading and sorted(results) == sorted(unanswered), "tool_use ids were found without tool_result")
            unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
            ids += unanswered
            if message["role"] == "assistant":
                opening = opening or blocks[0]["type"]
            elif not results:
                opening = None
            for block in blocks:
                if block["type"] == "thinking":
                    genuine = block["signature"] == self._signature(
                        request, request["messages"][:at], block["thinking"]
                    )
                    _require(genuine, f"messages.{at}.content.0: Invalid `signature` in `thinking` block.")
        _require(not unanswered, "tool_use ids were found without tool_result")
        _require(len(set(ids)) == len(ids) and all(re.fullmatch(r"[\w-]+", id, re.A) for id in ids), "bad tool_use id")
        if budget := request.get("thinking", {}).get("budget_tokens"):
            _require(budget < request["max_tokens"], "max_tokens must be greater than thinking.budget_tokens")
            _require(opening in (None, "thinking"), "Expected `thinking` or `redacted_thinking`.")

    def whole(self, say, request):
        content = []
        if say.reasoning is not None:
            signature = self._signature(request, request["messages"], say.reasoning)
            content.append({"type": "thinking", "thinking": say.reasoning, "signature": signature})
        if say.text:
            content.append({"type": "text", "text": say.text})
        for made in say.calls:
            arguments = made["function"]["arguments"]
            input = {} if say.finish == "length" else json.loads(arguments)
            content.append({"type": "tool_use", "id": made["id"], "name": made["function"]["name"], "input": input})
        usual = "tool_use" if say.calls else "end_turn"
        prompt, completion, cached, written, reasoning = _counts(say.usage)
        return {
            "id": f"msg_{next(_serial)}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": content,
            "stop_reason": {"length": "max_tokens", "content_filter": "refusal"}.get(say.finish, say.finish or usual),
            "usage": {
                "input_tokens": prompt - cached - written,
                "cache_read_input_tokens": cached,
                "cache_creation_input_tokens": written,
                "output_tokens": completion,
                "output_tokens_details": {"thinking_tokens": reasoning},
            },
        }

    def events(self, whole):
        usage = whole["usage"]
        begun = {
            "content": [],
            "stop_reason": None,
            "usage": usage | {"output_tokens": 1, "output_tokens_details": None},
        }
        yield {"type": "message_start", "message": whole | begun}
        for index, block in enumerate(whole["content"]):
            if block["type"] == "text":
                blank, deltas = {"text": ""}, [{"type": "text_delta", "text": text} for text in pieces(block["text"])]
            elif block["type"] == "thinking":
                blank = {"thinking": "", "signature": ""}
                deltas = [{"type": "thinking_delta", "thinking": text} for text in pieces(block["thinking"])]
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            else:
                written = (
                    json.dumps(block["input"], separators=(",", ":"), ensure_ascii=False) if block["input"] else ""
                )
                blank = {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": text} for text in ["", *pieces(written)]]
            yield {"type": "content_block_start", "index": index, "content_block": block | blank}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        output = {name: usage[name] for name in ("output_tokens", "output_tokens_details")}
        yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": output}
        yield {"type": "message_stop"}

    def transcript(self, request):
        yield from self._blocks("system", request.get("system", ()))
        for message in request["messages"]:
            yield from self._blocks(message["role"], message["content"])

    def _blocks(self, role, blocks):
        for block in [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks:
            match block:
                case {"type": "text", "text": text}:
                    yield role, text
                case {"type": "thinking", "thinking": text}:
                    yield "reasoning", text
                case {"type": "tool_use", "name": name, "input": input}:
                    yield "call", name, input
                case {"type": "tool_result"}:
                    yield from self._blocks("result", block.get("content", ()))
                case {"type": "image", "source": source}:
                    yield "image", source.get("url") or f"data:{source['media_type']};base64,{source['data']}"


MODELS = {model.api: model for model in (ChatModel, ResponsesModel, AnthropicModel)}
