"""The `toolway` command. Each subcommand is imported only when it is run, so that none pays for another."""

import io
import sys
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

_COMMANDS = {
    "demo": ("demo.command:demo", "Watch a request go through the gateway and an example shop."),
    "init": ("init:init", "Write a starter config and tool file."),
    "import": ("import_:import_", "Turn an OpenAPI description into a tool file."),
    "check": ("check:check", "Validate and lint the config and tool files."),
    "call": ("call:call", "Run one tool, and see its request and its result."),
    "eval": ("eval:eval_", "Test that the model calls the right tools, sending none of their requests."),
    "keygen": ("keygen:keygen", "Make a key for a client."),
    "keys": ("keys:keys", "List, make, change, rotate and revoke the keys of a running gateway."),
    "serve": ("serve:serve", "Run the gateway."),
}
# Locals in a traceback could show a secret.
_PLAIN: dict[str, Any] = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}


class _LazyGroup(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (name := args[0]) in _COMMANDS:
            module, _, function = _COMMANDS[name][0].partition(":")
            command = group = getattr(import_module(f"gateway.cli.{module}"), function)
            if not isinstance(group, typer.Typer):
                group = typer.Typer(**_PLAIN)
                group.command(name)(command)
            self.commands[name] = typer.main.get_command(group)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except OSError as error:  # even asking whether a file exists fails in a folder that the user may not enter
            if error.filename is None:
                raise
            typer.echo(f"Cannot access {error.filename}: {error.strerror}.", err=True)
            raise typer.Exit(1) from None


app = typer.Typer(
    cls=_LazyGroup, no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]}, **_PLAIN
)
for _name, (_, _summary) in _COMMANDS.items():
    app.command(_name, short_help=_summary)(lambda: None)  # its line in --help


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"toolway {import_module('importlib.metadata').version('toolway')}")
        raise typer.Exit


@app.callback()
def _main(version: bool = typer.Option(False, "--version", callback=_show_version, help="Show the version.")) -> None:
    """An OpenAI-compatible gateway that runs the model's tool calls against your HTTP APIs."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has a code page that lacks most characters
        sys.stdout.reconfigure(errors="backslashreplace")
