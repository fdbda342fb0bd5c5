"""The only way to run a tool, in one fixed order of steps."""

import asyncio
from functools import partial
from uuid import UUID

from msgspec.structs import replace

from gateway.config.service import DedupeConfig
from gateway.core.digest import digest
from gateway.core.errors import ApiError
from gateway.core.messages import ToolResult
from gateway.execution.approvals.gate import ApprovalGate
from gateway.execution.approvals.results import result_of
from gateway.execution.attempts import later_result, send_with_retries
from gateway.execution.cache import Cache
from gateway.execution.call import CallContext, SendRight, ServerCall
from gateway.execution.deduplicator import CallDeduplicator
from gateway.execution.sender import CallSender
from gateway.execution.services import Services
from gateway.execution.write_once import WriteOnce
from gateway.limits.errors import STORE_UNAVAILABLE
from gateway.store.base import StoreError
from gateway.tools.builtin import BuiltinTool
from gateway.tools.tool import Prepared, Refused, Tool


class ToolExecutor:
    """Runs the server calls of one run."""

    def __init__(self, services: Services, context: CallContext) -> None:
        self.context = context
        self.deduplicator = CallDeduplicator(context.ownership)
        self._services = services

    def validate(self, call: ServerCall, tool: Tool) -> Prepared:
        """Check the arguments and build the request, or raise Refused. Any replica builds the same one."""
        context = self.context
        if tool.writes and not call.idempotency_key:
            call.idempotency_key = str(UUID(digest(context.ownership.state.head.id, *call.path)[:32], version=4))
        prepared = tool.prepare(call.model_call.arguments, context.principal, call.idempotency_key)
        call.signature = digest(tool.name, prepared.arguments)
        return prepared

    async def execute(self, call: ServerCall, tool: Tool) -> ToolResult:
        """Validate, authorize, deduplicate, approve, limit, record the intent, send, and record the result.

        A call that is not sent has a result too. Only what ends the whole run is raised.
        """
        if isinstance(tool, BuiltinTool):
            return await tool.answer(call.model_call.arguments)
        rights: list[SendRight] = []  # the steps add to these, and each must be settled however the call ends
        try:
            result = await self._run_steps(call, tool, rights)
            call.result = later_result(call.result, result)
        except (Refused, StoreError, ApiError) as error:
            result = self._result_of_error(call, error)
            if not (call.result and call.is_queued):  # a queued call may still be sent, whatever went wrong here
                call.result = later_result(call.result, result)
            elif isinstance(error, Refused):
                call.result = await self.look_up_queued(call)
        finally:
            settling = [each for right in rights if (each := right.settle(call.result))]
        if settling:
            await asyncio.gather(*settling)
        return call.result

    async def look_up_queued(self, call: ServerCall) -> ToolResult:
        """How a call stands that an earlier try queued, and that could not be made now."""
        assert call.result
        call.step.queued_earlier = call.step.detached = True
        approval = await self._services.approvals.get(call.result.approval)
        return await result_of(self._services, self.context.principal, call.result, approval)

    async def _run_steps(self, call: ServerCall, tool: Tool, rights: list[SendRight]) -> ToolResult:
        context, services = self.context, self._services
        prepared = self.validate(call, tool)

        # Authorize, which also says whether an approval rule holds the call.
        rights.append(gate := ApprovalGate(services, context, call, tool, prepared))
        rule = gate.authorize()
        if call.result and call.is_queued:  # by an earlier try, so it may have been sent since
            return await gate.resume(call.result.approval, rule)

        # Deduplicate: within this run, then against the request's other tries, then against all runs.
        if earlier := await self.deduplicator.earlier_result(call, tool):
            call.step.reused = True
            return earlier
        self.deduplicator.check_doubt(tool)
        if context.ownership.is_background and tool.service.sequential and not rule:
            self.deduplicator.check_order(call, tool)
        if tool.writes or rule:
            await context.ownership.claim()
        if isinstance(dedupe := tool.config.dedupe, DedupeConfig):
            once = WriteOnce(services, tool, dedupe, prepared.arguments, context.principal, call.idempotency_key)
            rights.append(once)
            await once.check()  # so that nobody is asked to approve a duplicate, and no limit is charged for one

        # Approve. A detached call is sent by the background worker, and not here.
        if result := await gate.wait(rule):
            return result

        # Send, or read from the cache. The sender has the remaining steps.
        async with context.permits:
            call.step.waited = context.report.elapsed() - call.step.start
            self.deduplicator.check_doubt(tool)  # another call may have come to be in doubt during the waits
            send = partial(send_with_retries, tool, CallSender(services, context, call, tool, prepared, rights).attempt)
            if caching := tool.config.cache:
                name = digest(tool.name, prepared.identity(), None if caching.shared else context.principal.scope)
                result = await Cache(services, tool.service).read(name, caching.ttl, tool.timeout, send)
            else:
                result = await send()
        if prepared.note and not context.direct:  # a program may parse the text
            return replace(result, text=f"{result.text}\n{prepared.note}")
        return result

    def _result_of_error(self, call: ServerCall, error: Refused | StoreError | ApiError) -> ToolResult:
        """What the model is told. Raises the error again if it ends the run, or if the call is to be tried later."""
        if isinstance(error, Refused):
            call.step.reused = error.result.status == "unknown"  # the doubt is over another call's write
            return error.result
        is_outage = isinstance(error, StoreError) or error.code == STORE_UNAVAILABLE
        if self._services.fails_on_outage or call.detached_approval or not is_outage:
            raise error
        return ToolResult("failed", "Not sent: the gateway cannot record this call now. Try again later.")
