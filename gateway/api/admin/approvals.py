"""Listing, reading and deciding approvals."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from msgspec import Meta, Struct

from gateway.api.access import CurrentGateway, CurrentPrincipal
from gateway.api.admin.approval_listing import find_approvals
from gateway.api.body import read_small_json
from gateway.api.json_response import json_response
from gateway.auth.principal import Principal
from gateway.core.messages import Json
from gateway.execution.approvals import ApprovalStatus
from gateway.execution.approvals.records import not_found

router = APIRouter()


class _Verdict(Struct, forbid_unknown_fields=True):
    approve: bool
    reason: Annotated[str, Meta(max_length=2000)] | None = None


async def _who(principal: CurrentPrincipal, user: str | None = None) -> Principal:
    return principal.for_user(user)


Who = Annotated[Principal, Depends(_who)]


@router.get("/approvals")
async def list_approvals(
    gateway: CurrentGateway,
    who: Who,
    status: Literal[ApprovalStatus, "all"] = "pending",
    limit: Annotated[int | None, Query(ge=1)] = None,
) -> Response:
    found = await find_approvals(gateway.approvals, [status], lambda each: each.may_decide(who), limit)
    found.sort(key=lambda each: each.created_at)
    return json_response({"object": "list", "data": [approval.view() for approval in found]})


@router.get("/approvals/{approval_id}")
async def show(approval_id: str, gateway: CurrentGateway, who: Who) -> Json:
    approval = await gateway.approvals.get(approval_id)
    if not (approval and approval.may_read(who)):
        raise not_found()
    return approval.view()


@router.post("/approvals/{approval_id}")
async def decide(approval_id: str, request: Request, gateway: CurrentGateway, who: Who) -> Json:
    verdict: _Verdict = await read_small_json(request, _Verdict)
    return (await gateway.approvals.decide(approval_id, who, verdict.approve, verdict.reason)).view()
