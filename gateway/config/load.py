"""Loads gateway.yaml and its tool files as Settings, or raises one error that lists all their problems."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from gateway.config.connection import UpstreamConfig
from gateway.config.gateway import GatewayConfig
from gateway.config.loader import Loader, MainFile, ToolFile
from gateway.config.problem import Problem
from gateway.config.secrets import Redactor
from gateway.config.service import ServiceConfig
from gateway.config.service_checks import unknown_approvers
from gateway.config.settings import ConfigError, Settings
from gateway.config.source import Source
from gateway.config.yaml import Place


def load(path: Path, *, offline: bool = False) -> Settings:
    """Raises ConfigError. `offline` needs no variable, secret file or certificate, and is not fit for serving."""
    loader = Loader(path, offline=offline)
    main = loader.main_file()
    tool_files, problems = loader.tool_files(main)
    settings = assemble(main, tool_files.values())
    if problems := problems + all_problems(main, tool_files.values()):
        raise ConfigError(masked(problems, settings.redactor), settings)
    return settings


def assemble(main: MainFile, tool_files: Collection[ToolFile], more_secrets: Iterable[str] = ()) -> Settings:
    """Joins the files into Settings, and leaves out whatever is faulty in them."""
    sources: dict[str | None, Source] = {None: main.source}
    services = [
        service
        for file in tool_files
        if (service := _valid_service(file)) and sources.setdefault(service.service, file.source) is file.source
    ]
    secrets = main.secrets.union(more_secrets, *(file.secrets for file in tool_files))
    return Settings(_valid_config(main), services, Redactor(secrets), sources)


def all_problems(main: MainFile, tool_files: Collection[ToolFile]) -> list[Problem]:
    problems = main.source.problems + [problem for _, problem in clashes(tool_files)]
    keys, issuers = main.source.names("keys"), main.source.names("issuers")
    return problems + [problem for file in tool_files for problem in problems_of(file, keys, issuers)]


def problems_of(file: ToolFile, keys: Collection[str], issuers: Collection[str]) -> list[Problem]:
    findings = unknown_approvers(file.model, keys, issuers) if file.model else ()
    return file.source.problems + [file.source.problem(*found) for found in findings if file.source.is_known(found[0])]


def clashes(tool_files: Collection[ToolFile], serving: Iterable[ToolFile] = ()) -> Iterator[tuple[ToolFile, Problem]]:
    """Each tool or service name that another file has too. A file that is `serving` the name already keeps it."""
    homes = {(file.source.file, name) for file in serving for name in _names(file)}
    uses = [(file, name, place) for file in tool_files for name, place in _names(file).items()]
    owners: dict[tuple[str, str], Source] = {}
    for file, name, place in sorted(uses, key=lambda use: (use[0].source.file, use[1]) not in homes):
        if (owner := owners.setdefault(name, file.source)) is not file.source:
            yield file, file.source.problem(place, f"this {name[0]} name is already used in {owner.where(place)}")


def agent_clashes(settings: Settings) -> list[Problem]:
    """Names that both an agent and a tool have. Both files get the problem, since either may be the one edited."""
    return [
        settings.problem(file, (section, name), f"this name is already used for {other}")
        for service in settings.services
        for name in sorted(service.tools.keys() & settings.config.agents.keys())
        for file, section, other in ((None, "agents", "a tool"), (service.service, "tools", "an agent"))
    ]


def masked(problems: Iterable[Problem], redactor: Redactor) -> list[Problem]:
    return [replace(problem, message=redactor(problem.message)) for problem in problems]


def _names(file: ToolFile) -> dict[tuple[str, str], Place]:
    if file.model is None:
        return {}
    tools: dict[tuple[str, str], Place] = {("tool", name): ("tools", name) for name in file.model.tools}
    return tools | {("service", file.model.service): ("service",)}


def _valid_config(main: MainFile) -> GatewayConfig:
    """The config without the faults and placeholders that would stop it compiling, and with at least one upstream."""
    config, known = main.model, main.source.is_known
    upstreams = {
        name: upstream
        for name, upstream in config.upstreams.items()
        if upstream.base_url and known(("upstreams", name, "profile"))
    }
    models = {
        name: targets
        for name, targets in config.models.items()
        if all(target.partition("/")[0] in upstreams for target in targets)
    }
    return config.model_copy(
        update={
            "upstreams": upstreams or {"unset": UpstreamConfig(base_url="https://unset.invalid")},
            "models": models,
            "store": config.store if known(("store",)) else None,
        }
    )


def _valid_service(file: ToolFile) -> ServiceConfig | None:
    """The service without its faulty tools, for which compiling would only repeat the problems."""
    service, faults = file.model, file.source.faults
    if not service or not faults:
        return service
    if not (service.base_url or service.mcp) or any(place[:1] == ("mcp",) for place in faults):
        return None
    faulty = {place[1] for place in faults if place[:1] == ("tools",) and len(place) > 1}
    return service.model_copy(update={"tools": {n: tool for n, tool in service.tools.items() if n not in faulty}})
