"""Runs a job's loop in this worker and stores its events, until the run ends or must pause."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from gateway.agent.endings import as_api_error
from gateway.agent.loop import AwaitingApproval
from gateway.agent.run import Run, RunRequest
from gateway.api.responses.background.encoder import JobEncoder
from gateway.api.responses.background.job import LEASE, Job, JobLost
from gateway.api.responses.background.stop import stop_job
from gateway.api.responses.records import ResponseRecords
from gateway.api.responses.request import ResponsesRequest
from gateway.core.errors import ApiError, client_left_error
from gateway.core.responder import Responder
from gateway.limits.errors import STORE_UNAVAILABLE
from gateway.runs.journal import Superseded
from gateway.store.base import StoreError
from gateway.telemetry.report import Report

_TICK = 0.1  # seconds between looks at the store; the events of that time are stored together
_PAUSES = ("shutting_down", "taken_over", STORE_UNAVAILABLE)


class JobRun(Run):
    _encoder: JobEncoder
    _request: ResponsesRequest

    def __init__(
        self,
        job: Job,
        run_request: RunRequest,
        encoder: JobEncoder,
        responder: Responder,
        report: Report,
        create: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`create` stores a new job, once limits have admitted its request."""
        run_request.idempotency_key = job.idempotency_key
        super().__init__(run_request, job.services, encoder, responder, report)
        if not job.submission.unstored:  # else it must not pause for an approval, since it could not be resumed
            self._ownership.background_ttl = job.services.config.runs.keep
        self._can_resume = False  # by sending the request again
        report.background = encoder.envelope.id
        report.resumed = self._meter.is_resumed = not create
        self._job = job
        self._create = create
        self._is_admitted = False
        self._ending: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._keeper = asyncio.create_task(self._keep())

    async def _lead(self) -> None:
        self._is_admitted = True
        if self._create:
            await self._create()
        await super()._lead()

    async def _keep(self) -> None:
        """Store events, renew the lease, and interrupt the run if the job is cancelled or has a new owner."""
        job, renewed = self._job, time.monotonic()
        try:
            while not self._ending.done():
                if job.head.worker:  # else it has yet to be created
                    await (self._store_events() if job.output.events else job.check())
                    if job.head.cancelled:
                        self.interrupt(client_left_error())
                    if time.monotonic() > renewed + LEASE / 4:
                        renewed = time.monotonic()
                        await job.due_in(LEASE)
                await asyncio.wait([self._ending], timeout=_TICK)
        except Exception as error:
            self.interrupt(as_api_error(error))
            raise

    async def _store_events(self) -> None:
        job, events, checkpoint = self._job, self._job.output.take(), self._encoder.checkpoint
        has_advanced = checkpoint.rounds > job.head.checkpoint.rounds
        if has_advanced:  # the journal goes first, so that no round is both shown and lost
            with suppress(Superseded):
                await self._ownership.save()
        await job.append(events, checkpoint=checkpoint, takeovers=0 if has_advanced else job.head.takeovers)

    async def _conclude(self, error: ApiError | None) -> ApiError | None:
        self._ending.set_result(None)
        if not self._job.head.worker:  # the request was refused, so there is no job
            return error
        try:
            await self._keeper
            await self._store_events()
            if not (error and self._pauses_for(error)):
                error = await super()._conclude(error)  # which may fail to record the answer
            if not (error and self._pauses_for(error)):
                await self._end(error)
                return error
            await self._pause(error)
        except (StoreError, JobLost) as failure:  # its lease will run out, or has
            await self._ownership.fail(error := as_api_error(failure), note_for_retry=False)
        self._report.paused = True
        return None if isinstance(error, AwaitingApproval) else error

    def _pauses_for(self, error: ApiError) -> bool:
        cause = error.__cause__ if error.status == 424 and isinstance(error.__cause__, ApiError) else error
        is_over_limit = error.status == 429 and not self._is_admitted
        return isinstance(error, AwaitingApproval) or cause.code in _PAUSES or is_over_limit

    async def _pause(self, error: ApiError) -> None:
        await self._ownership.fail(error, note_for_retry=False)
        awaiting = error.approval_ids if isinstance(error, AwaitingApproval) else []
        await self._job.append(b"", worker="", awaiting=awaiting)
        await self._job.due_in(0 if self._job.head.cancelled else float(error.headers.get("retry-after", 0)))

    async def _end(self, error: ApiError | None) -> None:
        response, turn = self._encoder.response(), self._request.turn
        if error:
            self._encoder.show_failures()
            await stop_job(self._job, response, error)
        else:
            turn.in_memory = self._loop.memory.records.saved_at
            await ResponseRecords(self._services, turn.owner).save(turn, response, self._ownership.state.rounds)
            await self._job.end(response)
        self._ownership.background_ttl = 0  # so that its journal expires as others do
        with suppress(Superseded):
            await self._ownership.save()
