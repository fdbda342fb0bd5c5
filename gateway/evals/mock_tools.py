"""Tools that check their arguments like the real ones, and answer from the case. They never build a request."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from http.client import responses

from gateway.auth.principal import Principal
from gateway.config.secrets import Redactor
from gateway.config.service import CallLimits, ServiceConfig
from gateway.core.messages import Json, ToolResult
from gateway.core.prompt import ToolDefinition
from gateway.evals.file import Case
from gateway.tools import failures
from gateway.tools.arguments import Parameters
from gateway.tools.expressions import MISFIT, compiled, encode
from gateway.tools.results import OTHER_SHAPE, Content, ResultShaper, UnusableReply
from gateway.tools.tool import Attempt, Prepared, Refused, Tool

current_case: ContextVar[Case] = ContextVar("current_case")


class MockTool(Tool):
    """A real tool's stand-in, without the settings that would hold a call or let one case affect another."""

    def __init__(self, real: Tool) -> None:
        unguarded = {"approval": None, "cache": None, "limits": CallLimits(), "dedupe": bool(real.config.dedupe)}
        service = ServiceConfig(service=real.service.service, sequential=real.service.sequential, tools={})
        super().__init__(real.name, real.config.model_copy(update=unguarded), service)
        self._real = real
        self._shaper = ResultShaper(real.name, real.config, Redactor())

    @property
    def definition(self) -> ToolDefinition | None:
        return self._real.definition

    @property
    def parameters(self) -> Parameters | None:
        return self._real.parameters

    def prepare(self, arguments: str, caller: Principal, idempotency_key: str) -> Prepared:
        if not self.parameters:
            raise Refused("failed", "This tool is not available.")
        return _MockCall(self.parameters.check(arguments), self)

    def reply(self, case: Case) -> Attempt:
        """The result made from the case's reply, which stands for a polled job's last reply or a list's only page."""
        if status := case.errors.get(self.name):
            text = f"HTTP {status} {responses.get(status, '')}".rstrip()
            return Attempt(failures.by_status(self.writes, status, f"{text}.", 0).result)
        if self.name not in case.replies:
            return Attempt(ToolResult("ok", "The call succeeded, with no content."))
        body = case.replies[self.name]
        content = Content(body) if isinstance(body, str) else Content(encode(body), is_json=True)
        if not (self.config.paginate and (items := compiled(self.config.paginate.items, (), []))):
            return self._shaper.success(content)
        try:
            return self._shaper.selected(items.search(self._shaper.accepted(content)))
        except UnusableReply as unusable:
            return unusable.attempt
        except MISFIT:
            return Attempt(self._shaper.unreadable(OTHER_SHAPE))


@dataclass
class _MockCall(Prepared):
    arguments: Json
    tool: MockTool

    def preview(self) -> Json:
        return {"method": "none", "body": self.arguments}

    def identity(self) -> object:
        return self.arguments

    async def send(self, timeout: float, trace_headers: Mapping[str, str]) -> Attempt:
        return self.tool.reply(current_case.get())
