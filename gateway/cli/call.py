"""`toolway call`: one tool call, with no model."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from gateway.auth.key import LOCAL_KEY, Key
from gateway.auth.keys import Keys
from gateway.auth.principal import Principal
from gateway.cli.common import DEFAULT_CONFIG, ConfigOption, fail, printable, reading
from gateway.cli.local_executor import local_executor
from gateway.config.keys import KeyConfig
from gateway.config.load import load
from gateway.config.problem import choices
from gateway.config.service import CallLimits
from gateway.config.settings import ConfigError, Settings
from gateway.core.messages import Json, ToolResult
from gateway.execution.standalone import lone_call
from gateway.store.base import StoreError
from gateway.telemetry import log
from gateway.tools.schema import near_miss
from gateway.tools.tool import Refused

_MCP_PATIENCE = 60


def call(
    tool: Annotated[str, typer.Argument(help="The tool's name.")],
    arguments: Annotated[str, typer.Argument(metavar="JSON", help="Its arguments, as a model would write them.")] = "",
    config: ConfigOption = DEFAULT_CONFIG,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the request, and do not send it.")] = False,
    key: Annotated[str | None, typer.Option(metavar="NAME", help="Call as this key, under its grants.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="The end user.")] = None,
    header: Annotated[
        list[str] | None, typer.Option("--header", "-H", metavar="'NAME: VALUE'", help="A header of the caller's.")
    ] = None,
) -> None:
    """Show a tool's exact request, send it, and show what the model would be given. No approval or limit applies."""
    headers = {name.strip().lower(): value.strip() for name, _, value in (line.partition(":") for line in header or ())}
    with reading(config):
        settings = _settings(config, tool, key, dry_run)
        log.install()
        log.use_redactor(settings.redactor)
        result = asyncio.run(
            _run(settings, tool, arguments, Principal(_key(settings, key, tool), user, headers), dry_run)
        )
    if result:
        _show(f"\nThe model is given ({result.status}):\n{result.text}")
        raise typer.Exit(0 if result.status == "ok" else 1)


def _settings(path: Path, tool: str, key: str | None, dry_run: bool) -> Settings:
    """Settings with only this tool, and without its approval, cache and limits. Other variables may be unset."""
    try:
        settings, unset = load(path), []
    except ConfigError as error:
        settings, unset = load(path, offline=True), error.problems
    service = next((service for service in settings.services if tool in service.tools), None)
    if service is None:
        known = (name for service in settings.services for name in service.tools)
        fail(f"There is no tool named {tool}{near_miss(tool, known)}.")
    in_its_file = settings.sources[service.service].among(unset)
    elsewhere = tuple(f"tools.{name}." for name in service.tools if name != tool)
    team = settings.config.keys[key].team if key in settings.config.keys else None
    attributes = (f"keys.{key}.attributes", f"teams.{team}.attributes")
    needed = [
        problem
        for problem in unset
        if (problem in in_its_file and not problem.field.startswith(elsewhere))
        or problem.field.startswith(attributes)
        or (service.tools[tool].writes and problem.field.partition(".")[0] == "store")
    ]
    if needed and not dry_run:
        raise ConfigError(needed)
    for problem in needed:
        typer.echo(problem, err=True)
    unguarded = service.tools[tool].model_copy(update={"approval": None, "cache": None, "limits": CallLimits()})
    return replace(settings, services=[service.model_copy(update={"tools": {tool: unguarded}, "limits": CallLimits()})])


def _key(settings: Settings, name: str | None, tool: str) -> Key:
    if name is None:
        return Key.resolve(LOCAL_KEY, KeyConfig(tools=["*"]), settings.config)
    keys = Keys(settings.config).by_name
    if name not in keys:
        fail(f"There is no key named {name}. {choices(name, keys)}")
    if not keys[name].tools_granted.allows(tool, settings.services[0].tools[tool].writes):
        fail(f"The key {name} is not granted {tool}.")
    return keys[name]


async def _run(settings: Settings, name: str, arguments: str, caller: Principal, dry_run: bool) -> ToolResult | None:
    async with local_executor(settings, caller) as (executor, catalog):
        await catalog.start(_MCP_PATIENCE)
        tool = catalog.tools[name]
        call = lone_call(executor.context, tool, arguments)
        try:
            _show(_as_request(executor.validate(call, tool).preview()))
        except Refused as refusal:
            _show("Nothing is sent.")
            return refusal.result
        try:
            return None if dry_run else await executor.execute(call, tool)
        except StoreError as error:
            fail(f"\nNot sent: a write needs an entry in the audit trail, and the store is unreachable: {error}")


def _as_request(preview: Json) -> str:
    lines = [f"{preview['method']} {preview.get('url') or ' '.join(preview['command'])}"]
    lines += [f"{name}: {value}" for name, value in preview.get("headers", {}).items()]
    if (body := preview["body"]) is not None:
        lines += ["", body if isinstance(body, str) else json.dumps(body, ensure_ascii=False, indent=2)]
    return "\n".join(lines)


def _show(text: str) -> None:
    typer.echo(printable(text))
