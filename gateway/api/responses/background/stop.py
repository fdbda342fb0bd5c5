"""Ends a job that has failed or been cancelled, with or without a run."""

from gateway.agent.endings import after_write
from gateway.api.responses.background.job import Job
from gateway.api.responses.calls import ServerCalls
from gateway.api.responses.records import ResponseRecords
from gateway.api.responses.resource import write_stop
from gateway.core.errors import CLIENT_LEFT, ApiError
from gateway.core.events import GATEWAY_SERVICE, CallProgress
from gateway.core.messages import SERVER_CALL_PREFIX, Json
from gateway.runs.journal import Journal
from gateway.runs.state import RunState


async def stop_job(job: Job, response: Json, error: ApiError) -> None:
    journal = Journal(job.services.store, job.submission.journal)
    await journal.refresh()
    if journal.state.write_count and error.status not in (424, CLIENT_LEFT):  # it could not be resumed
        error = after_write(error, can_resume=False)
    await _withdraw_approvals(job, journal.state)
    await _show_calls(job, journal.state)
    job.output.close_all()
    response = response | write_stop(error) | {"output": job.output.items}
    records = ResponseRecords(job.services, job.submission.owner)
    if stored := await records.load(job.token):
        await records.save(stored.turn, response)
    if response["error"]:
        job.output.emit_error(error)
    await job.end(response)


async def _withdraw_approvals(job: Job, state: RunState) -> None:
    """Withdraw the queued calls that no other run has joined, or a later approval would still send them."""
    for result in state.results():
        if result.status == "queued" and result.approval:
            await job.services.approvals.update(result.approval, lambda approval: approval.give_up(state.head.id))


async def _show_calls(job: Job, state: RunState) -> None:
    services, output, calls = job.services, job.output, ServerCalls(job.output)
    for index, item in enumerate(output.items):  # an approved call is sent whether or not its run goes on
        approval_id = item.get("approval_request_id")
        if approval_id and (approval := await services.approvals.get(approval_id)) and approval.detached:
            status = approval.outcome or ("unknown" if approval.sender else "queued")
            if index in output.open:
                calls.end(index, status)
            elif item.get("call_status") == "queued":  # a run that cannot pause has already ended its item
                item["call_status"] = status
    # A write is journaled before it is sent, but its events are stored later, and may have died with their worker.
    for number, path in enumerate(state.write_spans):
        call, result = state.call_at(path)
        id, tool = f"{SERVER_CALL_PREFIX}{state.head.id}{number}", services.catalog.tools.get(call.name)
        service = tool.service.service if tool else GATEWAY_SERVICE
        calls.show(CallProgress(id, call, path[-2], result.status if result else "unknown", 0, service=service))
