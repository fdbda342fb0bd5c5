"""What the commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from gateway.config.settings import ConfigError

DEFAULT_CONFIG = Path("config/gateway.yaml")

ConfigOption = Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="The gateway's config.")]
PortOption = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]


def fail(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(1)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


@contextmanager
def reading(config: Path) -> Iterator[None]:
    """Ends the command with a report if the config is missing or wrong."""
    if not config.exists():
        fail(f"There is no {config}. Name your config with -c FILE, or write a starter with `toolway init`.")
    try:
        yield
    except ConfigError as error:
        fail("\n".join([*map(str, error.problems), f"{counted(len(error.problems), 'error')}."]))
