"""Why the model may not make a call in this round, whatever its arguments are."""

from gateway.agent.context import RunContext
from gateway.config.problem import nearest
from gateway.core.messages import ToolCall, ToolResult
from gateway.tools.tool import Tool


def refusal_of(
    context: RunContext, call: ToolCall, tool: Tool | None, *, is_cut_short: bool, is_over_limit: bool
) -> ToolResult | None:
    """What the model is told in place of a result, or None if the call goes on to the executor."""
    if is_cut_short:
        return ToolResult("invalid", "Not sent: the reply was cut short.")
    if not (tool or context.request.owns(call)):
        known = [*(definition.name for definition in context.tools.definitions), *context.request.client_tool_names]
        near = nearest(call.name, known)
        hint = f"Did you mean {near}?" if near else f"The tools are: {', '.join(known)}."
        return ToolResult("invalid", f"There is no tool named {call.name[:100]!r}. {hint}")
    if not (tool and context.tool_choice.allows(call.name)):
        allowed = ", ".join(sorted(context.tool_choice.allowed or ()))
        advice = f"Call only: {allowed}." if allowed else "Answer without any tool."
        return ToolResult("denied", f"Not sent: {call.name} may not be called in this request. {advice}")
    if is_over_limit:
        return ToolResult("limited", "Not sent: this request has used up its tool calls. Answer with what you have.")
    return None
