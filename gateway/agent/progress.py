"""Tells the client and the report the progress of each server call."""

from gateway.agent.context import RunContext, nested_id
from gateway.core.events import GATEWAY_SERVICE, CallProgress
from gateway.core.messages import ToolCall
from gateway.execution.call import ServerCall
from gateway.runs.state import CallPath, RunState


def show_running(
    context: RunContext, call_id: str, call: ToolCall, round: int, parent: str, approval_id: str | None = None
) -> CallProgress:
    """Show that a call is running or, given an `approval_id`, awaits approval."""
    status = "awaiting_approval" if approval_id else "running"
    progress = CallProgress(call_id, call, round, status, service=_service(context, call), parent=parent)
    progress.approval_id = approval_id
    context.encoder.show_progress(progress)
    return progress


def show_held(context: RunContext, call: ServerCall, approval_id: str | None) -> None:
    show_running(context, call.id, call.model_call, call.step.round, call.step.parent, approval_id)
    context.responder.flush_soon()


def show_followed(
    context: RunContext, state: RunState, shown: dict[CallPath, CallProgress], path: CallPath, id: str, parent: str = ""
) -> None:
    """Show what is new of another try's call and those under it. `shown` has what was last shown of each."""
    approval_id = dict(state.head.awaiting).get(path)
    if path not in shown or shown[path].approval_id != approval_id:
        shown[path] = show_running(context, id, state.call_at(path)[0], path[-2], parent, approval_id)
    for number, round in enumerate(state.rounds_under(path) if state.has_rounds_under(path) else (), 1):
        for position in range(len(round.response.calls)):
            show_followed(context, state, shown, (*path, number, position), nested_id(id, number, position), id)


def show_ended(context: RunContext, call: ServerCall, status: str, *, replayed: bool = False) -> None:
    """End a call's step, and show its status. `replayed`: an earlier try made it, and its result is from the log."""
    step, result = call.step, call.result
    call.end(status, context.report, context.services.config.record_content)
    duration_ms = round(1000 * (step.end - step.start))
    if result:  # one from the log keeps the time that it took then
        duration_ms = result.duration_ms = result.duration_ms or duration_ms
    progress = CallProgress(
        call.id, call.model_call, step.round, status, duration_ms, service=_service(context, call.model_call)
    )
    progress.parent = step.parent
    if result and result.approval:
        progress.approval_id = result.approval
    if replayed:
        progress.replayed = step.reused = True
    if result and context.principal.key.config.show_results:
        progress.result = result.text
    context.encoder.show_progress(progress)


def _service(context: RunContext, call: ToolCall) -> str:
    tool = context.agent.toolset.reachable.get(call.name)
    return tool.service.service if tool else GATEWAY_SERVICE
