"""The `toolway` command, run as users run it."""

from typer.testing import CliRunner

from gateway.cli.main import app


def toolway(*arguments):
    """Its result has `exit_code`, `stdout` and `stderr`."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
