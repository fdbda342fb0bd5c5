"""Finds approvals through the store's lists of them, and loads only those that the reader may see."""

import asyncio
import time
from collections.abc import Callable, Collection

import msgspec

from gateway.execution.approvals.parties import Listed, Parties
from gateway.execution.approvals.records import Approvals, list_name
from gateway.execution.approvals.state import Approval

_PAGE = 200
_decode_listed = msgspec.json.Decoder(Listed).decode


async def find_approvals(
    approvals: Approvals,
    statuses: Collection[str],
    is_visible: Callable[[Parties], bool],
    limit: int | None = None,
    is_wanted: Callable[[Approval], bool] = lambda _: True,
) -> list[Approval]:
    """Those with one of the statuses (or "all"), in the order in which they got it. `limit` keeps the last ones."""

    def fits(approval: Approval) -> bool:
        return (approval.status in statuses or "all" in statuses) and is_visible(approval) and is_wanted(approval)

    def may_fit(entry: bytes, overdue_only: bool) -> bool:
        if entry == b"1":  # format 1 listed no parties
            return True
        listed = _decode_listed(entry)
        if overdue_only and listed.pending_until > time.time():
            return False
        if not (deciders := approvals.deciders_of(listed.name)):
            return True  # only the record has the tool's last deciders
        listed.deciders = deciders
        return is_visible(listed)

    async def newest_on(status: str, overdue_only: bool = False) -> list[Approval]:
        found: list[Approval] = []
        name, before = list_name(status), None
        while (limit is None or len(found) < limit) and (page := await approvals.store.entries(name, _PAGE, before)):
            ids = [entry.member for entry in reversed(page) if may_fit(entry.value, overdue_only)]
            found += [each for each in await asyncio.gather(*map(approvals.get, ids)) if each and fits(each)]
            before = page[0].place
        return found[:limit][::-1]

    # One that has timed out stays on the pending list until a worker moves it, so that list is read first.
    found = await newest_on("pending", overdue_only=True) if {"expired", "withdrawn"} & {*statuses} else []
    for status in statuses:
        found += await newest_on(status)
    return sorted({each.id: each for each in found}.values(), key=_status_since)[-(limit or 0) :]


def _status_since(approval: Approval) -> float:
    return (approval.decision and approval.decision.at) or approval.ended_at or approval.created_at
