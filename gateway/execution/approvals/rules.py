"""Whether a tool's `approval` holds a given call."""

from typing import Any

import jmespath
from jmespath.visitor import TreeInterpreter

from gateway.auth.grants import any_of
from gateway.auth.principal import Principal
from gateway.config.approvals import ApprovalConfig
from gateway.core.messages import Json
from gateway.execution.call import CallContext, ServerCall
from gateway.tools.expressions import MISFIT


def needs_approval(rule: ApprovalConfig, arguments: Json, call: ServerCall, context: CallContext) -> bool:
    if rule.condition is None and rule.after is None:
        return True
    if rule.condition is not None and not _exempts(rule.condition, arguments, context.principal):
        return True
    if rule.after is None:
        return False
    if context.read_earlier is None:  # anything may have been read
        return True
    if call.read_before is None:  # judged once: what a sub-agent reads afterwards cannot have led to this call
        call.read_before = context.ownership.state.tools_read(before=call.path)
    return any(map(any_of(rule.after), context.read_earlier | call.read_before))


def _exempts(condition: str, arguments: Json, principal: Principal) -> bool:
    """Only a clean `false` lets a call through. An error, or any other value, holds it."""
    key, person = principal.key, principal.person
    caller = {"key": key.name, "team": key.team, "user": principal.user, "attributes": dict(key.attributes)}
    caller["claims"] = person.claims if person else None
    try:
        value = _Strict().visit(jmespath.compile(condition).parsed, {"arguments": arguments, "caller": caller})
    except MISFIT:
        return False
    return value is False


class _Strict(TreeInterpreter):
    """Raises ValueError for `<` or `>` on an absent value. JMESPath gives null, which `||` could turn into false."""

    def visit_comparator(self, node: Any, value: Any) -> Any:
        if (result := super().visit_comparator(node, value)) is None:
            raise ValueError("these values have no order")
        return result
