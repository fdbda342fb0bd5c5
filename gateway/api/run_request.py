"""Works out what a request asks for, and whether its key allows it."""

import re
from collections.abc import Collection, Iterable
from typing import Protocol

from gateway.agent.agents import Agent
from gateway.agent.run import RunRequest
from gateway.api.access import Headers
from gateway.api.snapshot import Snapshot
from gateway.auth.key import Key
from gateway.auth.principal import Principal
from gateway.core.errors import ApiError
from gateway.core.reading import require_utf8
from gateway.core.request import ClientRequest

_KEY_HEADER = b"idempotency-key"
_MAX_IDEMPOTENCY_KEY = 255


class RequestHead(Protocol):
    """What comes with a request's body: a RequestContext, or what was stored of one."""

    @property
    def headers(self) -> Headers: ...

    def caller(self, principal: Principal, user: str | None, header_names: Iterable[str] = ()) -> Principal: ...


def agent_for(
    snapshot: Snapshot, key: Key, model: str, wanted: list[str] | None = None, hidden: Collection[str] = ()
) -> Agent:
    """The agent for a model name. `wanted` narrows its tools, and `hidden` are the names of the client's own."""
    key.require_model(model)
    if model in snapshot.agents.configs:
        return snapshot.agents.of(model, key, wanted, hidden)
    route = snapshot.router.route(model)
    return Agent(route, snapshot.toolsets.of(key, ("*",) if wanted is None else wanted, hidden), key.loop)


def read_run_request(
    snapshot: Snapshot, principal: Principal, request: ClientRequest, context: RequestHead
) -> RunRequest:
    key, headers = principal.key, context.headers
    wanted, is_plain = _named_tools(request, headers), request.model not in snapshot.agents.configs
    if wanted is None and (request.is_side_request or (is_plain and not key.offers_tools(request.declares_tools))):
        wanted = []
    agent = agent_for(snapshot, key, request.model, wanted, request.client_tool_names)
    granted = toolset = agent.toolset
    if wanted is not None or request.client_tool_names or not is_plain:
        granted = snapshot.toolsets.of(key)
    if request.choices > 1 and toolset.tools:
        message = "n > 1 cannot be used while server tools are on offer. Send `server_tools: []` to offer none."
        raise ApiError(400, message, param="server_tools")
    if toolset.tools:
        require_utf8(request.body)  # with no tools, the body passes through and the upstream judges it
        request.drops_empty_answers |= headers.get(b"user-agent", b"").startswith((b"pydantic-ai/", b"Agents/"))
    return RunRequest(
        request,
        context.caller(principal if is_plain else agent.bind(principal), request.user, granted.caller_headers),
        agent,
        remembers=bool(granted.tools or toolset.tools) or agent.route.hides_reasoning,
        idempotency_key=valid_idempotency_key(header_text(headers, _KEY_HEADER)) if _KEY_HEADER in headers else None,
        sdk_retry=request.is_retry or headers.get(b"x-stainless-retry-count", b"").lstrip(b"0").isdigit(),
    )


def _named_tools(request: ClientRequest, headers: Headers) -> list[str] | None:
    if request.server_tools is not None:
        return request.server_tools
    if b"x-toolway-tools" in headers:
        return re.findall(r'[^\s,"\[\]]+', header_text(headers, b"x-toolway-tools"))
    return None


def valid_idempotency_key(text: str) -> str | None:
    if len(text) > _MAX_IDEMPOTENCY_KEY:
        raise ApiError(400, f"An Idempotency-Key may have at most {_MAX_IDEMPOTENCY_KEY} characters.")
    return text or None


def header_text(headers: Headers, name: bytes) -> str:
    return headers.get(name, b"").decode(errors="backslashreplace")
