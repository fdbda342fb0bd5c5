"""Takes one call through its approval. The executor calls `authorize`, `wait` or `resume`, `claim` and `settle`.

An attached call takes all four steps in its run. A detached one only waits there. Once it is approved, a worker puts it
through the executor again with `call.detached_approval` set, and that gate claims and settles it.
"""

import asyncio
import math
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

from msgspec.structs import replace

from gateway.config.approvals import ApprovalConfig
from gateway.core.digest import digest
from gateway.core.messages import Status, ToolResult
from gateway.execution.approvals.planner import ApprovalPlanner
from gateway.execution.approvals.results import QUEUED, denial, keep_result, result_of
from gateway.execution.approvals.rules import needs_approval
from gateway.execution.approvals.state import Approval
from gateway.execution.call import CallContext, ServerCall
from gateway.execution.services import Services
from gateway.store.base import StoreError
from gateway.tools.tool import Prepared, Refused, Tool

_WAIT_SHARE = 0.8  # of the time that a run has left; it needs the rest to say that the call is queued
_PAUSE = 0.5  # seconds between reads while the store is unreachable
_NOW_HELD = "Not sent: this call has just come to need approval. Make it again to ask for that."
_CHANGED = "Not sent: the tool or its caller has changed, so the request is no longer the one that was approved."
_PERHAPS_QUEUED = "The gateway could not confirm that this call was queued for approval. Tell the user."


class ClaimLost(Exception):
    """Another worker is sending this approved call, or has sent it."""


@dataclass
class ApprovalGate:
    services: Services
    context: CallContext
    call: ServerCall
    tool: Tool
    prepared: Prepared

    def __post_init__(self) -> None:
        self._planner = ApprovalPlanner(self.services, self.context, self.call, self.tool, self.prepared)
        self._approved = self.call.detached_approval  # set once the call is approved, and is this gate's to send
        self._approval_id = self._approved.id if self._approved else ""  # set once an approval may hold `_token`
        self._earlier_outcome: Status | None = None  # what an earlier try of the run had settled, before this claim
        self._may_have_claimed = False

    @cached_property
    def _token(self) -> str:
        """Names this call as a waiter and as the sender, so that others can tell if its worker dies."""
        return self.services.heartbeat.new_token()

    def authorize(self) -> ApprovalConfig | None:
        """Raise Refused if the call's grant has gone. Returns the rule that holds it in the latest config, if any."""
        rule = self.services.authorize(self.context.principal, self.tool).config.approval
        key = self.services.current_key(self.context.principal)
        if lost := next((model for model in self.call.models if not key.may_use_model(model)), None):
            raise Refused("denied", f"Not sent: {lost}, which made this call, is no longer granted. Tell the user.")
        if self.context.direct and not key.config.direct:
            raise Refused("denied", "Not sent: this caller may no longer call tools directly. Tell the user.")
        if rule and not self._approved and needs_approval(rule, self.prepared.arguments, self.call, self.context):
            return rule
        return None

    async def wait(self, rule: ApprovalConfig | None) -> ToolResult | None:
        """Returns None once the call may be sent here, or the result of a detached one. A denial raises Refused."""
        if self._approved:
            if self.prepared.preview() != self._approved.request:
                raise Refused("denied", _CHANGED)
        elif rule:
            new, seconds = self._planner.plan(rule)
            if new.detached:
                return await self._wait_detached(await self._planner.join_or_register(new), new, seconds)
            await self._wait_attached(new)
        elif self.tool.writes and (rule := self.tool.config.approval) and rule.after:
            # This conversation has read nothing that holds the write, but another may have queued an equal one.
            new, seconds = self._planner.plan(rule)
            if new.detached and (equal := await self._planner.join_or_register(None)):
                return await self._wait_detached(equal, None, seconds)
        return None

    async def resume(self, approval_id: str, rule: ApprovalConfig | None) -> ToolResult:
        """Go on waiting for a call that an earlier try of the run queued, or was about to."""
        self.call.step.queued_earlier = True
        new, seconds = self._planner.plan(rule) if rule else (None, 0)
        return await self._wait_detached(approval_id, new if new and new.detached else None, seconds)

    async def claim(self) -> None:
        """The last step before each attempt to send. Raises Refused or ClaimLost if the call must not leave."""

        def change(approval: Approval) -> None:
            if not approval.detached:
                self._earlier_outcome = approval.outcome or ("unknown" if approval.sender else None)
            approval.claim(self._token)

        if self.authorize():
            raise Refused("denied", _NOW_HELD)
        if self._approved and not self.call.claimed_decision:
            self._may_have_claimed = True
            approval = await self.services.approvals.update(self._approval_id, change)
            if not approval or approval.sender != self._token:
                if self.call.detached_approval:
                    raise ClaimLost
                raise Refused("denied", "Not sent: its approval has lapsed.")
            self.call.claimed_decision = approval.decided

    def settle(self, result: ToolResult | None) -> Awaitable[object] | None:
        """Stop waiting, and record how the call ended (None: it was cut off). This is tried until the store has it."""
        if not self._approval_id:
            return None
        outcome = self._earlier_outcome
        if result and self._approved:
            outcome, result.approval = result.status, self._approval_id
        elif self.call.claimed_decision and not self.tool.writes:  # a read with no result may have been sent
            outcome = "unknown"
        failures = self.call.step.failures if outcome in ("failed", "unknown") else ()
        cause = failures[-1].label if failures else None
        settle = partial(Approval.settle, token=self._token, outcome=outcome, cause=cause)

        async def ending() -> None:
            if result and self.call.detached_approval:
                await keep_result(self.services, self._approval_id, result)
            await self.services.approvals.update(self._approval_id, settle, always_save=self._may_have_claimed)

        return self.services.heartbeat.store_ending(ending)

    async def _wait_attached(self, new: Approval) -> None:
        while (earlier := await self.services.approvals.get(new.id)) and earlier.withdrawn:
            new.id = f"apr_{digest(new.id)}"  # a retry that comes too late asks anew
        approval = await self._hold(new.id, new, math.inf)
        if not approval or approval.status != "approved":
            raise Refused("denied", denial(approval))
        self._approved = approval
        self.context.on_held(self.call, None)

    async def _wait_detached(self, approval_id: str, new: Approval | None, seconds: float) -> ToolResult:
        context, call, before = self.context, self.call, self.call.result
        queued = ToolResult("queued", QUEUED, write=call.signature, approval=approval_id)
        context.set_result(call, queued)  # from here on it may be sent at any time, which a retry must know
        try:
            approval = await self._hold(approval_id, new, min(seconds, _WAIT_SHARE * (context.deadline - time.time())))
        except Refused as refusal:  # an equal call created the approval first, and may be another person's
            call.step.approval = ""
            return refusal.result
        except StoreError:
            if not self._approval_id:  # nothing was asked for
                context.set_result(call, before)
            elif not self.services.fails_on_outage:
                return ToolResult("unknown", _PERHAPS_QUEUED, write=call.signature)
            raise
        call.step.reused = joined = self._planner.has_joined(approval)
        call.step.detached = bool(approval and approval.status == "approved" and not joined)
        return await result_of(self.services, context.principal, replace(queued, joined=joined), approval)

    async def _hold(self, approval_id: str, new: Approval | None, seconds: float) -> Approval | None:
        """Wait up to `seconds` for a decision or, if detached, an outcome. `new` is created if the id is unused."""
        ownership, call, started = self.context.ownership, self.call, time.time()
        ownership.state.hold(call.path, approval_id)
        call.step.approval, call.step.status = approval_id, "awaiting_approval"
        try:
            await ownership.save()  # first, so that there is no approval which a retry would not find
            self._approval_id = approval_id
            with self.services.approvals.changes.watch(approval_id) as changed:
                if not (approval := await self._read()) and new:
                    self._add_waiter(new := replace(new, id=approval_id))
                    approval = new if await self.services.approvals.create(new) else await self._read()
                if approval and approval.keeps_run_waiting:
                    self.context.on_held(call, approval_id)
                while approval and approval.keeps_run_waiting and (left := started + seconds - time.time()) > 0:
                    approval = await self._read_after_change(approval, changed, left)
                return approval
        finally:
            ownership.state.release(call.path)
            call.step.waited += time.time() - started
            call.step.status = "cancelled"  # as every step is, until it ends otherwise

    async def _read(self) -> Approval | None:
        """Each read also lists this call as a waiter, since an outage may have made it look dead."""
        return await self.services.approvals.update(self._approval_id, self._add_waiter)

    async def _read_after_change(self, approval: Approval, changed: asyncio.Event, seconds: float) -> Approval | None:
        """Waits no longer than `seconds`. While the store is unreachable, it gives the approval as it was."""
        if approval.status == "pending":
            seconds = min(seconds, max(approval.expires_at - time.time(), _PAUSE))
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await changed.wait()
        changed.clear()
        if not approval.detached:
            self.services.authorize(self.context.principal, self.tool)
        try:
            return await self._read()
        except StoreError:
            if not approval.detached and time.time() >= approval.expires_at:
                raise
            await asyncio.sleep(_PAUSE)
            changed.set()
            return approval

    def _add_waiter(self, approval: Approval) -> None:
        self._planner.refuse_if_anothers(approval)
        approval.add_waiter(self._token, self.context.ownership.state.head.id, self.context.deadline)
