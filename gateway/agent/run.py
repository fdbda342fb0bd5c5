"""A request's life around its loop: admission, memory, leading the run or joining another try's, and the ending."""

from contextlib import suppress
from functools import partial

from msgspec import Struct

from gateway.agent.agents import Agent
from gateway.agent.context import CallIds, RunContext
from gateway.agent.earlier_turns import EarlierTurns
from gateway.agent.endings import after_write, as_api_error
from gateway.agent.loop import AgentLoop
from gateway.agent.progress import show_held
from gateway.agent.request_task import RequestTask
from gateway.agent.subagent import run_subagent
from gateway.agent.tool_choice import ToolChoicePlan
from gateway.agent.visible_tools import VisibleTools
from gateway.auth.principal import Principal
from gateway.core.encoder import ResponseEncoder, StreamEncoder
from gateway.core.errors import CLIENT_LEFT, ApiError
from gateway.core.request import ClientRequest
from gateway.core.responder import Responder
from gateway.core.threads import to_thread_if_large
from gateway.execution.call import CallContext
from gateway.execution.executor import ToolExecutor
from gateway.execution.services import Services
from gateway.limits.errors import STORE_UNAVAILABLE
from gateway.runs.identity import RequestIdentity
from gateway.runs.journal import Superseded
from gateway.runs.ownership import Ownership
from gateway.runs.retries.errors import PossibleDuplicate
from gateway.store.base import StoreError
from gateway.telemetry.report import Report

_CANNOT_JOIN = "Another try of this request has taken its place, so do not run the tool calls in this answer."


class RunRequest(Struct):
    """An authenticated request, with the agent that serves it."""

    request: ClientRequest
    principal: Principal
    agent: Agent
    remembers: bool  # conversation memory is on for it
    idempotency_key: str | None
    sdk_retry: bool  # its SDK has marked it as a retry

    def identity(self) -> RequestIdentity:
        request = self.request
        fingerprint = partial(to_thread_if_large, len(request.body), request.fingerprint)
        caller = self.principal.for_session(request.session)
        return RequestIdentity(caller, fingerprint, self.idempotency_key, self.sdk_retry)


class Run(RequestTask):
    """Answers one request to a model, in whichever API its `encoder` speaks."""

    def __init__(
        self,
        run_request: RunRequest,
        services: Services,
        encoder: ResponseEncoder,
        responder: Responder,
        report: Report,
    ) -> None:
        request, principal, agent = run_request.request, run_request.principal, run_request.agent
        super().__init__(principal, services.limits.meter(principal), responder, report)
        identity = run_request.identity()
        self._request = request
        self._services = services
        self._encoder = encoder
        self._has_idempotency_key = bool(run_request.idempotency_key)
        self._may_write = agent.toolset.needs_journal
        self._can_resume = identity.identifies_caller
        self._ownership = Ownership(
            services.store, services.heartbeat, identity, encoder.envelope, responder.expect_silence
        )
        call_context = CallContext(principal, self._ownership, self._meter, report)
        self._context = RunContext(
            services=services,
            ownership=self._ownership,
            call_context=call_context,
            executor=ToolExecutor(services, call_context),
            report=report,
            call_ids=CallIds(self._ownership.state.head.id),
            run_subagent=run_subagent,
            principal=principal,
            agent=agent,
            request=request,
            tools=VisibleTools(agent.toolset, request, agent.loop.max_tools),
            tool_choice=ToolChoicePlan(request.tool_choice, has_tools=bool(agent.toolset.tools)),
            encoder=encoder,
            responder=responder,
            meter=self._meter,
        )
        call_context.on_held = partial(show_held, self._context)
        self._loop = AgentLoop(self._context)
        self._earlier_turns = EarlierTurns(self._context, self._loop.memory, run_request.remembers)

    def client_left(self) -> None:
        self._ownership.client_left()
        super().client_left()

    async def _work(self) -> None:
        context = self._context
        for name in context.tool_choice.named:
            if name and name not in context.agent.toolset.tools and name not in self._request.client_tool_names:
                raise ApiError(400, f"'tool_choice' names {name!r}, which is not on offer.", param="tool_choice")
        await self._loop.requester.admit(may_be_replay=self._has_idempotency_key)
        await self._earlier_turns.recall()
        if context.tools.searches:
            await context.tools.choose(self._loop.memory.history, context.tool_choice.named, context.call_context)
        try:
            await self._lead()
        except Superseded:
            await self._join()

    async def _lead(self) -> None:
        """Run the loop as a new request. Raises Superseded, at the latest before a write, if it is a retry."""
        try:
            if self._has_idempotency_key or self._may_write:
                # Calls to the client's tools stream out before any write, and cannot be taken back.
                await self._ownership.raise_if_retry(look_now=self._request.stream and bool(self._request.client_tools))
        except StoreError:  # going on is safe, since the first write asks again
            if self._has_idempotency_key and self._services.fails_on_outage:
                raise
        try:
            await self._loop.run()
        except ApiError as error:
            # An unmarked retry is found out only at its first write, and this try may have failed before that. So look
            # now: if an earlier try wrote, Superseded or PossibleDuplicate is raised in place of the error.
            if self._may_write and error.code != STORE_UNAVAILABLE and error.status != 401:
                with suppress(StoreError):
                    await self._ownership.raise_if_retry(look_now=True)
            raise

    async def _join(self) -> None:
        """Run the loop over the earlier try's run instead: follow it, resume it or replay it."""
        ownership, call_ids = self._ownership, self._context.call_ids
        while True:
            if self._loop.client_calls and self._request.stream:
                raise ApiError(424, _CANNOT_JOIN, code=424)
            with suppress(Superseded):  # yet another try may get there first
                await ownership.join()
                if ownership.state.rounds and not self._report.resumed:
                    self._report.outcome, self._encoder.headers["idempotent-replayed"] = "replayed", "true"
                elif self._encoder.headers.pop("idempotent-replayed", None):  # the run that it followed is gone
                    self._report.outcome = "ok"
                if not call_ids.issued:
                    call_ids.run_id = ownership.state.head.id
                self._encoder.restart()
                return await self._loop.run()

    async def _conclude(self, error: ApiError | None) -> ApiError | None:
        if error is None:
            try:
                await self._finish()
                return None
            except Exception as failure:
                error = as_api_error(failure)
        has_client = error.status != CLIENT_LEFT
        if self._ownership.state.write_count and has_client and not isinstance(error, PossibleDuplicate):
            error = after_write(error, can_resume=self._can_resume)
        # No SDK retries an error inside a stream. If we noted that a retry is due, another request's retry would use up
        # the note, and write again.
        is_in_stream = has_client and isinstance(self._encoder, StreamEncoder) and self._encoder.begun
        await self._ownership.fail(error, note_for_retry=self._may_write and not is_in_stream)
        return error

    async def _finish(self) -> None:
        """Store the run and what later turns need of it, before the client has the end of the answer."""
        await self._ownership.finish()
        await self._earlier_turns.keep(self._loop.client_calls)
        self._encoder.finish(self._ownership.state.rounds[-1].response, self._loop.client_calls)
        if self._services.config.record_content:
            self._report.prompt, self._report.answer = self._request.messages[-1].text, self._encoder.text

    async def _close(self, *, delivered: bool) -> None:
        self._context.call_context.stop_reporting()
        await self._ownership.close(delivered=delivered)
