"""`approval: caller` for a client of MCP's 2026 revision, which asks its user and sends the call again.

Nothing is held while the user thinks. The question leaves one record in the store, whose name covers the caller and
the request that was shown, so its token is good for that call alone, on any replica. The answer deletes the record.
"""

import secrets
from contextlib import suppress

import mcp_types as types

from gateway.api.direct.request import DirectRequest
from gateway.audit.entries import Decided
from gateway.core.digest import digest
from gateway.core.errors import ApiError
from gateway.core.messages import ToolResult
from gateway.execution.approvals.gate import ApprovalGate
from gateway.execution.call import CallContext, ServerCall
from gateway.execution.services import Services
from gateway.tools.tool import Prepared, Refused

QUESTION = "approval"  # its name among a result's input requests
STALE_ANSWER = "invalid_request_state"
_STALE = (
    "This requestState has expired, has been used, or is for another call. Nothing was sent now. "
    "If it was used, the call may already have happened."
)
_DECLINED = "Not sent: this call needs the user's approval, and they did not give it. Do not try it again."


class Question(ApiError):
    """Ends a run that has sent nothing. `token` must come back with the answer."""

    def __init__(self, message: str, token: str) -> None:
        super().__init__(428, message, code="input_required")
        self.token = token


class Confirmation:
    def __init__(
        self, services: Services, request: DirectRequest, params: types.CallToolRequestParams, *, can_ask: bool
    ) -> None:
        self.is_approved = False
        self._services = services
        self._request = request
        self._can_ask = can_ask
        self._token = params.request_state
        self._answer = (params.input_responses or {}).get(QUESTION)

    async def check(self, call: ServerCall, context: CallContext) -> ToolResult | None:
        """Raises Question if the user must be asked. Returns the call's result if they have declined."""
        if self.is_approved or not (prepared := self._request.prepared):
            return None
        if self._token and isinstance(self._answer, types.ElicitResult):
            await self._use_up(name := self._record_name(self._token, prepared))
            if self._answer.action != "accept":
                return await self._decline(f"apr_{digest(name)}", context)
            self.is_approved = True
        elif self._can_ask:
            with suppress(Refused):  # the executor will say so
                await self._ask_if_held(call, context, prepared)
        return None

    async def _ask_if_held(self, call: ServerCall, context: CallContext, prepared: Prepared) -> None:
        services = self._services
        rule = ApprovalGate(services, context, call, self._request.tool, prepared).authorize()
        if rule and rule.by == "caller":
            token, lifetime = secrets.token_urlsafe(24), rule.timeout or services.config.approvals.timeout
            await services.store.put(self._record_name(token, prepared), b"1", lifetime)
            raise Question(self._request.question, token)

    async def _use_up(self, name: str) -> None:
        record = await self._services.store.get(name)
        if not (record and record.value) or await self._services.store.put(name, None, 0, record.version) is None:
            raise ApiError(400, _STALE, code=STALE_ANSWER)

    async def _decline(self, approval_id: str, context: CallContext) -> ToolResult:
        """Record a declined call. It skips the executor, where an earlier approval or a new rule could let it pass."""
        caller = context.principal
        await self._services.audit.approval(
            Decided(approval_id, caller.name, None),
            "denied",
            at=context.report.arrived,
            request_id=context.report.request_id,
            key=caller.key.name,
            team=caller.key.team,
            user=caller.user,
            user_verified=caller.user_verified,
            tool=self._request.tool.name,
        )
        return ToolResult("denied", _DECLINED)

    def _record_name(self, token: str, prepared: Prepared) -> str:
        caller, tool = self._request.principal, self._request.tool
        return f"question:{digest(token, caller.id, tool.name, prepared.arguments, prepared.preview())}"
