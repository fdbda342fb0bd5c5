"""What the rest of the gateway knows of a tool, be it HTTP or MCP."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from gateway.auth.principal import Principal
from gateway.config.service import ServiceConfig, ToolConfig
from gateway.core.messages import Json, Status, ToolResult
from gateway.core.prompt import ToolDefinition
from gateway.telemetry.failure import Failure
from gateway.tools.schema import Flaw

if TYPE_CHECKING:
    from gateway.tools.arguments import Parameters


class Refused(Exception):
    """The call is not sent. The message tells the model what to change."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.result = ToolResult(status, message)


# Counts one further request against the limits, waiting up to the given seconds for room. Raises Refused.
Admit = Callable[[float], AbstractAsyncContextManager[None]]


class Attempt(Struct):
    """The result of sending a call once. `unknown`: a write may have arrived. `failed`: nothing was changed."""

    result: ToolResult
    retry_after: float | None = None  # set if a retry may succeed: the seconds that the API asks to wait, or 0
    http_status: int | None = None  # of the reply to the call's own request; None if none came, and for MCP
    whole: str = ""  # all of a result that was cut, with secrets masked
    # Polls the job or reads the other pages. It only reads, and `result` stands if it is never run or is cancelled.
    follow_up: Callable[[Admit], Awaitable["Attempt"]] | None = None
    failure: Failure | None = None  # why it is `failed` or `unknown`; None where the reply was unusable


class Prepared(ABC):
    """A valid call, bound to its caller, that has not been sent."""

    arguments: Json  # with defaults filled in
    note = ""  # set by `send`: what the model must know beside the result. It is never cached.

    @abstractmethod
    def preview(self) -> Json:
        """What `send` sends (method, url, headers, body), with secrets masked. A new token or trace changes nothing."""

    def destination(self) -> Json:
        """The preview's method and URL. A subclass may leave out the rest, since masking a large body is slow."""
        return self.preview()

    @abstractmethod
    def identity(self) -> object:
        """A JSON value that is equal for calls that ask the same of the API and shape its reply alike."""

    @abstractmethod
    async def send(self, timeout: float, trace_headers: Mapping[str, str]) -> Attempt:
        """Send once, and shape the reply. A failure is returned, never raised."""


class ToolInterface(NamedTuple):
    """What the model is shown of a tool, and the check of its arguments. Both are None if its schema is not valid."""

    definition: ToolDefinition | None = None
    parameters: "Parameters | None" = None
    flaws: tuple[Flaw, ...] = ()  # mistakes in the schema, which the definition works around


class Tool(ABC):
    interface = ToolInterface()

    def __init__(self, name: str, config: ToolConfig, service: ServiceConfig) -> None:
        self.name = name
        self.config = config
        self.service = service
        self.writes = config.writes
        self.timeout = config.timeout or service.timeout
        self.caller_headers: frozenset[str] = frozenset()  # the request headers that it reads, in lower case

    @property
    def definition(self) -> ToolDefinition | None:
        """None while the tool cannot be offered, as when its MCP server has never answered."""
        return self.interface.definition

    @property
    def parameters(self) -> "Parameters | None":
        """Checks arguments without building a request. None if `definition` is, or for a built-in tool."""
        return self.interface.parameters

    @abstractmethod
    def prepare(self, arguments: str, caller: Principal, idempotency_key: str) -> Prepared:
        """Check the model's arguments and build the request, or raise Refused."""
