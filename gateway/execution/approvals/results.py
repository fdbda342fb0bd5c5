"""What the model is told of a call that needed approval, in the run that made it and in later turns."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from gateway.auth.principal import Principal
from gateway.core.messages import Round, ToolResult, with_nested
from gateway.execution.approvals.state import Approval
from gateway.execution.call import CallContext
from gateway.execution.services import Services
from gateway.store.base import StoreError

QUEUED = (
    "Queued, and not sent yet: this call is waiting for a person's approval, and will be sent if it is approved. "
    "Do not make it again, and do not say that it is done. Tell the user that it awaits approval."
)
_APPROVED = "Queued: this call is approved and about to be sent, but has no result yet. Do not make it again."
_JOINED = "An equal call was already queued, and only one will be sent."
_UNREADABLE = "This call was queued for approval. Whether it has been sent cannot be looked up now. Do not repeat it."
_GONE = "This call was queued for approval, and its record is gone, so it may or may not have happened."
_SHORTEST_KEEP = 600  # seconds, so that a waiting or resumed run finds a result even if memory is off


def denial(approval: Approval | None, *, with_reason: bool = True) -> str:
    if not (approval and approval.status == "denied"):
        why = "the request for that was withdrawn" if approval and approval.withdrawn else "nobody approved it in time"
        return f"Not sent: this call needs approval, and {why}. Do not try it again."
    reason = f" The reason given: {approval.decided.reason}" if with_reason and approval.decided.reason else ""
    return f"Not sent: this call needs approval, and it was denied. Do not try it again.{reason}"


async def keep_result(services: Services, approval_id: str, result: ToolResult) -> None:
    """Store a detached call's result, as content that may be evicted. The approval itself keeps only the status."""
    name, lifetime = _result_name(approval_id, result.status), max(services.config.memory.ttl, _SHORTEST_KEEP)
    await services.store.put(name, msgspec.json.encode(result), lifetime, content=True)


async def result_of(services: Services, caller: Principal, queued: ToolResult, approval: Approval | None) -> ToolResult:
    """The result that takes the place of a `queued` one, as its approval stands now."""
    if not (approval and approval.detached):
        return replace(queued, status="unknown", text=_GONE)
    if not approval.outcome:
        text = _APPROVED if approval.status == "approved" else QUEUED
        return replace(queued, text=f"{text} {_JOINED}" if queued.joined else text)
    result = ToolResult(approval.outcome, approval.summary)
    # A caller who joined with other forwarded headers may be another person, and so learns only the status.
    is_asker = not queued.joined or caller.scope == approval.detached.scope
    if approval.status != "approved":
        result.text = denial(approval, with_reason=is_asker)
    elif is_asker:
        with suppress(StoreError):
            if record := await services.store.get(_result_name(approval.id, approval.outcome)):
                result = msgspec.json.decode(record.value, type=ToolResult)
    result.approval, result.joined = approval.id, queued.joined
    result.write = queued.write if result.status in ("ok", "unknown") else ""
    if result.status == "ok" and queued.joined:
        result.status, result.text = "duplicate", f"Not repeated: an equal call was approved and sent.\n{result.text}"
    return result


async def refresh_queued(services: Services, context: CallContext, rounds: Iterable[Round]) -> None:
    """Bring the `queued` results of a conversation's earlier turns up to date, in place."""

    async def refresh(queued: ToolResult) -> None:
        try:
            now = await result_of(services, context.principal, queued, await services.approvals.get(queued.approval))
        except StoreError:
            now = replace(queued, text=_UNREADABLE)
        if now.status != "queued":
            now.text = f"This call was queued for approval, and has since ended.\n{now.text}"
        for field in queued.__struct_fields__:
            setattr(queued, field, getattr(now, field))

    answered = (pair for round in with_nested(rounds) for pair in round.answered())
    held = [(call.name, result) for call, result in answered if result.status == "queued"]
    await asyncio.gather(*(refresh(result) for _, result in held))
    context.queued_earlier = {result.approval: name for name, result in held if result.write}


def _result_name(approval_id: str, status: str) -> str:
    """It holds the status, so that a worker which was refused cannot replace the result of one which sent the call."""
    return f"approval-result:{approval_id}:{status}"
