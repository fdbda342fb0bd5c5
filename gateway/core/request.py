"""What a run needs to know of its request. Each client API has a parser that implements it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from gateway.core.call_ids import is_gateway_id
from gateway.core.content import Message, UnparsedMessages
from gateway.core.messages import Json, ToolCall
from gateway.core.options import ClientTool, Options, ToolChoice


@dataclass(slots=True)
class _Parsed(UnparsedMessages):
    messages: list[Message]

    def parse(self) -> list[Message]:
        return self.messages


class ClientRequest(ABC):
    body: bytes
    model: str
    unparsed: UnparsedMessages
    options: Options
    tier: Json  # the `service_tier` and `speed` that the client asks for, which set the price
    user: str | None = None
    session: str | None = None  # the client's own id for the conversation
    root_session: str | None = None  # for a client's sub-agent: the session whose history it may have inherited
    is_retry: bool = False  # the body says so, which counts as an SDK's mark does
    stream: bool = False
    server_tools: list[str] | None = None  # names and patterns that narrow the key's tools
    client_tools: Sequence[ClientTool] = ()
    client_tool_names: Collection[str] = ()
    tool_choice: ToolChoice | None = None
    choices: int = 1
    max_tokens: int | None = None
    declares_tools: bool = False  # even an empty list of them
    drops_empty_answers: bool = False  # the client leaves an answer with no text out of its history, and asks again
    is_side_request: bool = False  # a coding agent's own chore, such as making a title, which is no task of the user's

    # What the messages hold, so that memory need not parse them to find out.
    has_answers: bool = False
    has_calls: bool = False
    has_gateway_ids: bool = False

    # What the response has room for.
    allows_many_calls: bool = True
    carries_call_ids: bool = True

    @cached_property
    def messages(self) -> list[Message]:
        return self.unparsed.parse()

    def set_messages(self, messages: list[Message]) -> None:
        """For an API whose messages are always parsed."""
        self.unparsed = _Parsed(messages)
        self.has_answers = any(message.role == "assistant" for message in messages)
        self.has_calls = any(message.calls for message in messages)
        self.has_gateway_ids = any(is_gateway_id(call.id) for message in messages for call in message.calls)

    def owns(self, call: ToolCall) -> bool:
        """Whether the call is to one of the client's tools."""
        return call.custom or call.name in self.client_tool_names

    @property
    def caches_for_an_hour(self) -> bool:
        return False

    @abstractmethod
    def fingerprint(self) -> str:
        """A digest that is equal for a request and its retries."""
