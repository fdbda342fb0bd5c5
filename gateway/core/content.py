"""A client's messages, in terms that belong to no API."""

from abc import ABC, abstractmethod

from msgspec import Struct

from gateway.core.messages import Json, Round, ToolCall

# Of a message that only one API has a place for, in `provider_state`. Other APIs get just its text, as the user's.
NATIVE_ROLE = "native"


class Native(Struct):
    """A part or a tool that is already in the format of the API that it was asked for, and is sent as it is."""

    value: Json


class _Cacheable(Struct, kw_only=True):
    cache_control: Json | None = None
    prompt_cache_breakpoint: Json | None = None


class Text(_Cacheable):
    text: str


class Image(_Cacheable):
    url: str
    detail: str | None = None


class File(_Cacheable):
    data: str | None = None  # a data: URL
    id: str | None = None
    name: str | None = None


Part = Text | Image | File | Native


class Message(Struct):
    """The fields are what the gateway acts on. A client API's subclass keeps the rest, and overrides `parts`."""

    role: str  # system, developer, user, assistant, or tool for one call's result
    text: str = ""
    attachments: list[object] = []  # any values that identify the content other than text
    calls: list[ToolCall] = []
    call_id: str | None = None  # of the call that a result answers
    failed: bool = False  # the result is an error
    automatic: bool = False  # it has the user's role, but the client's program wrote it
    provider_state: Json = {}  # as in ModelResponse: signed reasoning that the client carried
    rounds: list[Round] | None = None  # behind an answer, if its API has stored them; else memory looks for them

    def parts(self, api: str, place: str) -> list[Part]:
        """The content for an upstream of this API. If it cannot be sent there, raises a 400 that names `place`."""
        return [Text(self.text)]


class UnparsedMessages(ABC):
    """Messages as the client sent them. Most requests to an upstream of the same API never need them parsed."""

    @abstractmethod
    def parse(self) -> list[Message]: ...
