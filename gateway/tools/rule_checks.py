"""Mistakes in a tool's `approval` and `dedupe`, each of which would leave a write unguarded or unsendable."""

import re
from collections.abc import Iterator
from typing import Any

from gateway.auth.grants import Grant, is_pattern
from gateway.auth.keys import Keys
from gateway.config.approvals import ApprovalConfig
from gateway.config.credentials import in_forwarded
from gateway.config.gateway import GatewayConfig
from gateway.config.service import DedupeConfig
from gateway.config.settings import Settings
from gateway.tools.expressions import Expression
from gateway.tools.schema import Flaw, near_miss
from gateway.tools.service_tool import ServiceTool

_CALLER = ("key", "team", "user", "attributes", "claims")
# Kinds of JMESPath node in which only the first child sees the whole document.
_CHAINS = re.compile(r"subexpression|index_expression|(filter_|value_)?projection|flatten|pipe")


def rule_flaws(tool: ServiceTool, settings: Settings) -> Iterator[Flaw]:
    config = tool.config
    if isinstance(config.dedupe, DedupeConfig):
        if not tool.writes:
            yield ("dedupe",), "`by` is for writes; a read can have `cache`"
        required = config.parameters.get("required", [])
        for name in config.dedupe.by if _has_schema(tool) else ():
            if name not in required:
                yield ("dedupe", "by"), f"{name} is not a required argument{near_miss(name, required)}"
    if rule := config.approval:
        if rule.condition is not None:
            yield from ((("approval", "if"), message) for message in _condition_flaws(rule.condition, tool))
        names = [name for service in settings.services for name in service.tools] if rule.after else []
        for entry in rule.after or ():
            if entry not in names and not is_pattern(entry):
                yield ("approval", "after"), f"there is no tool named {entry}{near_miss(entry, names)}"
        if (token := _callers_token(tool, settings.config)) and _detaches(rule, tool, settings.config):
            why = f"the tool needs the caller's own {token}, which is never stored"
            yield ("approval",), f"cannot be detached, since {why}; make `wait` as long as `timeout`"


def _has_schema(tool: ServiceTool) -> bool:
    """Whether the tool file has a valid schema for the tool. For MCP, it may come from the server instead."""
    if any(place[:1] == ("parameters",) for place, _ in tool.flaws):
        return False
    return not tool.service.mcp or "parameters" in tool.config.model_fields_set


def _condition_flaws(condition: str, tool: ServiceTool) -> Iterator[str]:
    try:
        paths = list(_paths(Expression(condition).tree))
    except ValueError as error:
        yield str(error)
        return
    if not paths:
        yield "names no argument; write it as in arguments.amount > `500`"
    arguments = tool.config.parameters.get("properties", {})
    for root, *rest in paths:
        if root not in ("arguments", "caller"):
            yield f"{root} is neither `arguments` nor `caller`; write arguments.{root}, or '{root}' for text"
        elif root == "caller" and rest and rest[0] not in _CALLER:
            yield f"caller has no {rest[0]}; it has {', '.join(_CALLER)}"
        elif root == "arguments" and rest and _has_schema(tool) and rest[0] not in arguments:
            yield f"there is no argument {rest[0]}{near_miss(rest[0], arguments)}"


def _paths(node: Any) -> Iterator[list[str]]:
    """The first one or two names of each path that starts at the top of the document."""
    children = [child for child in node["children"] if isinstance(child, dict)]
    if node["type"] == "field":
        yield [node["value"]]
    elif node["type"] == "subexpression" and children[0]["type"] == "field":
        yield [children[0]["value"], *next(_paths(children[1]), [])]
    elif node["type"] != "expref":
        for child in children[:1] if _CHAINS.fullmatch(node["type"]) else children:
            yield from _paths(child)


def _callers_token(tool: ServiceTool, config: GatewayConfig) -> str | None:
    """Names the caller's credential that the tool sends, if any: an exchanged token or a forwarded header."""
    if tool.service.auth and tool.service.auth.token_exchange:
        return "token"
    for header, fields in tool.forwarded.fields.items():
        if header in map(str.lower, config.transient_headers) or in_forwarded("example", header, fields):
            return f"{header} header"
    return None


def _detaches(rule: ApprovalConfig, tool: ServiceTool, config: GatewayConfig) -> bool:
    timeout = rule.timeout or config.approvals.timeout
    keys = Keys(config).by_name.values()
    loops = [key.loop for key in keys if key.tools_granted.allows(tool.name, tool.writes)] or [config.loop]
    for name, agent in config.agents.items():
        if agent.loop and "timeout" in agent.loop.model_fields_set and _reaches(name, tool, config):
            loops.append(agent.loop)
    return any(rule.wait_for(timeout, loop.timeout) < timeout for loop in loops)


def _reaches(agent: str, tool: ServiceTool, config: GatewayConfig) -> bool:
    """Whether the agent has the tool, or a sub-agent does at any depth."""
    names = [agent]
    for name in names:
        names += [other for other in config.agents[name].agents if other in config.agents and other not in names]
    return any(Grant(tuple(config.agents[name].tools)).allows(tool.name) for name in names)
