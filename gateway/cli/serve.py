"""`toolway serve`."""

from typing import Annotated

import typer

from gateway.cli.common import DEFAULT_CONFIG, ConfigOption, PortOption, reading
from gateway.server import process


def serve(
    config: ConfigOption = DEFAULT_CONFIG,
    host: Annotated[str, typer.Option(help="Any but loopback needs `keys` and `store` in the config.")] = "127.0.0.1",
    port: PortOption = 8080,
    workers: Annotated[int, typer.Option(min=1, help="Processes; one for each core is enough.")] = 1,
) -> None:
    """Run the gateway. Edits to its files apply while it runs."""
    with reading(config):
        process.serve(config, host, port, workers)
