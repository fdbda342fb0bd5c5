"""Checks on gateway.yaml that span fields: names that must exist or be unique, and fields that exclude each other."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter

from gateway.config.connection import ConnectionConfig
from gateway.config.gateway import AgentConfig, GatewayConfig
from gateway.config.issuers import ANYONE
from gateway.config.problem import choices
from gateway.config.source import Source
from gateway.config.yaml import Place

Findings = Iterator[tuple[Place, str]]

MAX_AGENT_DEPTH = 8  # agents in one chain; a call's id grows with each, and providers take 64 characters
_FRAMING = ("content-length", "transfer-encoding")


def check_gateway(config: GatewayConfig, source: Source) -> Findings:
    upstreams, teams = source.names("upstreams"), source.names("teams")
    if not upstreams:
        yield ("upstreams",), "needs at least one upstream, such as `openai: {base_url: https://api.openai.com/v1}`"
    for name, upstream in config.upstreams.items():
        if not upstream.base_url:
            yield ("upstreams", name, "base_url"), "missing. The API's address, such as https://api.openai.com/v1"
        elif upstream.base_url.endswith("/chat/completions"):
            yield ("upstreams", name, "base_url"), "must end before /chat/completions"
        if upstream.api_key and upstream.auth:
            yield ("upstreams", name, "auth"), "cannot be used with api_key"
        if upstream.auth and upstream.auth.token_exchange:
            yield ("upstreams", name, "auth", "token_exchange"), "can be used only on a service"
        yield from check_connection(upstream, ("upstreams", name))
    for name, targets in config.models.items():
        for index, target in enumerate(targets):
            yield from check_name(target.partition("/")[0], upstreams, "upstream", ("models", name, index))
    for target in config.prices:
        upstream_name, _, model = target.partition("/")
        if model:
            yield from check_name(upstream_name, upstreams, "upstream", ("prices", target))
        else:
            yield ("prices", target), "the name must be upstream/model"
    for name, key in config.keys.items():
        if key.team is not None:
            yield from check_name(key.team, teams, "team", ("keys", name, "team"))
    if config.store and not config.store.url:  # or an empty variable would leave each replica with a store of its own
        yield ("store", "url"), "is empty. A Redis address, or sqlite:///state.db"
    yield from _agents(config.agents, source.names("agents"), source.names("models"))
    yield from _secrets(config, source)
    yield from _blank_grants(config, source)
    yield from _people(config, source.names("issuers"))


def _secrets(config: GatewayConfig, source: Source) -> Findings:
    owners: dict[str, str] = {}
    for name, key in config.keys.items():
        hashes = [("secret", hashlib.sha256(secret.encode()).hexdigest()) for secret in key.secret]
        hashes += [("sha256", digest.lower()) for digest in key.sha256]
        if not hashes and source.is_known(("keys", name, "sha256")):
            yield ("keys", name, "secret"), "missing. A key needs secret or sha256; `toolway keygen` makes one"
        for field, digest in hashes:
            if owners.setdefault(digest, name) != name:
                yield ("keys", name, field), f"is the same as that of the key '{owners[digest]}'"


def _blank_grants(config: GatewayConfig, source: Source) -> Findings:
    """Refuses a grant with nothing after it: it would count as not set, so removing its last entry would widen it."""
    places = [(section, name, "models") for section in ("teams", "keys") for name in source.names(section)]
    places += [("keys", name, "tools") for name, key in config.keys.items() if key.team]
    for place in filter(source.is_blank, places):
        yield place, "has nothing after it. Write [] to grant none, or remove the line for the default"


def _people(config: GatewayConfig, issuers: Collection[str]) -> Findings:
    """`issuers` are all the names in the file, also those of broken entries."""
    owners: dict[str, str] = {}
    for name, issuer in config.issuers.items():
        if (owner := owners.setdefault(issuer.url, name)) != name:
            yield ("issuers", name, "url"), f"is the same as that of the issuer '{owner}'; `audience` may be a list"
    for name, team in config.teams.items():
        for index, group in enumerate(team.groups):
            yield from check_group(group, issuers, ("teams", name, "groups", index))


def _agents(agents: Mapping[str, AgentConfig], names: Collection[str], models: Collection[str]) -> Findings:
    """`names` and `models` are all the agents and models in the file, also the broken ones."""
    for name, agent in agents.items():
        if name in models:
            yield ("agents", name), "this name is already used in `models`"
        if agent.model in names and agent.model not in models:
            yield ("agents", name, "model"), "names an agent, not a model. To hand tasks to one, list it in `agents`"
        elif models and agent.model not in models and not any(fnmatchcase(agent.model, each) for each in models):
            yield ("agents", name, "model"), f"names no model in the config. {choices(agent.model, models)}"
        for index, other in enumerate(agent.agents):
            yield from check_name(other, names, "agent", ("agents", name, "agents", index))
    yield from _nesting({name: agent.agents for name, agent in agents.items()})


def _nesting(subagents: Mapping[str, list[str]]) -> Findings:
    depths: dict[str, int] = {}
    try:
        for name in TopologicalSorter(subagents).static_order():
            depths[name] = 1 + max((depths[other] for other in subagents.get(name, ())), default=0)
            if depths[name] == MAX_AGENT_DEPTH + 1:
                yield ("agents", name, "agents"), f"starts a chain of more than {MAX_AGENT_DEPTH} agents"
    except CycleError as error:
        cycle = error.args[1][::-1]
        yield ("agents", cycle[0], "agents"), f"makes a cycle: {' -> '.join(cycle)}"


def idle_grants(config: GatewayConfig, tools: Collection[str]) -> Findings:
    """Grants that match no tool. They are only warnings, so that removing a tool needs no change to the keys."""
    for section, holders in (("teams", config.teams), ("keys", config.keys), ("agents", config.agents)):
        for name, holder in holders.items():
            for index, pattern in enumerate(entry.removeprefix("!") for entry in holder.tools or ()):
                if pattern != "*" and not any(fnmatchcase(tool, pattern) for tool in tools):
                    yield (section, name, "tools", index), f"matches no tool. {choices(pattern, tools)}"


def check_group(group: str, issuers: Collection[str], path: Place) -> Findings:
    issuer, slash, _ = group.partition("/")
    if not issuers:
        yield path, "is a group, but there are no `issuers` to say who is in it"
    elif len(issuers) > 1 and group != ANYONE and not (slash and issuer in issuers):
        yield path, f"must be written ISSUER/GROUP, since there are several issuers. {choices(issuer, issuers)}"


def check_connection(connection: ConnectionConfig, path: Place) -> Findings:
    yield from check_headers(connection.headers, connection, path)
    if connection.tls and connection.base_url.startswith("http://") and not connection.auth:
        yield (*path, "tls"), "has no effect, since base_url starts with http://"


def check_headers(headers: Collection[str], connection: ConnectionConfig, path: Place) -> Findings:
    seen: dict[str, str] = {}
    for name in headers:
        if seen.setdefault(name.lower(), name) != name:
            yield (*path, "headers", name), f"is the same header as {seen[name.lower()]}"
        elif name.lower() in _FRAMING:
            yield (*path, "headers", name), "is set by the gateway"
        elif name.lower() == "authorization" and connection.auth:
            yield (*path, "headers", name), "cannot be used with auth, which sets this header"


def check_name(name: str, defined: Collection[str], kind: str, path: Place) -> Findings:
    if name not in defined:
        yield path, f"names no {kind} in the config. {choices(name, defined)}"
