"""Encodes a run as one message, in which its rounds' blocks follow one another."""

import secrets
from collections.abc import Sequence

import msgspec

from gateway.api.chat.encoder import progress_entry
from gateway.api.joined_encoder import JoinedEncoder, summed
from gateway.api.messages.request import MessagesRequest
from gateway.core.events import CallProgress, Envelope
from gateway.core.messages import Json, ModelResponse, ToolCall
from gateway.wire.anthropic import API
from gateway.wire.anthropic.output import (
    NO_USAGE,
    write_content,
    write_ending,
    write_iterations,
    write_server_call,
    write_server_result,
    write_shown_call,
    write_usage,
)


class MessagesEncoder(JoinedEncoder):
    shows_server_calls = True

    def __init__(self, request: MessagesRequest, has_tools: bool) -> None:
        super().__init__(holds_text=has_tools and request.wants_json)
        self.envelope = Envelope(request.model, API, "msg_")
        self._request = request
        self._id_suffix = ""
        self._content: list[Json] = []
        self._progress: dict[str, CallProgress] = {}
        self._round_usage: list[Json] = []  # without sub-agents', whose conversations are their own

    @property
    def text(self) -> str:
        return "".join(self._texts)

    def show_response(self, response: ModelResponse) -> None:
        for block in write_content(response, thinking=self._request.wants_thinking):
            if not (self._holds_text and block["type"] == "text"):
                self._add(block)

    def show_progress(self, progress: CallProgress) -> None:
        before, self._progress[progress.id] = self._progress.get(progress.id), progress
        if before is None:
            self._add(write_server_call(progress))
        if progress.duration_ms is not None and not (before and before.duration_ms is not None):
            self._add(write_server_result(progress))

    def end_round(self, response: ModelResponse) -> None:
        self._add_round(response, None if (response.text or "").isspace() else response.text)
        if usage := write_usage(response):
            self._round_usage.append(usage)

    def restart(self) -> None:
        self._round_usage = []
        if self._request.session:  # Claude Code would merge messages with one id into the answer that was cut off
            self._id_suffix = secrets.token_hex(4)
        if not self._request.stream:  # nothing has been sent, so the message starts afresh
            self._texts, self._progress, self._content = [], {}, []
        super().restart()

    def add_usage(self, response: ModelResponse) -> None:
        self._usage = summed(self._usage, write_usage(response))

    def finish(self, response: ModelResponse, returned: Sequence[ToolCall]) -> None:
        self._add_held_text()
        content = [*self._content, *(write_shown_call(call.shown_id, call) for call in returned)]
        ending = write_ending(response, self._request.stop_sequences)
        self.body = msgspec.json.encode(self._head() | {"content": content} | ending | self._totals())

    def _add(self, block: Json) -> None:
        """Append a whole block to the message."""
        self._content.append(block)

    def _add_held_text(self) -> None:
        if self._holds_text and self._texts:
            self._add({"type": "text", "text": self.text})

    def _head(self) -> Json:
        self.envelope.adopt()
        id = "msg_" + self.envelope.id.removeprefix("msg_") + self._id_suffix
        return {"id": id, "type": "message", "role": "assistant", "model": self.envelope.model}

    def _totals(self) -> Json:
        entries = list(map(progress_entry, self._progress.values()))
        usage: Json = NO_USAGE | self._usage
        if len(self._round_usage) > 1:
            usage["iterations"] = [each for one in self._round_usage for each in write_iterations(one)]
        return {"usage": usage} | ({"server_tool_calls": entries} if entries else {})
