"""The background work on approvals: sending approved detached calls, ending overdue ones, and posting webhooks."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from gateway.auth.principal import Principal
from gateway.core.errors import ApiError
from gateway.core.messages import ToolResult
from gateway.core.tasks import cancel_and_wait
from gateway.execution.approvals.detached import keep_result
from gateway.execution.approvals.gate import ClaimLost
from gateway.execution.approvals.records import QUEUE
from gateway.execution.approvals.state import CHECK_EVERY, PATIENCE, Approval
from gateway.execution.call import CallContext
from gateway.execution.executor import ToolExecutor
from gateway.execution.services import Services
from gateway.execution.standalone import UnstoredRun, execute_alone, lone_call
from gateway.store.base import Store, StoreError
from gateway.store.queue_worker import QueueWorker
from gateway.telemetry import log
from gateway.telemetry.report import Report
from gateway.tools.tool import Refused
from gateway.webhooks.alerts import ALERT_PREFIX, post_alert
from gateway.webhooks.delivery import OUTBOX, TIMEOUT

_POLL, _BUSY_POLL = 0.25, 0.02
_RARE_POLL = 60  # when no tool needs approval, since an earlier config may have left some queued


class ApprovalWorker:
    def __init__(
        self,
        store: Store,
        services: Callable[[], AbstractContextManager[Services]],
        report: Callable[[str], AbstractContextManager[Report]],
    ) -> None:
        """`services` gives the current config's services, and keeps their MCP servers open until its block ends.

        `report` gives a report under a request id, and records it when its block ends.
        """
        self._report = report
        self._store = store
        self._services = services
        self._queues = (
            QueueWorker(store, QUEUE, CHECK_EVERY, self._check),
            QueueWorker(store, OUTBOX, TIMEOUT + CHECK_EVERY, self._post),
        )
        self._polling: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._polling = asyncio.create_task(self._poll())

    async def close(self) -> None:
        """A call that is on its way to its API is finished and recorded first."""
        await cancel_and_wait(self._polling)
        await asyncio.gather(*(queue.close() for queue in self._queues))

    async def _poll(self) -> None:
        polled, is_busy = time.monotonic(), False
        while True:
            await asyncio.sleep(_BUSY_POLL if is_busy else _POLL)
            with self._services() as services:
                expects_work = services.has_approvals or services.alert_webhook
            if expects_work or is_busy or time.monotonic() > polled + _RARE_POLL:
                polled, is_busy = time.monotonic(), False
                with suppress(StoreError):
                    is_busy = any(await asyncio.gather(*(queue.poll() for queue in self._queues)))

    async def _check(self, approval_id: str) -> float | None:
        with self._services() as services:
            approval = await services.approvals.update(approval_id)
            if not approval:
                return None
            if approval.status != "pending":  # whoever ended it may have died before recording that
                await services.approvals.record_decision(approval)
            for queue, member in approval.sleepers if approval.outcome else ():
                await self._store.schedule(queue, member, 0)
            if approval.outbox:
                await self._store.schedule(OUTBOX, f"{approval_id} {approval.outbox[0].id}", 0, expect=0)
            if approval.detached and approval.is_unsent and await _has_its_turn(services, approval):
                with self._report(approval.request_id) as report:
                    await _send(services, approval, report)
            elif not approval.outcome and (approval.sender or approval.waiters):
                await services.approvals.update(approval_id, check_alive=True)
            return approval.next_check()  # any change above has made it due at once

    async def _post(self, member: str) -> float | None:
        with self._services() as services:
            if member.startswith(ALERT_PREFIX):
                return await post_alert(self._store, services.alert_webhook, member)
            approval_id, event_id = member.split()
            approval, webhook = await services.approvals.update(approval_id), services.webhook
            if not (approval and approval.outbox and approval.outbox[0].id == event_id):
                return None
            if webhook and (pause := await webhook.deliver(approval.outbox[0], approval_id=approval_id)):
                return pause
            await services.approvals.update(approval_id, lambda approval: approval.delivered(event_id))
            return None


async def _has_its_turn(services: Services, approval: Approval) -> bool:
    """Whether the calls that were queued before it, for the same sequential service, have ended in any way."""
    tool = services.catalog.tools.get(approval.name)
    follows = approval.detached.follows if approval.detached else []
    others = await asyncio.gather(*(services.approvals.get(id) for id in follows if id != approval.id))
    return not (tool and any(each and not each.outcome and each.name in tool.service.tools for each in others))


async def _send(services: Services, approval: Approval, report: Report) -> None:
    """Send a detached call through the executor, as its caller, under the config of the moment.

    If it cannot be sent just now, the approval stays as it is, to be tried again, and no step of `report` ends.
    """
    assert approval.decision and approval.detached
    if log.is_far_behind():  # the audit trail would refuse it, and only after its limits had been charged
        return
    stored, user_id = approval.detached, approval.person.id if approval.person else approval.user
    report.operation, report.model = "detached_call", stored.model
    report.key, report.team, report.user, report.user_id = approval.key, approval.team, approval.user, user_id
    await services.keys.refresh_for(approval.key)
    try:
        key = services.keys.current(approval.key, approval.person)
        tool = services.granted_tool(key, approval.name)
    except (ApiError, Refused) as error:
        result = error.result if isinstance(error, Refused) else ToolResult("denied", f"Not sent: {error.message}")
        await _refuse(services, approval, result)
        step = report.begin("call", approval.name, 1)
        step.status, step.approval, step.end = result.status, approval.id, report.elapsed()
        return
    if not tool.definition and time.time() < approval.decision.at + PATIENCE:
        return  # an MCP tool, whose server has not answered this worker yet
    caller = Principal(key, approval.user, stored.headers, person=approval.person)
    meter = services.limits.meter(caller)
    context = CallContext(caller, UnstoredRun(services, caller), meter, report, direct=approval.direct)
    call = lone_call(context, tool, approval.arguments, stored.call_id)
    call.approved, call.idempotency_key, call.step.approval = approval, stored.idempotency_key, approval.id
    try:
        with services.heartbeat.beating(), suppress(ClaimLost, ApiError):  # it is looked at again in a few seconds
            result = await execute_alone(ToolExecutor(services, context), call, tool)
            if not result.approval:  # it was refused before it came to its approval
                await _refuse(services, approval, result)
    finally:
        meter.close()
        if call.result:
            call.end(call.result.status, report, services.config.record_content)


async def _refuse(services: Services, approval: Approval, result: ToolResult) -> None:
    token = services.heartbeat.new_token()
    await keep_result(services, approval.id, result)
    await services.approvals.update(approval.id, lambda approval: approval.settle(token, result.status))
