"""Resumes the jobs that fall due: their worker has died or stopped, or their approvals have ended."""

import asyncio
from contextlib import ExitStack, suppress

from gateway.agent.endings import note_ending
from gateway.api.gateway import Gateway
from gateway.api.responses.background.encoder import JobEncoder
from gateway.api.responses.background.job import LEASE, QUEUE, Job, JobLost
from gateway.api.responses.background.run import JobRun
from gateway.api.responses.background.stop import stop_job
from gateway.api.responses.records import ResponseRecords
from gateway.api.responses.request import ResponsesRequest
from gateway.api.responses.run import prepare_run
from gateway.auth.principal import Principal
from gateway.core.errors import ApiError, client_left_error
from gateway.core.responder import Responder
from gateway.core.tasks import cancel_and_wait
from gateway.core.threads import to_thread_if_large
from gateway.store.base import StoreError
from gateway.store.queue_worker import QueueWorker
from gateway.telemetry.report import Report
from gateway.wire.responses.ids import response_id

_POLL, _BUSY_POLL = 1.0, 0.05
_RECHECK = 3600  # seconds; an approval wakes its job when it ends, so this is only for one that is lost
_WOKEN = " woken"
_MAX_TAKEOVERS = 5  # in one round, so that a request which kills its worker cannot do so for ever


class JobWorker:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._queue = QueueWorker(gateway.store, QUEUE, LEASE, self._handle)
        self._polling: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._polling = asyncio.create_task(self._poll())

    async def close(self) -> None:
        await cancel_and_wait(self._polling)
        await self._queue.close()

    async def _poll(self) -> None:
        gateway, is_busy = self._gateway, False
        while True:
            await asyncio.sleep(_BUSY_POLL if is_busy else _POLL)
            is_busy = False
            if gateway.runs.ready and len(gateway.runs) < gateway.snapshot.settings.config.max_runs:
                with suppress(StoreError):
                    is_busy = await self._queue.poll()

    async def _handle(self, member: str) -> float | None:
        """Resume a due job, and say when it is due again. `member` is its token, plus _WOKEN if an approval ended."""
        token, is_woken = member.removesuffix(_WOKEN), member.endswith(_WOKEN)
        job = Job(self._gateway.snapshot.services, token)
        if not await job.load() or job.head.ended or (is_woken and job.head.worker):
            return None
        if job.head.worker and response_id(token) in (report.background for report in self._gateway.runs.reports()):
            return LEASE  # it is running here, and a stall has made its renewal late
        if not job.head.cancelled and await self._awaits_approval(job):
            return None if is_woken else _RECHECK
        await job.due_in(LEASE)
        if await job.claim():
            with suppress(JobLost):
                await self._take_over(job)
        return None if is_woken else LEASE

    async def _awaits_approval(self, job: Job) -> bool:
        approvals = self._gateway.approvals
        updates = (
            approvals.update(id, lambda each: each.add_paused_run(QUEUE, job.token + _WOKEN))
            for id in job.head.awaiting
        )
        return any(approval and not approval.outcome for approval in await asyncio.gather(*updates))

    async def _take_over(self, job: Job) -> None:
        gateway, submission = self._gateway, job.submission
        try:
            response = await ResponseRecords(job.services, submission.owner).response(response_id(job.token))
        except ApiError:  # it was evicted, so nobody could read the answer
            return await job.delete()
        if response["status"] != "queued":  # its worker died between storing the response and its last events
            return await job.end(response)
        await gateway.snapshot.keys.refresh_for(submission.key)
        report, key = gateway.telemetry.begin(submission.request_id, {}), gateway.snapshot.keys.named(submission.key)
        report.key, report.team, report.model = submission.key, key.team if key else None, response["model"]
        report.background, report.resumed = response["id"], True
        try:
            _require_resumable(job)
            await self._resume(job, report, response["created_at"])
        except ApiError as error:
            if error.status == 503:  # for the next lease to try again
                raise StoreError(error.message) from None
            await stop_job(job, response, error)
            note_ending(report, error)
            gateway.record(report)

    async def _resume(self, job: Job, report: Report, created: int) -> None:
        """Start the job's run again, under the config and the key's grants of this moment."""
        gateway, snapshot, submission = self._gateway, self._gateway.snapshot, job.submission
        with ExitStack() as ending:
            job.services, body = ending.enter_context(snapshot.in_use()), submission.body
            principal = Principal(snapshot.keys.current(submission.key, submission.person), person=submission.person)
            request = await to_thread_if_large(len(body), ResponsesRequest, body, submission.headers)
            run_request = await prepare_run(snapshot, principal, request, submission, submission.owner)
            encoder = JobEncoder(request, bool(run_request.agent.toolset.tools), job, created)
            ending.callback(gateway.record, report)
            gateway.start_run(JobRun(job, run_request, encoder, Responder(), report), ending.pop_all().close)


def _require_resumable(job: Job) -> None:
    if job.head.cancelled:
        raise client_left_error()
    if job.head.takeovers > _MAX_TAKEOVERS:
        cause = "it was interrupted too often"
    elif job.submission.unstored:
        cause = f"{job.submission.unstored[0]} holds a credential, and those are never stored"
    else:
        return
    raise ApiError(424, f"This response could not be resumed: {cause}. A write may have been made.", code="interrupted")
