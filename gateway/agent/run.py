"""A request's life around its loop: admission, memory, leading or following other tries, and the ending."""

from contextlib import suppress
from functools import partial

from msgspec import Struct

from gateway.agent.agents import Agent
from gateway.agent.context import CallCounter, RunContext
from gateway.agent.loop import AgentLoop
from gateway.agent.progress import show_held
from gateway.agent.request_task import RequestTask, after_write, as_api_error
from gateway.agent.subagent import run_subagent
from gateway.agent.subagent_writes import tell_of_writes
from gateway.agent.tool_choice import ToolChoicePlan
from gateway.agent.visible_tools import VisibleTools
from gateway.auth.principal import Principal
from gateway.core.encoder import ResponseEncoder, StreamEncoder
from gateway.core.errors import CLIENT_LEFT, ApiError
from gateway.core.request import ClientRequest
from gateway.core.responder import Responder
from gateway.core.threads import to_thread_if_large
from gateway.execution.approvals.results import refresh_queued
from gateway.execution.call import CallContext, ServerCall
from gateway.execution.executor import ToolExecutor
from gateway.execution.services import Services
from gateway.limits.errors import STORE_UNAVAILABLE
from gateway.memory.conversation import TOKEN_LENGTH
from gateway.memory.conversation_ids import ConversationIds
from gateway.memory.reads import ReadNotes
from gateway.runs.identity import RequestIdentity
from gateway.runs.journal import Superseded
from gateway.runs.ownership import Ownership
from gateway.runs.retries.errors import PossibleDuplicate
from gateway.runs.state import tools_read
from gateway.store.base import StoreError
from gateway.telemetry.report import Report
from gateway.tools.tool import ConversationRef

_REPLAYED = "idempotent-replayed"
_CANNOT_FOLLOW = "Another try of this request has taken its place, so do not run the tool calls in this answer."


class RunRequest(Struct):
    """An authenticated request, with the agent that serves it."""

    request: ClientRequest
    principal: Principal
    agent: Agent
    remembers: bool
    idempotency_key: str | None
    sdk_retry: bool


class Run(RequestTask):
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
        self._run_request = run_request
        self._request = request
        self._toolset = agent.toolset
        self._services = services
        self._encoder = encoder
        fingerprint = partial(to_thread_if_large, len(request.body), request.fingerprint)
        owner = principal.for_session(request.session)
        self._can_resume = bool(run_request.idempotency_key or owner.is_named)
        identity = RequestIdentity(owner, fingerprint, run_request.idempotency_key, run_request.sdk_retry)
        self._ownership = Ownership(
            services.store, services.heartbeat, identity, encoder.envelope, responder.expect_silence
        )
        self._context = RunContext(
            services,
            ToolExecutor(services, CallContext(principal, self._ownership, self._meter, report, self._show_held)),
            responder,
            report,
            CallCounter(self._ownership.state.head.id),
            run_subagent,
            principal,
            agent,
            request,
            VisibleTools(agent.toolset, request, agent.loop.max_tools),
            ToolChoicePlan(request.tool_choice, has_tools=bool(agent.toolset.tools)),
            encoder,
            self._meter,
        )
        self._loop = AgentLoop(self._context)
        self._notes: ReadNotes | None = None
        self._ids: ConversationIds | None = None

    def client_left(self) -> None:
        self._ownership.client_left()
        super().client_left()

    def _show_held(self, call: ServerCall, approval_id: str | None) -> None:
        show_held(self._context, call, approval_id)

    async def _work(self) -> None:
        context, memory = self._context, self._loop.memory
        for name in context.choice.named:
            if name and name not in self._toolset.tools and name not in self._request.client_tool_names:
                raise ApiError(400, f"'tool_choice' names {name!r}, which is not on offer.", param="tool_choice")
        await self._loop.requester.admit(may_be_replay=bool(self._run_request.idempotency_key))
        await self._recall()
        if not self._principal.is_named and self._services.catalog.has_caller_sessions:
            await self._recall_conversation()
        if context.tools.searches:
            await context.tools.choose(memory.history, context.choice.named, context.executor.context)
        try:
            await self._lead()
        except Superseded:
            await self._follow()

    async def _recall(self) -> None:
        """Restore what the conversation's earlier turns hid, and which tools they read."""
        services, memory, remembers = self._services, self._loop.memory, self._run_request.remembers
        await memory.recall(look_up=remembers, needs_store=services.needs_store, tools=self._toolset.reachable)
        if rounds := memory.rounds:
            await refresh_queued(services, self._context.executor.context, rounds)
            tell_of_writes(rounds)
        if services.tracks_reads and remembers:
            conversation = await memory.conversation()
            self._notes = ReadNotes(services.store, self._principal, conversation, services.config.memory.ttl)
            earlier = await self._notes.recall(self._request.messages)
            self._context.executor.context.read_earlier = None if earlier is None else earlier | tools_read(rounds)

    async def _recall_conversation(self) -> None:
        """Tell this conversation from the key's others, by the client's session or else by its history."""
        calls = self._context.executor.context
        if self._request.session:
            calls.conversation = ConversationRef(f"session:{self._request.session}")
        elif self._run_request.remembers:
            self._ids = ConversationIds(self._services.store, self._principal, await self._loop.memory.conversation())
            await self._ids.recall()
            calls.conversation = self._ids.ref(self._ownership.state)

    async def _lead(self) -> None:
        try:
            if self._run_request.idempotency_key or self._toolset.needs_journal:
                # Calls to the client's tools stream out before any write, and cannot be taken back.
                await self._ownership.open(look_now=self._request.stream and bool(self._request.client_tools))
        except StoreError:  # going on is safe, since the first write asks again
            if self._run_request.idempotency_key and self._services.needs_store:
                raise
        try:
            await self._loop.run()
        except ApiError as error:
            # An unmarked retry that fails before its first write must not hide the write of the run that it repeats.
            if self._toolset.needs_journal and error.code != STORE_UNAVAILABLE and error.status != 401:
                with suppress(StoreError):
                    await self._ownership.open(look_now=True)
            raise

    async def _follow(self) -> None:
        run, headers = self._ownership, self._encoder.headers
        while True:
            if self._loop.returned and self._request.stream:
                raise ApiError(424, _CANNOT_FOLLOW, code=424)
            with suppress(Superseded):
                await run.join()
                if self._ids:
                    self._context.executor.context.conversation = self._ids.ref(run.state)
                if run.state.rounds and not self._report.resumed:
                    self._report.outcome, headers[_REPLAYED] = "replayed", "true"
                if not self._context.calls.named:
                    self._context.calls.token = run.state.head.id
                self._encoder.restart()
                return await self._loop.run()

    async def _conclude(self, error: ApiError | None) -> ApiError | None:
        if error is None:
            try:
                await self._finish()
                return None
            except Exception as failure:
                error = as_api_error(failure)
        if self._ownership.state.writes and error.status != CLIENT_LEFT and not isinstance(error, PossibleDuplicate):
            error = after_write(error, can_resume=self._can_resume)
        # No SDK retries an error inside a stream, and a retry left due would let another request's retry write again.
        ends_stream = isinstance(self._encoder, StreamEncoder) and self._encoder.begun and error.status != CLIENT_LEFT
        await self._ownership.fail(error, may_write=self._toolset.needs_journal and not ends_stream)
        return error

    async def _finish(self) -> None:
        context, encoder, rounds = self._context, self._encoder, self._ownership.state.rounds
        response = rounds[-1].response
        await self._ownership.finish()
        hides_something = len(rounds) > 1 or any(rounds[-1].results) or self._loop.returned
        if self._run_request.remembers and hides_something:
            token = context.calls.token[:TOKEN_LENGTH] if encoder.shows_server_calls and context.calls.named else ""
            await self._loop.memory.keep(rounds, encoder.text, self._loop.returned, token)
        if self._notes and (earlier := context.executor.context.read_earlier) is not None:
            await self._notes.keep(earlier | self._ownership.state.tools_read(), encoder.text, self._loop.returned)
        if self._ids:
            await self._ids.keep(self._ownership.state, encoder.text, self._loop.returned)
        encoder.finish(response, self._loop.returned)
        if self._services.config.record_content:
            self._report.prompt, self._report.answer = self._request.messages[-1].text, encoder.text

    async def _close(self, *, delivered: bool) -> None:
        self._context.executor.context.stop_reporting()
        await self._ownership.close(delivered=delivered)
