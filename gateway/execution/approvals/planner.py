"""Works out which approval a held call waits for: a new one, or the detached one of the same caller's equal call."""

import math
import time
from dataclasses import dataclass

from gateway.config.approvals import ApprovalConfig
from gateway.config.credentials import in_forwarded
from gateway.core.digest import digest
from gateway.execution.approvals.records import KEPT
from gateway.execution.approvals.state import Approval, DetachedCall
from gateway.execution.call import CallContext, ServerCall
from gateway.execution.deduplicator import sets_state
from gateway.execution.services import Services
from gateway.store.formats import FORMAT
from gateway.tools.tool import Prepared, Refused, Tool

_PERHAPS_ANOTHERS = (
    "Not sent and not queued: another request has queued an equal call for approval, and the gateway cannot tell "
    "whether that was for this user. Tell the user, who can ask again once it has been decided. Requests that name "
    "their `user` are spared this."
)


@dataclass
class ApprovalPlanner:
    services: Services
    context: CallContext
    call: ServerCall
    tool: Tool
    prepared: Prepared

    def plan(self, rule: ApprovalConfig) -> tuple[Approval, float]:
        """A new approval for the call, not yet stored, and the seconds for which the run waits if it is detached."""
        context, caller, auth = self.context, self.context.principal, self.tool.service.auth
        timeout = rule.timeout or self.services.config.approvals.timeout
        pauses = context.ownership.is_background and not (auth and auth.token_exchange)
        seconds = 0 if pauses else rule.wait_for(timeout, caller.key.loop.timeout)
        request, now = self.prepared.preview(), time.time()
        return Approval(
            format=FORMAT,
            # A retry finds it again by this id, unless an edit has changed the request or the deciders.
            id=f"apr_{digest(context.ownership.state.head.id, *self.call.path, request, rule.by)}",
            name=self.tool.name,
            arguments=self.call.model_call.arguments,
            checked_arguments=self.prepared.arguments,
            request=request,
            key=caller.key.name,
            team=caller.key.team,
            user=caller.user,
            person=caller.person,
            deciders=rule.by,
            request_id=context.report.request_id,
            created_at=now,
            expires_at=now + timeout,
            detached=self._detach() if seconds < timeout else None,
            direct=context.direct,
        ), seconds

    async def join_or_register(self, new: Approval | None) -> str:
        """The id of an equal call's open approval, or else the id under which to create `new` ("" if that is None).

        The store has the id of each distinct call's latest approval, registered before that approval is created. An
        equal call that comes in between takes the same id, so only one of the two can create it.
        """
        caller, store = self.context.principal, self.services.store
        headers = {name: text for name, text in caller.identifying_headers.items() if name in self.tool.caller_headers}
        name = f"queued:{digest(caller.id, self.call.signature, headers)}"
        while True:
            record = await store.get(name)
            id = record.value.decode() if record and self._is_repeat_of(record.value.decode()) else ""
            approval = await self.services.approvals.get(id) if id else None
            if approval and self._can_join(approval):
                self.refuse_if_anothers(approval)
                return id
            if not new:
                return ""
            id = id if id and not approval else new.id
            lifetime = new.expires_at - new.created_at + KEPT / 2
            if await store.put(name, id.encode(), lifetime, record.version if record else ""):
                return id

    def has_joined(self, approval: Approval | None) -> bool:
        """Whether it was another call that asked for the approval."""
        return bool(approval and approval.detached and approval.detached.origin != self._origin)

    def refuse_if_anothers(self, approval: Approval) -> None:
        """With no user named, joining could lose this person's write, and asking again could repeat it."""
        joined_before = self.context.ownership.state.head.id in approval.runs
        if self.has_joined(approval) and not (joined_before or self._is_same_person(approval.id)):
            raise Refused("denied", _PERHAPS_ANOTHERS)

    @property
    def _origin(self) -> str:
        return digest("origin", self.context.ownership.state.head.id, *self.call.path)

    def _detach(self) -> DetachedCall | None:
        """None if the call forwards a token of the caller's, since no token is ever stored."""
        context, call, caller = self.context, self.call, self.context.principal
        headers = {name: value for name, value in caller.headers.items() if name in self.tool.caller_headers}
        if any(name in caller.transient_headers or in_forwarded(value, name, ()) for name, value in headers.items()):
            return None
        follows = self._queued_before() if sets_state(self.tool) else []
        model, agents = context.report.model, [name for name in call.models if name in self.services.config.agents]
        return DetachedCall(call.idempotency_key, headers, self._origin, caller.scope, model, call.id, follows, agents)

    def _queued_before(self) -> list[str]:
        """The approvals of the conversation's earlier calls. A retry sees later ones too, which may wait for this."""
        state = self.context.ownership.state
        began, _ = state.write_spans.get(self.call.path, (math.inf, 0))
        earlier = (state.call_at(path)[1] for path, (start, _) in state.write_spans.items() if start < began)
        queued = {result.approval for result in earlier if result and result.status == "queued"}
        return sorted(queued.union(self.context.queued_earlier))

    def _is_same_person(self, approval_id: str) -> bool:
        """Whether an equal call's approval is surely this person's: they are named, or this conversation knows it."""
        is_known = approval_id in self.context.queued_earlier or self._statuses_told(approval_id)
        return bool(self.context.principal.is_named or is_known)

    def _statuses_told(self, approval_id: str) -> set[str]:
        """What this run's other calls have told the model of the approval."""
        results = self.context.ownership.state.results()
        return {each.status for each in results if each.approval == approval_id and each is not self.call.result}

    def _can_join(self, approval: Approval) -> bool:
        """Whether the model made this call unaware of any outcome, and the tool would still send the same request."""
        told = self._statuses_told(approval.id)
        ended_before_request = approval.ended_at <= self.context.report.arrived
        knew_outcome = bool(told - {"queued"}) if told else ended_before_request
        if not approval.detached or (approval.outcome and knew_outcome):
            return False
        try:
            prepared = self.tool.prepare(approval.arguments, self.context.principal, approval.detached.idempotency_key)
        except Refused:
            return False
        return prepared.preview() == approval.request

    def _is_repeat_of(self, approval_id: str) -> bool:
        """False if the call is meant anew although it equals that approval's, as the last of lock, unlock, lock is."""
        state, tool = self.context.ownership.state, self.tool
        if not self._is_same_person(approval_id):
            return bool(tool.config.dedupe)
        queued = dict(self.context.queued_earlier)  # the conversation's approvals, oldest first, each with its tool
        equal_start = other_end = -1  # the latest of each, as places in this run's log
        for path, (start, end) in state.write_spans.items():
            call, result = state.call_at(path)
            if result and result.approval:
                queued[result.approval] = call.name
            if result and result.approval == approval_id:
                equal_start = max(equal_start, start)
            else:
                other_end = end
        if equal_start >= 0:  # this run queued it: a repeat, unless it sets a state and another write ended since
            return bool(tool.config.dedupe) and not (sets_state(tool) and other_end > equal_start)
        # An earlier turn queued it: a repeat, unless it sets a state and its service has a later approval.
        same_service = [id for id, name in queued.items() if name in tool.service.tools]
        return not (sets_state(tool) and approval_id in same_service[:-1])
