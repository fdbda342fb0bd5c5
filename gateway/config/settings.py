"""The validated config and tool files, and the error for invalid ones."""

from dataclasses import dataclass, field
from pathlib import Path

from gateway.config.gateway import GatewayConfig
from gateway.config.problem import Problem as Problem
from gateway.config.secrets import Redactor
from gateway.config.service import ServiceConfig
from gateway.config.source import Source
from gateway.config.yaml import Place


@dataclass(frozen=True)
class Settings:
    config: GatewayConfig
    services: list[ServiceConfig] = field(default_factory=list)
    redactor: Redactor = field(default_factory=Redactor)
    sources: dict[str | None, Source] = field(default_factory=dict, repr=False)  # by service; None is gateway.yaml

    def problem(self, service: str | None, path: Place, message: str) -> Problem:
        """A problem with its file and line. `path` leads into the file of `service`, or into gateway.yaml for None."""
        source = self.sources.get(service) or Source(Path(service or "gateway.yaml"))
        return source.problem(path, self.redactor(message))


class ConfigError(Exception):
    """All the problems in the files. `partial` is what did validate: for finding more problems, never for serving."""

    def __init__(self, problems: list[Problem], partial: Settings | None = None) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: (problem.file, problem.line))
        self.partial = partial
        super().__init__("\n".join(map(str, self.problems)))
