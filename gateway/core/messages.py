"""What a round leaves behind, whichever API produced it. Journals and memory store these, so fields only get added."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct, field

Json = dict[str, Any]
Status = Literal["ok", "cached", "duplicate", "invalid", "denied", "limited", "failed", "unknown", "queued"]

SUCCEEDED = ("ok", "cached", "duplicate")
SERVER_CALL_PREFIX = "tw_"


def is_relayed(call_id: str | None) -> bool:
    return call_id is not None and call_id.startswith(SERVER_CALL_PREFIX)


class ToolCall(Struct, omit_defaults=True):
    id: str  # the upstream's own; minted where it gave none, and unique in its response
    name: str
    arguments: str  # as the model wrote them, broken or not; for a custom call, its input
    custom: bool = False
    extra: Json = {}  # unknown fields of the call, which its upstream may need back
    client_id: str = ""  # the gateway's id for a call that the client runs; see call_ids.py

    @property
    def shown_id(self) -> str:
        """The id by which the client knows the call."""
        return self.client_id or self.id


class Citation(Struct):
    url: str
    title: str
    start: int  # in the response's text
    end: int


class ModelResponse(Struct, omit_defaults=True):
    """One reply of the model."""

    upstream: str = ""
    model: str = ""  # as the upstream was asked for it
    text: str | None = None
    calls: list[ToolCall] = []
    # "tool_calls" exactly when there are calls and the reply is whole; else "stop", "length" or "content_filter".
    finish: str = "stop"
    stop_sequence: str | None = None  # the one that ended the reply, if the upstream says
    usage: Json | None = None  # token counts, under the names in providers/usage.py
    # Reasoning and signatures: sent back in later rounds, and only to this upstream.
    provider_state: Json = field(default_factory=dict, name="echo")
    reasoning: str = ""
    refusal: str = ""
    citations: tuple[Citation, ...] = ()
    service_tier: str | None = None  # the one that served the request
    # All else in a chat upstream's reply, for a chat client. The run does not look inside.
    message_extra: Json = {}
    choice_extra: Json = {}
    completion_extra: Json = {}
    other_choices: list[Json] = []

    @property
    def target(self) -> str:
        return f"{self.upstream}/{self.model}"


class ToolResult(Struct, omit_defaults=True):
    """How a call ended, and what the model is told."""

    status: Status
    text: str
    images: list[str] = []  # data: URLs
    duration_ms: int = 0
    write: str = ""  # for a write that was or may have been made: the digest of its tool and arguments
    found: list[str] = []  # the tools that a search brought in
    approval: str = ""  # the id of the approval that the call waited for
    joined: bool = False  # that approval was asked for by an equal call
    kept: str = ""  # names the whole of a result that was cut, in the store
    partial: bool = False  # it is `ok`, but a later page failed
    nested: "Round | None" = None  # for a sub-agent: the writes made inside it, in the order in which they ended
    images_removed: int = 0  # how many it had, before later ones took their place


class Round(Struct):
    """A response and its calls' results, in order. The client's own calls have None: it sends their results itself."""

    response: ModelResponse = field(name="turn")
    results: list[ToolResult | None] = field(default_factory=list, name="outcomes")

    def answered(self) -> Iterator[tuple[ToolCall, ToolResult]]:
        """The calls that have a result, each with it."""
        return ((call, result) for call, result in zip(self.response.calls, self.results, strict=True) if result)


def with_nested(rounds: Iterable[Round]) -> Iterator[Round]:
    """Each round, after the writes of the sub-agents that it called."""
    for round in rounds:
        yield from (result.nested for result in round.results if result and result.nested)
        yield round
