"""Prepares the run of a Responses request, and stores its response before the client has it."""

from msgspec.structs import replace

from gateway.agent.run import Run, RunRequest
from gateway.api.responses.encoder import ResponsesEncoder
from gateway.api.responses.history import HistoryLoader
from gateway.api.responses.records import Owner, ResponseRecords
from gateway.api.responses.request import ResponsesRequest
from gateway.api.run_request import RequestHead, read_run_request
from gateway.api.snapshot import Snapshot
from gateway.auth.principal import Principal
from gateway.core.errors import ApiError
from gateway.store.base import StoreError
from gateway.wire.errors import overflows_context


async def prepare_run(
    snapshot: Snapshot, principal: Principal, request: ResponsesRequest, head: RequestHead, owner: Owner | None = None
) -> RunRequest:
    """`owner` is given for a resumed job, whose `head` has lost the caller's tokens."""
    caller = head.caller(principal, request.user, snapshot.toolsets.of(principal.key).caller_headers)
    await HistoryLoader(ResponseRecords(snapshot.services, owner or Owner.of(caller))).complete(request)
    run_request = read_run_request(snapshot, principal, request, head)
    if request.max_tool_calls and request.max_tool_calls < (loop := run_request.agent.loop).max_calls:
        agent = replace(run_request.agent, loop=loop.model_copy(update={"max_calls": request.max_tool_calls}))
        run_request.agent, run_request.principal = agent, agent.bind(run_request.principal)
    return run_request


class ResponsesRun(Run):
    _encoder: ResponsesEncoder
    _request: ResponsesRequest

    async def _conclude(self, error: ApiError | None) -> ApiError | None:
        encoder, turn = self._encoder, self._request.turn
        if error := await super()._conclude(error):
            if self._request.is_codex and overflows_context(error):
                error.code = "context_length_exceeded"  # on which alone it shortens its history
            encoder.stop(error)
        if self._request.is_stored and (encoder.begun or not error):  # else nobody has its id
            rounds = None if error else self._ownership.state.rounds
            turn.in_memory = self._loop.memory.records.saved_at
            try:
                await ResponseRecords(self._services, turn.owner).save(turn, encoder.response(), rounds)
            except StoreError:  # the answer is worth more than its record
                encoder.fields["store"] = False
        if not error:
            encoder.deliver()
        return error
