"""Encodes a run as the events of a streamed message."""

from collections.abc import Sequence

import msgspec

from gateway.api.chat.encoder import progress_entry
from gateway.api.messages.block_writer import Block, BlockWriter, event
from gateway.api.messages.encoder import MessagesEncoder
from gateway.api.messages.request import MessagesRequest
from gateway.core.encoder import StreamEncoder
from gateway.core.errors import ApiError
from gateway.core.events import CallProgress, Delta
from gateway.core.messages import Json, ModelResponse, ToolCall, is_relayed
from gateway.core.reading import is_object
from gateway.wire.anthropic.blocks import UNSIGNED
from gateway.wire.anthropic.output import NO_USAGE, write_ending, write_shown_call
from gateway.wire.errors import anthropic_error

_decode = msgspec.json.Decoder(Json).decode
_BESIDE_DELTA = ("context_management", "input_transformations")  # in `message_delta`; the rest of an ending is inside


class MessagesStreamEncoder(MessagesEncoder, StreamEncoder):
    def __init__(self, request: MessagesRequest, has_tools: bool) -> None:
        super().__init__(request, has_tools)
        self._has_tools = has_tools
        self._writer = BlockWriter()
        self._start: Json | None = {}  # the upstream's own `message_start`, until ours has been sent
        self._written: Block | None = None  # the text, or another API's reasoning, that the model is writing
        self._passed: dict[int, Block] = {}  # an Anthropic upstream's other open blocks, by its index
        self._calls: dict[str, tuple[Block, list[str]]] = {}  # the client's open calls, with their arguments
        self._finished = False

    def take(self) -> bytes:
        events = self._writer.events
        if self.begun and self._start is not None:
            blank: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
            message = {"usage": NO_USAGE} | self._start | self._head() | blank
            events.insert(0, event({"type": "message_start", "message": message}))
            self._start = None
        taken = b"".join(events)
        events.clear()
        return taken

    def keep_alive(self) -> None:
        if not self._finished:
            self.begun = True
            self._writer.events.append(event({"type": "ping"}))

    def begin_round(self) -> None:
        self.begun = True

    def show_delta(self, delta: Delta) -> bool:
        if delta.text:
            if self._holds_text:
                return False
            block = self._written
            (block if block and block.kind == "text" else self._write("text")).grow(delta.text)
            return True
        if delta.raw:
            return self._pass_on(_decode(delta.raw))
        if delta.reasoning and self._request.wants_thinking:
            self._write("thinking").grow(delta.reasoning)
            return True
        return False

    def _write(self, kind: str) -> Block:
        if not (self._written and self._written.kind == kind):
            self._stop_writing()
            self._written = self._writer.open({"type": kind, kind: ""} | ({} if kind == "text" else {"signature": ""}))
        return self._written

    def _stop_writing(self) -> None:
        if block := self._written:
            if block.kind == "thinking":
                block.add_delta({"type": "signature_delta", "signature": UNSIGNED})
            self._writer.close(block)
            self._written = None

    def _pass_on(self, given: Json) -> bool:
        """Show an event of an Anthropic upstream. Its text and calls come by other ways, and its ending at the end."""
        match given:
            case {"type": "content_block_delta", "index": int(index), "delta": dict(delta)} if index in self._passed:
                self._passed[index].add_delta(delta)
                return True
            case {"delta": {"type": "citations_delta"} as delta} if not self._holds_text:
                self._write("text").add_delta(delta)
                return True
            case {"type": "content_block_start", "index": int(index), "content_block": {"type": kind} as fields}:
                self._stop_writing()
                if kind != "text":
                    self._passed[index] = self._writer.open(dict(fields))
                    return True
            case {"type": "content_block_stop", "index": int(index)} if index in self._passed:
                self._writer.close(self._passed.pop(index))
            case {"type": "message_start", "message": dict(message)} if self._start is not None:
                self._start = message
        return False

    def show_response(self, response: ModelResponse) -> None:
        if not self._is_muted(response):
            super().show_response(response)

    def _add(self, block: Json) -> None:
        """Stream a whole block. Clients read text and thinking only from deltas, and most read a call only whole."""
        writer, kind = self._writer, block["type"]
        if kind == "text":
            opened = writer.open({"type": kind, "text": ""})
            for citation in block.get("citations") or ():
                opened.add_delta({"type": "citations_delta", "citation": citation})
            opened.grow(block["text"])
        elif kind == "thinking":
            opened = writer.open(block | {"thinking": "", "signature": ""})
            opened.grow(block["thinking"])
            opened.add_delta({"type": "signature_delta", "signature": block["signature"]})
        elif kind == "server_tool_use" or (kind == "mcp_tool_use" and self._request.needs_input_deltas):
            opened = writer.open(block | {"input": {}})
            opened.grow(msgspec.json.encode(block["input"]).decode())
        else:
            opened = writer.open(block)
        writer.close(opened)

    def show_call(self, call_id: str, call: ToolCall) -> bool:
        """Open a block for a client's call. With server tools it stays open until the end, and later blocks wait.

        A client runs a call once its block is closed. If the stream then broke, it would come back with the result,
        and not with a retry that could finish the gateway's own calls.
        """
        self._stop_writing()
        if is_relayed(call_id):  # shown once it runs
            return False
        for earlier, (block, pieces) in () if self._has_tools else list(self._calls.items()):
            if is_object("".join(pieces)):
                self._writer.close(block)
                del self._calls[earlier]
        self._calls[call_id] = self._writer.open(write_shown_call(call_id, call) | {"input": {}}), []
        self.show_arguments(call_id, call.arguments)
        return True

    def show_arguments(self, call_id: str, arguments: str) -> bool:
        if not (arguments and call_id in self._calls):
            return False
        block, pieces = self._calls[call_id]
        block.grow(arguments)
        pieces.append(arguments)
        return True

    def show_progress(self, progress: CallProgress) -> None:
        super().show_progress(progress)
        if progress.status == "awaiting_approval":  # no block can change once it is sent
            self._writer.events.append(event({"type": "ping", "server_tool_calls": [progress_entry(progress)]}))

    def end_round(self, response: ModelResponse) -> None:
        self._stop_writing()
        while self._passed:
            self._writer.close(self._passed.popitem()[1])
        super().end_round(response)

    def finish(self, response: ModelResponse, returned: Sequence[ToolCall]) -> None:
        self._finished = True
        self._add_held_text()
        self._writer.close_all()
        ending = write_ending(response, self._request.stop_sequences)
        beside = {name: ending.pop(name) for name in _BESIDE_DELTA if name in ending}
        last = {"type": "message_delta", "delta": ending} | beside | self._totals()
        self._writer.events += event(last), event({"type": "message_stop"})

    def fail(self, error: ApiError) -> None:
        self._writer.events.append(event(anthropic_error(error)))
