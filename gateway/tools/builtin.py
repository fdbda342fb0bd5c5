"""Tools that the gateway answers itself."""

from collections.abc import Awaitable, Callable
from typing import NoReturn

from gateway.config.service import ServiceConfig, ToolConfig
from gateway.core.messages import ToolResult
from gateway.core.prompt import ToolDefinition
from gateway.tools.tool import Tool, ToolInterface

_CONFIG = ToolConfig(effect="read", dedupe=False)
_SERVICE = ServiceConfig.model_construct(service="toolway", tools={})


class BuiltinTool(Tool):
    """A tool that sends no request. It needs no grant, limit or permit, so it may run other tools."""

    def __init__(self, definition: ToolDefinition, answer: Callable[[str], Awaitable[ToolResult]]) -> None:
        """`answer` takes the model's arguments, unchecked."""
        super().__init__(definition.name, _CONFIG, _SERVICE)
        self.answer = answer
        self.interface = ToolInterface(definition)

    def prepare(self, *_: object) -> NoReturn:
        raise TypeError("a built-in tool sends no request")
