"""A run of one tool call. The executor and the run's ownership make every decision, as they do in chat."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from gateway.agent.endings import after_write
from gateway.agent.request_task import RequestTask
from gateway.api.direct.request import DirectRequest
from gateway.core.encoder import ResponseBody
from gateway.core.errors import CLIENT_LEFT, ApiError
from gateway.core.events import Envelope
from gateway.core.messages import SERVER_CALL_PREFIX, SUCCEEDED, ToolResult
from gateway.core.responder import Responder
from gateway.execution.call import GAVE_WAY, CallContext, ServerCall
from gateway.execution.executor import ToolExecutor
from gateway.execution.services import Services
from gateway.execution.standalone import execute_alone, lone_call
from gateway.runs.identity import RequestIdentity
from gateway.runs.journal import Superseded
from gateway.runs.ownership import Ownership
from gateway.runs.retries.errors import PossibleDuplicate
from gateway.store.base import StoreError
from gateway.telemetry.report import Report
from gateway.wire.fields import present

_JUST_BROKE_OFF = (
    "An equal call broke off less than a minute ago, and its write may already have happened. Nothing was sent. "
    "Check with a read before you try again. Calls that carry an Idempotency-Key are spared this."
)


class DirectEncoder(ResponseBody):
    """Encodes the call's result as plain JSON."""

    def show_running(self, approval_id: str | None) -> None:
        """The call is running, or awaits this approval."""

    def show_result(self, call_id: str, result: ToolResult) -> None:
        body = {"id": call_id, "status": result.status, "result": result.text}
        extra = present(images=result.images or None, approval_id=result.approval or None)
        self.body = msgspec.json.encode(body | extra)


class DirectRun(RequestTask):
    def __init__(
        self,
        request: DirectRequest,
        services: Services,
        encoder: DirectEncoder,
        responder: Responder,
        report: Report,
        confirm: Callable[[ServerCall, CallContext], Awaitable[ToolResult | None]] | None = None,
    ) -> None:
        """`confirm` runs before a new call, and may give its result in the executor's place."""
        principal = request.principal
        super().__init__(principal, services.limits.meter(principal), responder, report)
        self._request = request
        self._services = services
        self._encoder = encoder
        self._confirm = confirm
        identity = RequestIdentity(principal, request.fingerprint, request.idempotency_key, direct=True)
        self._ownership = Ownership(services.store, services.heartbeat, identity, Envelope(""))
        self._context = CallContext(principal, self._ownership, self._meter, report, direct=True)
        self._context.on_held = lambda _, approval_id: encoder.show_running(approval_id)
        self._call: ServerCall | None = None

    def client_left(self) -> None:
        self._ownership.client_left()
        super().client_left()

    async def _work(self) -> None:
        await self._meter.admit(None, ())
        self._encoder.headers |= self._meter.headers
        self._encoder.show_running(None)
        begin = self._open
        while True:
            with suppress(Superseded):
                await begin()
                return await self._run_call()
            begin = self._follow

    async def _open(self) -> None:
        try:
            await self._ownership.raise_if_retry()
        except StoreError:  # going on is safe, since a write asks again
            if self._services.fails_on_outage:
                raise

    async def _follow(self) -> None:
        """An earlier try had this Idempotency-Key: wait for it to end, or take its place if it broke off."""
        ownership = self._ownership
        self._end_call(GAVE_WAY)
        await ownership.join()
        while ownership.following:
            for _, approval_id in ownership.state.head.awaiting:
                self._encoder.show_running(approval_id)
            await ownership.poll()
        if ownership.state.rounds:
            self._report.outcome, self._encoder.headers["idempotent-replayed"] = "replayed", "true"

    async def _run_call(self) -> None:
        context, tool = self._context, self._request.tool
        call_id = SERVER_CALL_PREFIX + self._ownership.state.head.id
        call = self._call = lone_call(context, tool, self._request.arguments, call_id)
        if call.result and not (call.is_resumable and self._ownership.state.head.is_open):
            call.step.reused = True
        elif self._confirm and not call.result and (refusal := await self._confirm(call, context)):
            context.set_result(call, refusal)
        else:
            context.set_result(call, await execute_alone(ToolExecutor(self._services, context), call, tool))

    async def _conclude(self, error: ApiError | None) -> ApiError | None:
        ownership, call, has_key = self._ownership, self._call, bool(self._request.idempotency_key)
        result = call.result if call else None
        self._end_call(result.status if result else "cancelled")
        if isinstance(error, PossibleDuplicate):
            error.message = error.message if has_key else _JUST_BROKE_OFF
        elif error and error.status != CLIENT_LEFT and ownership.state.write_count:
            has_answer = result and result.status in ("ok", "unknown")  # although a shutdown, say, cut the run short
            error = None if has_answer else after_write(error, can_resume=has_key)
        if error:
            await ownership.fail(error, note_for_retry=False)
            return error
        assert call and result
        self._encoder.show_result(call.id, result)
        # A write in doubt counts as broken off. Under a key, a call that changed nothing may be tried again, and one
        # that is queued may be asked after.
        if result.status == "unknown" or (has_key and result.status not in SUCCEEDED):
            await ownership.fail(ApiError(424, result.text), note_for_retry=False)
        else:
            await ownership.finish()
        return None

    def _end_call(self, status: str) -> None:
        if self._call:
            self._call.end(status, self._report, self._services.config.record_content)
        self._call = None

    async def _close(self, *, delivered: bool) -> None:
        await self._ownership.close(delivered=delivered)
