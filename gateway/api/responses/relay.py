"""Passes on what only a Responses upstream gives: items' ids, encrypted reasoning, and its own tools' work."""

import re

from gateway.api.responses.output import REFUSAL, SUMMARY, TEXT, WRITTEN, Output
from gateway.core.messages import Json, ModelResponse
from gateway.wire.fields import present
from gateway.wire.responses import API
from gateway.wire.responses.input import is_call

_is_event_name = re.compile(r"response\.[\w.]+").fullmatch


class Relay:
    def __init__(self, output: Output, calls: dict[str, Json], *, shows_text: bool) -> None:
        """`calls` is filled with the upstream's item for each tool call, by its `call_id`. ClientCalls shows those."""
        self._output = output
        self._calls = calls
        self._shows_text = shows_text
        self._hosted: dict[object, int] = {}  # the index of each open item of a provider's tool, by the upstream's id

    def show_event(self, event: Json) -> None:
        output, kind = self._output, event.get("type", "")
        if kind == "response.output_item.added":
            self._begin(event["item"])
        elif kind == "response.output_item.done":
            self._end(event["item"])
        elif kind in ("response.content_part.done", "response.reasoning_summary_part.added"):
            output.end_part(part if isinstance(part := event.get("part"), dict) else None)
        elif (index := self._hosted.get(event.get("item_id") or "")) is not None:
            fields = event | {"item_id": output.items[index]["id"], "output_index": index}
            if _is_event_name(kind):
                output.emit(kind, **fields)

    def show_response(self, response: ModelResponse) -> None:
        for block in response.provider_state[API]:
            if "call" in block:
                if block["call"] < len(response.calls):
                    self._calls[response.calls[block["call"]].id] = block["item"]
                continue
            self._begin(block)
            if block["type"] == "reasoning" or (block["type"] == "message" and self._shows_text):
                for part in block.get("summary") or block.get("content") or ():
                    kind = SUMMARY if block["type"] == "reasoning" else REFUSAL if part.get("refusal") else TEXT
                    self._output.write(kind, part.get(kind.field, ""))
                    self._output.end_part(part)
            self._end(block)

    def _begin(self, item: Json) -> None:
        output = self._output
        if is_call(item):
            self._calls[item.get("call_id", "")] = item
        elif item["type"] in WRITTEN:
            output.end_writing()
            output.announced = item
        else:
            self._hosted[item.get("id")] = output.add(item)

    def _end(self, item: Json) -> None:
        output = self._output
        if item["type"] == "reasoning":
            output.announced = item
            output.begin_writing("reasoning")  # which may have had no text to show
            output.end_writing(present(encrypted_content=item.get("encrypted_content"), content=item.get("content")))
        elif item["type"] == "message":
            output.end_part((item.get("content") or [None])[-1])
            output.end_writing(present(phase=item.get("phase"), status=item.get("status")))
        elif is_call(item):
            self._calls[item.get("call_id", "")] = item
        else:
            index = self._hosted.pop(item.get("id")) if item.get("id") in self._hosted else output.add(item)
            output.items[index] = {"id": output.items[index]["id"]}
            output.close(index, item)
