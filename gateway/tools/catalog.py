"""All the tools of one version of the config."""

import asyncio

from gateway.config.service import ServiceConfig
from gateway.config.settings import ConfigError, Settings
from gateway.config.yaml import Place
from gateway.tools.http.tool import HttpTool
from gateway.tools.mcp.service import McpService
from gateway.tools.mcp.tool import McpTool
from gateway.tools.rule_checks import rule_flaws
from gateway.tools.schema import Flaw
from gateway.tools.service_tool import ServiceTool
from gateway.tools.tool import Tool
from gateway.transport.connection import Connection
from gateway.transport.pool import Pool


class Catalog:
    def __init__(self, settings: Settings, pool: Pool) -> None:
        """Compiles every tool, and connects to nothing. Raises ConfigError with all that is wrong."""
        self.tools: dict[str, Tool] = {}
        self.version = 0  # rises whenever a tool's definition changes
        self._servers: list[McpService] = []
        problems = [
            settings.problem(service.service, path, message)
            for service in settings.services
            for path, message in dict.fromkeys(self._add(service, settings, pool))
        ]
        if problems:
            raise ConfigError(problems, settings)

    def _add(self, service: ServiceConfig, settings: Settings, pool: Pool) -> list[Flaw]:
        redactor = settings.redactor
        connection = Connection(service, pool, redactor)
        tools: list[ServiceTool]
        if service.mcp:
            self._servers.append(server := McpService(service, service.mcp, settings, connection))
            tools = [McpTool(name, config, service, server, self._changed) for name, config in service.tools.items()]
            flaws = list(server.flaws)
        else:
            tools = [HttpTool(name, config, service, connection, redactor) for name, config in service.tools.items()]
            flaws = []
        for tool in tools:
            self.tools[tool.name] = tool
            for path, message in [*tool.flaws, *rule_flaws(tool, settings)]:
                flaws.append((path if _is_inherited(path, tool) else ("tools", tool.name, *path), message))
        return flaws

    def _changed(self) -> None:
        self.version += 1

    async def start(self, patience: float = 3) -> None:
        """Connect to the MCP servers. One that takes longer than `patience` joins when it is ready."""
        await asyncio.gather(*(server.start(patience) for server in self._servers))

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers))


def _is_inherited(path: Place, tool: Tool) -> bool:
    """Whether the place is in the service's own fields, where a flaw is reported once for all its tools."""
    if len(path) > 1 and path[0] in ("headers", "query"):
        field = str(path[0])
        return path[1] in getattr(tool.service, field) and path[1] not in getattr(tool.config, field)
    return path == ("base_url",)
