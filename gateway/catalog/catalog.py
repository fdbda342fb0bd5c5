"""All the tools of one reading of the config."""

import re

from gateway.catalog.http import HttpTool
from gateway.catalog.tool import Tool
from gateway.config.settings import ConfigError, Problem, Settings
from gateway.transport.connection import Connection
from gateway.transport.pool import Pool

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Catalog:
    def __init__(self, settings: Settings, pool: Pool) -> None:
        """Compiles every tool, without I/O. Raises ConfigError with all that is wrong."""
        self.tools: dict[str, Tool] = {}
        self.version = 0  # rises whenever a tool's definition changes
        problems: list[Problem] = []
        for service in settings.services:
            connection = Connection(service, pool, settings.redactor)
            for name, config in service.tools.items():
                tool = self.tools[name] = HttpTool(name, config, service, connection, settings.redactor)
                problems += [settings.problem(service.service, ("tools", name, *path), why) for path, why in tool.flaws]
        if problems:
            raise ConfigError(problems)

    async def start(self) -> None:
        pass

    async def close(self) -> None:
        pass
