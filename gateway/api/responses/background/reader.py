"""Shows a job to a client of any replica: its response as it stands, or its stream of events."""

from collections.abc import AsyncIterator

from sse_starlette import EventSourceResponse

from gateway.agent.endings import as_api_error
from gateway.api.access import RequestContext
from gateway.api.open_runs import shutting_down
from gateway.api.responses.background.job import FIRST_EVENTS, Job
from gateway.api.responses.background.output import split_events
from gateway.api.responses.records import ResponseRecords, not_found
from gateway.api.responses.resource import write_stop
from gateway.core.backoff import Backoff
from gateway.core.errors import ApiError
from gateway.core.messages import Json
from gateway.store.base import StoreError
from gateway.wire.responses.ids import response_id, token_of

_EVICTED = "This response was evicted from the store before it ended (store.max_content). A write may have been made."


async def current_response(records: ResponseRecords, id: str) -> Json:
    """Any stored response. A job's is stored as `queued` until it ends, and meanwhile its events give the output."""
    response, job = await records.response(id), Job(records.services, token_of(id))
    if response["status"] != "queued":
        return response
    if not await job.load():
        return response | write_stop(ApiError(424, _EVICTED, code="interrupted"))
    if job.head.ended:
        return await records.response(id)
    return response | {"status": "in_progress", "output": job.output.items}


def event_stream(context: RequestContext, job: Job, after: int = -1) -> EventSourceResponse:
    response = EventSourceResponse(_follow(context, job, after))
    del response.headers["connection"]  # the server sets it, and may be about to stop
    return response


async def _follow(context: RequestContext, job: Job, after: int) -> AsyncIterator[bytes]:
    position, sequence, backoff = FIRST_EVENTS, 0, Backoff()
    try:
        while (entries := await job.read(position)) is not None:
            events = split_events(entries)
            if unseen := events[max(0, after + 1 - sequence) :]:
                yield b"\n\n".join([*unseen, b""])
                backoff = Backoff()
            position, sequence = position + len(entries), sequence + len(events)
            if job.head.ended:
                return
            if not context.gateway.runs.ready:
                raise shutting_down()
            await backoff.pause()
            await context.principal()  # its key may have been revoked
        raise not_found(response_id(job.token))
    except (ApiError, StoreError) as error:
        job.output.sequence = max(after, sequence - 1)  # this event is not stored, so it must move no client's cursor
        job.output.emit_error(as_api_error(error))
        yield job.output.take()
