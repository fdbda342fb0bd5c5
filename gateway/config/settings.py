"""One consistent reading of the config and its tool files."""

from dataclasses import dataclass, field
from pathlib import Path

from gateway.config.gateway import GatewayConfig
from gateway.config.secrets import Redactor
from gateway.config.service import ServiceConfig


@dataclass(frozen=True)
class Problem:
    """Something wrong in a file."""

    file: Path
    line: int
    field: str
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.field + ': ' if self.field else ''}{self.message}"


class ConfigError(Exception):
    def __init__(self, problems: list[Problem]) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


@dataclass(frozen=True)
class Settings:
    config: GatewayConfig
    services: list[ServiceConfig] = field(default_factory=list)
    redactor: Redactor = field(default_factory=Redactor)

    def problem(self, service: str | None, path: tuple[str | int, ...], message: str) -> Problem:
        """Place a finding: `path` leads into the file of `service`, or into gateway.yaml for None."""
        return Problem(Path(service or "gateway.yaml"), 1, ".".join(map(str, path)), message)
