"""A client of each of the three APIs, on its official SDK. All take the same request, and give the same Answer.

A request has chat's fields. Every reply and event is checked against the SDK's types, and a stream must add up
to what the SDK's own helper makes of it.
"""

import json
from dataclasses import dataclass

import anthropic
import openai
from anthropic.types.beta import BetaMessage, BetaRawMessageStreamEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent

from tests.harness import responses
from tests.harness.gateway import QUESTION, fold
from tests.harness.sdk_types import checked_reply


@dataclass
class Answer:
    texts: list  # of each round that had any
    finish: str
    calls: list  # to the client's tools: id, name and arguments
    ran: list  # the name of each server call, and whether it succeeded
    usage: tuple  # all input tokens, the cached ones, all output tokens, and those of reasoning
    reasoning: str
    echo: list  # what the client adds to its history

    @property
    def text(self):
        return " ".join(self.texts)


class Caller:
    errors = openai

    def __init__(self, gateway, stream, key="unused"):
        self.gateway, self.stream, self.key = gateway, stream, key

    def answered(self, answer, result):
        """The history that follows an answer, once the client has run its calls."""
        return [*answer.echo, *self.results([made["id"] for made in answer.calls], result)]


class ChatCaller(Caller):
    api = "chat"

    def __call__(self, messages=QUESTION, schema=None, **fields):
        if schema:
            fields["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        if self.stream:
            chunks = self.gateway.ask(
                self.key, messages=messages, stream=True, stream_options={"include_usage": True}, **fields
            )
            choices = [
                each for chunk in chunks for each in checked_reply(chunk.to_dict(), ChatCompletionChunk)["choices"]
            ]
            got, reasoning = fold(chunks), "".join(each["delta"].get("reasoning_content", "") for each in choices)
        else:
            whole = checked_reply(self.gateway.ask(self.key, messages=messages, **fields).to_dict(), ChatCompletion)
            [choice] = whole["choices"]
            message, reasoning = choice["message"], choice["message"].get("reasoning_content", "")
            got = {"text": message["content"] or "", "finish": choice["finish_reason"], "usage": whole["usage"]}
            got["calls"] = [{"id": made["id"], **made["function"]} for made in message.get("tool_calls", ())]
            got["ran"] = whole.get("server_tool_calls", [])
        made = [
            {"id": each["id"], "type": "function", "function": {"name": each["name"], "arguments": each["arguments"]}}
            for each in got["calls"]
        ]
        usage = got["usage"]
        cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
        thought = usage.get("completion_tokens_details", {}).get("reasoning_tokens", 0)
        return Answer(
            got["text"].split("\n\n") if got["text"] else [],
            got["finish"],
            got["calls"],
            [(entry["name"], entry["status"] in ("ok", "duplicate")) for entry in got["ran"]],
            (usage["prompt_tokens"], cached, usage["completion_tokens"], thought),
            reasoning,
            [{"role": "assistant", "content": got["text"] or None} | ({"tool_calls": made} if made else {})],
        )

    def images(self, urls):
        return [{"type": "image_url", "image_url": {"url": url}} for url in urls]

    def results(self, ids, result):
        return [{"role": "tool", "tool_call_id": id, "content": result} for id in ids]


class ResponsesCaller(Caller):
    api = "responses"

    def __call__(self, messages=QUESTION, model="m", tools=(), tool_choice=None, schema=None, **fields):
        fields |= {"model": model, "input": messages, "store": False, "include": ["reasoning.encrypted_content"]}
        if tools:
            fields["tools"] = [{"type": "function", "strict": False, **tool["function"]} for tool in tools]
        if tool_choice:
            named = isinstance(tool_choice, dict)
            fields["tool_choice"] = {"type": "function", **tool_choice["function"]} if named else tool_choice
        if schema:
            fields["text"] = {"format": {"type": "json_schema", "name": "answer", "schema": schema}}
        create = self.gateway.client(self.key).responses.create
        whole = self._folded(create(**fields, stream=True)) if self.stream else create(**fields).to_dict()
        output, usage = checked_reply(whole, Response)["output"], whole["usage"]
        items = {kind: [item for item in output if item["type"] == kind] for kind in {item["type"] for item in output}}
        made = [{**item, "id": item["call_id"]} for item in items.get("function_call", ())]
        cut = (whole["incomplete_details"] or {}).get("reason", "").replace("max_output_tokens", "length")
        thoughts = [
            part for item in items.get("reasoning", ()) for part in item["summary"] or item.get("content") or ()
        ]
        return Answer(
            ["".join(part["text"] for part in item["content"]) for item in items.get("message", ())],
            cut or ("tool_calls" if made else "stop"),
            made,
            [(item["name"], item["status"] == "completed") for item in items.get("mcp_call", ())],
            (
                usage["input_tokens"],
                usage["input_tokens_details"]["cached_tokens"],
                usage["output_tokens"],
                usage["output_tokens_details"]["reasoning_tokens"],
            ),
            "".join(part["text"] for part in thoughts),
            output,
        )

    def _folded(self, stream):
        whole = responses.fold([checked_reply(event.to_dict(), ResponseStreamEvent) for event in stream])
        if whole["status"] == "failed":
            raise openai.APIError(whole["error"]["message"], stream.response.request, body=whole["error"])
        return whole

    def images(self, urls):
        return [{"type": "input_image", "image_url": url, "detail": "auto"} for url in urls]

    def results(self, ids, result):
        return [{"type": "function_call_output", "call_id": id, "output": result} for id in ids]


class MessagesCaller(Caller):
    api, errors = "anthropic", anthropic
    FINISHES = (
        ("end_turn", "stop"),
        ("tool_use", "tool_calls"),
        ("max_tokens", "length"),
        ("refusal", "content_filter"),
    )

    def __call__(self, messages=QUESTION, tools=(), tool_choice=None, schema=None, user=None, **fields):
        if messages[0]["role"] == "system":
            fields["system"], messages = messages[0]["content"], messages[1:]
        if tools:
            functions = [tool["function"] for tool in tools]
            fields["tools"] = [{"name": each["name"], "input_schema": each["parameters"]} for each in functions]
        if tool_choice:
            named = isinstance(tool_choice, dict)
            fields["tool_choice"] = {"type": "tool", **tool_choice["function"]} if named else {"type": "any"}
        if schema:
            fields["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        if user:
            fields["metadata"] = {"user_id": user}
        whole = self.message(messages=messages, thinking={"type": "adaptive"}, **fields)
        content, usage = whole["content"], whole["usage"]
        blocks = {
            kind: [each for each in content if each["type"] == kind] for kind in {each["type"] for each in content}
        }
        failed = {each["tool_use_id"]: each["is_error"] for each in blocks.get("mcp_tool_result", ())}
        cached = usage["cache_read_input_tokens"]
        return Answer(
            [each["text"] for each in blocks.get("text", ())],
            dict(self.FINISHES)[whole["stop_reason"]],
            [{**each, "arguments": json.dumps(each["input"])} for each in blocks.get("tool_use", ())],
            [(each["name"], not failed[each["id"]]) for each in blocks.get("mcp_tool_use", ())],
            (
                usage["input_tokens"] + cached + usage["cache_creation_input_tokens"],
                cached,
                usage["output_tokens"],
                usage["output_tokens_details"]["thinking_tokens"],
            ),
            "".join(each["thinking"] for each in blocks.get("thinking", ())),
            [{"role": "assistant", "content": content}],
        )

    @property
    def sdk(self):
        return self.gateway.anthropic(self.key).beta.messages

    def message(self, **fields):
        """Sends a request with the Messages API's own fields, and returns the message."""
        fields = {"model": "m", "max_tokens": 4000, "messages": QUESTION, **fields}
        if not self.stream:
            return checked_reply(self.sdk.create(**fields).to_dict(), BetaMessage)
        order = []
        with self.sdk.stream(**fields) as stream:
            for event in stream:
                if event.type.startswith(("message_", "content_block_")):
                    checked_reply(event.to_dict(warnings=False), BetaRawMessageStreamEvent)
                    step = event.type.removeprefix("content_block_"), getattr(event, "index", None)
                    order += [step] if step[0] != "delta" or step[1] != order[-1][1] else []
            whole = stream.get_final_message().to_dict(warnings=False)
        blocks = [(step, index) for index in range(len(whole["content"])) for step in ("start", "stop")]
        assert order == [("message_start", None), *blocks, ("message_delta", None), ("message_stop", None)]
        whole["content"] = [{name: each[name] for name in each.keys() - {"parsed_output"}} for each in whole["content"]]
        return checked_reply(whole, BetaMessage)

    def images(self, urls):
        inline = {"type": "base64", "media_type": "image/png"}
        sources = [inline | {"data": url.split(",")[1]} if "," in url else {"type": "url", "url": url} for url in urls]
        return [{"type": "image", "source": source} for source in sources]

    def results(self, ids, result):
        return [
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result} for id in ids]}
        ]


CALLERS = {caller.api: caller for caller in (ChatCaller, ResponsesCaller, MessagesCaller)}
