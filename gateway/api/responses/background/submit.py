"""Accepts a background request.

Its client is answered at once, so accepting it is a short run of its own, whose retries are found like any other's.
That run's id is the response's token: a try that resumes or replays it therefore gets the same job.
"""

import asyncio
import time
from dataclasses import replace
from functools import partial

from starlette.responses import Response
from starlette.types import Receive, Scope

from gateway.agent.endings import as_api_error
from gateway.agent.run import RunRequest
from gateway.api.access import RequestContext
from gateway.api.json_response import json_response
from gateway.api.responses.background.encoder import JobEncoder
from gateway.api.responses.background.job import Job, Submission
from gateway.api.responses.background.reader import current_response, event_stream
from gateway.api.responses.background.run import JobRun
from gateway.api.responses.records import ResponseRecords
from gateway.api.responses.request import CODEX_HEADERS, ResponsesRequest
from gateway.config.credentials import in_forwarded
from gateway.core.errors import ApiError
from gateway.core.events import Envelope
from gateway.core.messages import Json
from gateway.core.responder import Responder
from gateway.execution.services import Services
from gateway.runs.identity import journal_name
from gateway.runs.journal import Superseded
from gateway.runs.ownership import Ownership
from gateway.telemetry.report import Report
from gateway.wire.responses.ids import response_id

_OWN_HEADERS = (b"x-toolway-tools", *CODEX_HEADERS)


class Submitter(Responder):
    def __init__(
        self, context: RequestContext, services: Services, request: ResponsesRequest, run_request: RunRequest
    ) -> None:
        self._context = context
        self._request = request
        self._run_request = run_request
        self._records = ResponseRecords(services, request.turn.owner)
        identity = run_request.identity()
        self._owner = identity.principal
        self._must_run_once = bool(identity.idempotency_key or run_request.agent.toolset.needs_journal)
        self._ownership = Ownership(services.store, services.heartbeat, identity, Envelope(""))
        # The new job's response, or the error that refused it, or None if another try has made the job.
        self._outcome: asyncio.Future[Json | ApiError | None] = asyncio.get_running_loop().create_future()

    async def accept(self, report: Report) -> JobRun | None:
        """The first run of a new job, or None if an earlier try has made the job."""
        new_token = self._ownership.state.head.id
        try:
            if self._must_run_once:
                await self._claim()
            job = Job(self._records.services, self._ownership.state.head.id)
            if job.token == new_token or await job.read() is None:
                return self._first_run(job, report)
            await self._ownership.finish()
        except Exception as error:
            await self._refuse(as_api_error(error))
            raise
        report.outcome = "replayed"
        self._outcome.set_result(None)
        return None

    async def answer(self, scope: Scope, receive: Receive) -> None:
        disconnect = asyncio.ensure_future(receive())  # with the body read, nothing else can come
        await asyncio.sleep(0)
        outcome = await asyncio.shield(self._outcome)
        has_left = not disconnect.cancel()
        if isinstance(outcome, ApiError):
            await self._refuse(outcome)
            return await self._context.send_error(outcome)
        if has_left:  # it has no id, and so may send the request again
            self._ownership.client_left()
        await self._ownership.close(delivered=not has_left)
        token = self._ownership.state.head.id
        if self._request.wants_stream:
            reply: Response = event_stream(self._context, Job(self._records.services, token))
        else:
            reply = json_response(outcome or await current_response(self._records, response_id(token)))
        return await reply(scope, receive, self._context.send_with_id)

    async def end(self, error: ApiError | None) -> bool:
        """The first run has ended. If that was before it stored the job, its error is the client's."""
        if not self._outcome.done():
            self._outcome.set_result(error)
        return True

    async def _claim(self) -> None:
        ownership, is_retry = self._ownership, False
        while True:
            try:
                await (ownership.join() if is_retry else ownership.raise_if_retry())
                if ownership.state.head.is_open:
                    await ownership.claim()
                return
            except Superseded:
                is_retry = True

    async def _refuse(self, error: ApiError) -> None:
        await self._ownership.fail(error, note_for_retry=self._must_run_once)
        await self._ownership.close(delivered=False)

    def _first_run(self, job: Job, report: Report) -> JobRun:
        request, run_request, caller = self._request, self._run_request, self._run_request.principal
        toolset, given = run_request.agent.toolset, caller.headers
        tokens = {name for name in given if name in caller.transient_headers or in_forwarded(given[name], name, ())}
        public = {name: value for name, value in given.items() if name not in tokens}
        secret = {name: given[name] for name in toolset.caller_headers if name in given and name not in public}
        unstored = [f"its header '{name}'" for name in secret] + (["a hosted tool"] if request.has_credentials else [])
        job.submission = Submission(
            body=b"" if unstored else request.sent,
            headers={name: value for name, value in self._context.headers.items() if name in _OWN_HEADERS},
            forwarded=public,
            unstored=unstored,
            owner=self._records.owner,
            key=caller.key.name,
            person=caller.person,
            request_id=report.request_id,
            journal=journal_name(self._owner, job.idempotency_key),
            scope=caller.scope,
            session_scope=caller.for_session(request.root_session or request.session).scope,
        )
        # The run names no secret of its key, so that it goes on when that is rotated.
        run_request.principal = replace(job.submission.caller(caller, None), headers=public | secret, credential="")
        encoder = JobEncoder(request, bool(toolset.tools), job, int(time.time()))
        return JobRun(job, run_request, encoder, self, report, partial(self._create, job, encoder.response()))

    async def _create(self, job: Job, response: Json) -> None:
        queued = response | {"status": "queued", "output": []}
        job.output.emit("response.created", response=queued)
        job.output.emit("response.queued", response=queued)
        job.output.emit("response.in_progress", response=response)
        await self._ownership.finish()  # from here on, even a retry after an error keeps the token
        await self._records.save(self._request.turn, queued)
        if not await job.create():
            self._outcome.set_result(None)
            raise ApiError(409, "Another try of this request has made its job.", code="taken_over")
        self._outcome.set_result(queued)
