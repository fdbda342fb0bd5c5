"""What a direct call asks for, and whether its key allows it."""

import secrets
from dataclasses import dataclass
from functools import cached_property

import msgspec

from gateway.api.snapshot import Snapshot
from gateway.auth.key import Key
from gateway.auth.principal import Principal
from gateway.config.problem import nearest
from gateway.core.digest import digest
from gateway.core.errors import ApiError
from gateway.tools.tool import Prepared, Refused, Tool
from gateway.tools.toolset import Toolset


@dataclass
class DirectRequest:
    principal: Principal
    tool: Tool
    arguments: str  # JSON, not yet checked
    idempotency_key: str | None

    @cached_property
    def prepared(self) -> Prepared | None:
        """The checked call, for comparing and showing but never for sending. None if it is invalid."""
        try:
            return self.tool.prepare(self.arguments, self.principal, "")
        except Refused:
            return None

    @property
    def question(self) -> str:
        """What a user is asked, to approve the call."""
        arguments = msgspec.json.encode(self.prepared.arguments).decode() if self.prepared else self.arguments
        return f"Allow {self.tool.name} with these arguments?\n{msgspec.json.format(arguments)}"

    async def fingerprint(self) -> str:
        """Equal for calls that ask the same, however their arguments are spelled and whichever way they came in."""
        if not (self.tool.writes or self.idempotency_key):
            return secrets.token_hex(20)  # a read that broke off awaiting approval is no reason to refuse the next
        return digest("direct", self.tool.name, self.prepared.arguments if self.prepared else self.arguments)


def direct_tools(snapshot: Snapshot, key: Key) -> Toolset:
    if not key.config.direct:
        message = "Calling tools with no model needs a key or team with `direct: true`."
        raise ApiError(403, message, code="direct_required")
    return snapshot.toolsets.of(key)


def find_tool(toolset: Toolset, name: str) -> Tool:
    """The tool, or a 404. One that is not granted looks like one that does not exist."""
    if tool := toolset.tools.get(name) or toolset.unavailable.get(name):  # a call to that fails, and says why
        return tool
    near = nearest(name[:100], list(toolset.tools))
    hint = f" Did you mean {near}?" if near else ""
    raise ApiError(404, f"This key has no tool named {name[:100]!r}.{hint}", code="tool_not_found")
