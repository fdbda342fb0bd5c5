"""Tells the client and the report how each server call is getting on."""

from gateway.calls.call import ServerCall
from gateway.loop.scene import Scene
from gateway.protocol.turns import Json


def show_running(scene: Scene, call: ServerCall) -> None:
    scene.answer.show_progress(_entry(call, "running"))


def show_held(scene: Scene, call: ServerCall, approval_id: str | None) -> None:
    """None: the call has been approved."""
    if approval_id:
        scene.answer.show_progress(_entry(call, "awaiting_approval") | {"approval_id": approval_id})
    else:
        show_running(scene, call)
    scene.outlet.flush_soon()


def show_ended(scene: Scene, call: ServerCall, status: str) -> None:
    step, outcome = call.step, call.outcome
    call.finished, step.end, step.status = True, scene.report.elapsed(), status
    duration_ms = round(1000 * (step.end - step.start))
    if outcome:  # one from the journal keeps the time that it took then
        duration_ms = outcome.duration_ms = outcome.duration_ms or duration_ms
    entry = _entry(call, status, duration_ms)
    if outcome and scene.caller.key.config.show_results:
        entry["result"] = outcome.text
    if scene.records_content:
        step.arguments, step.result = call.call.arguments, outcome.text if outcome else None
    scene.answer.show_progress(entry)


def _entry(call: ServerCall, status: str, duration_ms: int | None = None) -> Json:
    return {
        "id": call.id,
        "name": call.call.name,
        "arguments": call.call.arguments,
        "round": call.step.round,
        "status": status,
        "duration_ms": duration_ms,
    }
