"""The background work on approvals: sending approved detached calls, ending overdue ones, and posting webhooks."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from gateway.auth.principal import Principal
from gateway.core.errors import ApiError
from gateway.core.messages import ToolResult
from gateway.core.tasks import cancel_and_wait
from gateway.execution.approvals.gate import ClaimLost
from gateway.execution.approvals.records import QUEUE
from gateway.execution.approvals.results import keep_result
from gateway.execution.approvals.state import CHECK_EVERY, MAX_SEND_DELAY, Approval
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

_POLL, _BUSY_POLL = 0.25, 0.02  # seconds between polls, after one that found nothing and after one that found work
_RARE_POLL = 60  # when no tool needs approval, since an earlier config may have left some queued


class ApprovalWorker:
    def __init__(
        self,
        store: Store,
        services: Callable[[], AbstractContextManager[Services]],  # the latest config's, kept open for the block
        report: Callable[[str], AbstractContextManager[Report]],  # one for a request id, recorded after the block
    ) -> None:
        self._services = services
        self._report = report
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
        """Do whatever an approval's state calls for. Returns the seconds until the next check, or None for none."""
        with self._services() as services:
            if not (approval := await services.approvals.update(approval_id)):  # which stores any timeout
                return None
            if approval.status != "pending":  # whoever decided it may have died before recording that
                await services.approvals.record_decision(approval)
            for queue, member in approval.paused_runs if approval.outcome else ():
                await services.store.schedule(queue, member, 0)
            if approval.outbox:
                await services.store.schedule(OUTBOX, f"{approval_id} {approval.outbox[0].id}", 0, expect=0)
            if approval.detached and approval.decision and approval.awaits_sender:
                if await _awaits_earlier_call(services, approval):  # look again soon, and less often as it lasts
                    return min(_POLL + abs(time.time() - approval.decision.at) / 10, CHECK_EVERY)
                with self._report(approval.request_id) as report:
                    await _send(services, approval, report)
            elif not approval.outcome and (approval.sender or approval.waiters):
                await services.approvals.update(approval_id, check_alive=True)
            return approval.next_check()  # ignored if anything above changed it, which makes it due at once

    async def _post(self, member: str) -> float | None:
        """Post an alert, or an approval's oldest event. Returns the seconds until the next try, or None for none."""
        with self._services() as services:
            if member.startswith(ALERT_PREFIX):
                return await post_alert(services.store, services.alert_webhook, member)
            approval_id, event_id = member.split()
            approval, webhook = await services.approvals.update(approval_id), services.webhook
            if not (approval and approval.outbox and approval.outbox[0].id == event_id):
                return None
            if webhook and (pause := await webhook.deliver(approval.outbox[0], approval_id=approval_id)):
                return pause
            await services.approvals.update(approval_id, lambda approval: approval.remove_event(event_id))
            return None


async def _awaits_earlier_call(services: Services, approval: Approval) -> bool:
    """Whether one of its conversation's earlier calls must end first, so that lock, unlock does not end locked."""
    assert approval.detached
    earlier = await asyncio.gather(*(services.approvals.get(id) for id in approval.detached.follows))
    unended = [each for each in earlier if each and each.id != approval.id and not each.outcome]
    if (tool := services.catalog.tools.get(approval.name)) and tool.service.sequential:
        return any(each.name in tool.service.tools for each in unended)
    return any(each.status == "approved" and _path(each) == _path(approval) for each in unended)


def _path(approval: Approval) -> str:
    return str(approval.request.get("url")).partition("?")[0]


async def _send(services: Services, approval: Approval, report: Report) -> None:
    """Put a detached call through the executor as its caller. If it cannot go just now, the next check tries again."""
    assert approval.decision and approval.detached
    if log.is_far_behind():  # the audit trail would refuse it, and only after its limits had been charged
        return
    detached, user_id = approval.detached, approval.user_id
    report.operation, report.model = "detached_call", detached.model
    report.key, report.team, report.user, report.user_id = approval.key, approval.team, approval.user, user_id
    await services.keys.refresh_for(approval.key)
    try:
        key = services.keys.current(approval.key, approval.person)
        tool = services.granted_tool(key, approval.name)
    except (ApiError, Refused) as error:
        result = error.result if isinstance(error, Refused) else ToolResult("denied", f"Not sent: {error.message}")
        await _end_unsent(services, approval, result)
        step = report.begin("call", approval.name, 1)
        step.status, step.approval, step.end = result.status, approval.id, report.elapsed()
        return
    if not tool.definition and time.time() < approval.decision.at + MAX_SEND_DELAY:
        return  # an MCP tool, whose server has not answered this worker yet
    caller = Principal(key, approval.user, detached.headers, person=approval.person, request_scope=detached.scope)
    meter = services.limits.meter(caller)
    context = CallContext(caller, UnstoredRun(services, caller), meter, report, direct=approval.direct)
    call = lone_call(context, tool, approval.arguments, detached.call_id)
    call.detached_approval, call.idempotency_key, call.step.approval = approval, detached.idempotency_key, approval.id
    call.models = detached.agents
    try:
        with services.heartbeat.beating(), suppress(ClaimLost, ApiError):  # an ApiError: a full limit, or an outage
            result = await execute_alone(ToolExecutor(services, context), call, tool)
            if not result.approval:  # it was refused before it reached its gate, which would have settled it
                await _end_unsent(services, approval, result)
    finally:
        meter.close()
        if call.result:
            call.end(call.result.status, report, services.config.record_content)


async def _end_unsent(services: Services, approval: Approval, result: ToolResult) -> None:
    token = services.heartbeat.new_token()
    await keep_result(services, approval.id, result)
    await services.approvals.update(approval.id, lambda approval: approval.settle(token, result.status))
