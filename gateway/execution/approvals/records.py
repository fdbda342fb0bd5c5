"""Reads and changes approvals in the store. Each change is a compare-and-set, after which a worker looks at it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from gateway.audit.trail import AuditTrail
from gateway.auth.principal import Principal
from gateway.config.approvals import Deciders
from gateway.core.errors import ApiError
from gateway.core.messages import Json
from gateway.execution.approvals.changes import ChangeFeed
from gateway.execution.approvals.parties import Listed
from gateway.execution.approvals.state import Approval
from gateway.runs.heartbeat import Heartbeat
from gateway.store.base import Store, StoreError
from gateway.store.formats import FORMAT, read_stored

QUEUE = "approvals:due"  # of the approvals that a worker must look at
KEPT = 7 * 86_400  # seconds after its timeout, or after its last change if that is later


@dataclass
class Approvals:
    store: Store
    heartbeat: Heartbeat
    changes: ChangeFeed
    audit: AuditTrail
    deciders_of: Callable[[str], Deciders | None]  # who decides for a tool, under the latest config
    has_webhook: Callable[[], bool]

    async def create(self, approval: Approval) -> bool:
        """False if there is already one with its id."""
        approval.announce("requested")
        return await self._save(approval, version="")

    async def get(self, approval_id: str) -> Approval | None:
        """The approval as it stands now, with any death or timeout that has not been stored yet."""
        approval, _ = await self._load(approval_id)
        if approval:
            await self._note_deaths(approval)
            approval.end_if_overdue()
        return approval

    async def update(
        self,
        approval_id: str,
        change: Callable[[Approval], object] = lambda _: None,
        *,
        check_alive: bool = False,
        always_save: bool = False,
    ) -> Approval | None:
        """Apply any timeout and then `change`, again if another worker saves first. None if there is no such approval.

        `always_save` raises the version even if nothing changed, so that an earlier save still in flight must fail.
        """
        while True:
            approval, version = await self._load(approval_id)
            if not approval:
                return None
            stored, stored_status = msgspec.json.encode(approval), approval.status
            if check_alive:
                await self._note_deaths(approval)
            approval.end_if_overdue()
            change(approval)
            if (msgspec.json.encode(approval) == stored and not always_save) or await self._save(approval, version):
                break
        if approval.status != stored_status:
            with suppress(StoreError):  # the worker that looks at it next does this too
                await self.record_decision(approval)
        return approval

    async def decide(self, approval_id: str, who: Principal, approve: bool, reason: str | None) -> Approval:
        def change(approval: Approval) -> None:
            if not approval.may_decide(who):
                raise not_found()
            if approval.status != "pending":
                message = f"This approval is already {approval.status}, so this decision changed nothing."
                raise ApiError(409, message, code="approval_decided", headers={"x-should-retry": "false"})
            approval.decide(approve, who.name, reason)

        if approval := await self.update(approval_id, change, check_alive=True):
            return approval
        raise not_found()

    async def record_decision(self, approval: Approval) -> None:
        """Move it from the pending list to that of its status, and audit it. Doing so again changes nothing."""
        times = {approval.status: approval.ended_at}
        if approval.decision and approval.decision.approve:  # it may have been withdrawn since, which makes two entries
            times["approved"] = approval.decision.at
        call: Json = {"request_id": approval.request_id, "tool": approval.name, "key": approval.key}
        call |= {"team": approval.team, "user": approval.user, "user_verified": bool(approval.person)}
        entries = [self.audit.approval(approval.decided, status, at=at, **call) for status, at in times.items() if at]
        unlisting = self.store.enter(list_name("pending"), approval.id, None, 0)
        await asyncio.gather(self._list(approval, approval.status), unlisting, *entries)

    async def _load(self, approval_id: str) -> tuple[Approval | None, str]:
        """The approval as it was stored, and its version."""
        if not (record := await self.store.get(f"approval:{approval_id}")):
            return None, ""
        approval = read_stored(record.value, Approval)
        approval.deciders = self.deciders_of(approval.name) or approval.deciders
        if approval.format == 1:  # which kept neither who waited nor whether the call was sent
            approval.left_at = time.time()
            if approval.decision:
                approval.outcome = "unknown" if approval.decision.approve else "denied"
        return approval, record.version

    async def _note_deaths(self, approval: Approval) -> None:
        for token in [] if approval.outcome else [*approval.waiters, approval.sender]:
            if token and not await self.heartbeat.is_alive(token):
                approval.note_death(token)

    async def _save(self, approval: Approval, version: str) -> bool:
        """False if the stored approval no longer has this version."""
        if not self.has_webhook():
            approval.outbox = []
        along = self._notify(approval)  # in the same round trip, in case this worker dies right after it
        if not version or approval.format < FORMAT:
            approval.format = FORMAT
            along += [self._list(approval, "pending"), self._list(approval, "all")]
        saving = self.store.put(f"approval:{approval.id}", msgspec.json.encode(approval), _lifetime(approval), version)
        saved, *_ = await asyncio.gather(saving, *along)
        if saved:  # a sharded Redis keeps no order between keys, so whoever was notified may have looked too early
            self._notify(approval)
        return bool(saved)

    def _notify(self, approval: Approval) -> list[asyncio.Future[Any]]:
        """Have a worker look at the approval, and wake the runs that wait for it."""
        return [self.store.schedule(QUEUE, approval.id, 0), self.changes.publish(approval.id)]

    def _list(self, approval: Approval, status: str) -> asyncio.Future[None]:
        listed = msgspec.json.encode(Listed.of(approval, approval.expires_at if approval.detached else 0))
        return self.store.enter(list_name(status), approval.id, listed, _lifetime(approval), keep=None)


def list_name(status: str) -> str:
    """The store has a list of the approvals of each status, and one of "all". The API reads them."""
    return "approvals" if status == "pending" else f"approvals:{status}"


def _lifetime(approval: Approval) -> float:
    return KEPT + max(0, approval.expires_at - time.time())


def not_found() -> ApiError:
    return ApiError(404, "There is no such approval for this key.", code="approval_not_found")
