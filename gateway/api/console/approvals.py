"""The JSON behind the console's approvals. An admin sees them all, and anyone else those that they may decide."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec
from fastapi import APIRouter, Request, Response
from sse_starlette import EventSourceResponse

from gateway.api.access import CurrentGateway, CurrentPrincipal, RequestContext, context_of
from gateway.api.admin.approval_listing import find_approvals
from gateway.api.admin.export import csv_response
from gateway.api.console.replies import reply
from gateway.api.gateway import Gateway
from gateway.auth.principal import Principal
from gateway.core.errors import ApiError
from gateway.core.messages import Json
from gateway.core.reading import BAD_JSON
from gateway.execution.approvals import Approval
from gateway.execution.approvals.parties import Parties
from gateway.store.base import StoreError

router = APIRouter()

_MOST = 200  # that a list shows: the newest
_DECIDED = ("approved", "denied", "expired", "withdrawn")
_COLUMNS = (
    *("id", "asked_at", "tool", "key", "team", "user", "status", "decided_by", "decided_at", "reason"),
    *("outcome", "cause", "arguments", "request_id"),
)
_LOOK_EVERY = 0.5  # seconds; another replica may have changed them, so only the store knows


async def pending_approvals(gateway: Gateway, who: Principal) -> list[Approval]:
    return await find_approvals(gateway.approvals, ["pending"], lambda each: _is_visible(each, who), _MOST)


@router.get("/approvals")
async def pending(gateway: CurrentGateway, who: CurrentPrincipal) -> Response:
    found = await pending_approvals(gateway, who)
    if (more := len(found) == _MOST) and who.key.config.admin:  # other people's must not crowd out an admin's own
        own = await find_approvals(gateway.approvals, ["pending"], lambda each: _may_decide(each, who), _MOST)
        found = own + [each for each in found if not _may_decide(each, who)]
    return reply(approvals=[_card(gateway, each, who) for each in found], more=more)


@router.get("/approval")
async def one(gateway: CurrentGateway, who: CurrentPrincipal, id: str = "") -> Response:
    found = await gateway.approvals.get(id)
    is_shown = found and (_is_visible(found, who) or found.may_read(who))
    return reply(approval=_card(gateway, found, who) if found and is_shown else None)


@router.get("/decided")
async def decided(
    gateway: CurrentGateway, who: CurrentPrincipal, q: str = "", status: str = "", format: str = ""
) -> Response:
    """The latest decided first. The CSV has them all."""
    words, statuses = q.lower().split(), [each for each in _DECIDED if status in ("", each)]

    def matches(each: Approval) -> bool:
        return not words or all(map(_searched(each).__contains__, words))

    limit = None if format == "csv" else _MOST + 1
    found = await find_approvals(gateway.approvals, statuses, lambda each: _is_visible(each, who), limit, matches)
    found.reverse()
    if format == "csv":
        return await csv_response("approvals", _COLUMNS, _rows(found))
    return reply(approvals=[each.view() | {"request": None} for each in found[:_MOST]], more=len(found) > _MOST)


@router.get("/changes")
async def changes(request: Request, _: CurrentPrincipal) -> Response:
    """Sends the ids of the pending approvals whenever they change."""
    response = EventSourceResponse(_pending_ids(context_of(request.scope)))
    del response.headers["connection"]  # the server sets it, and may be about to stop
    return response


async def _pending_ids(context: RequestContext) -> AsyncIterator[str]:
    """Ends when the key is revoked, the store is unreachable or the worker stops. The page then asks again."""
    last = seen = None
    with suppress(ApiError, StoreError):
        while context.gateway.runs.ready:
            who, gateway = await context.principal(), context.gateway
            if (change := (who.key, await gateway.approvals.changes.latest())) != seen:
                seen, ids = change, sorted(approval.id for approval in await pending_approvals(gateway, who))
                if ids != last:
                    yield json.dumps(last := ids)
            await asyncio.sleep(_LOOK_EVERY)


def _may_decide(approval: Parties, who: Principal) -> bool:
    """An app's key decides for any end user whom it named, since it could name them again."""
    return approval.may_decide(who.for_user(approval.user))


def _is_visible(approval: Parties, who: Principal) -> bool:
    return who.key.config.admin or _may_decide(approval, who)


def _searched(approval: Approval) -> str:
    named = (approval.id, approval.request_id, approval.name, approval.key, approval.team, approval.user)
    return " ".join(filter(None, (*named, approval.decided.decided_by, _text(_arguments(approval))))).lower()


def _arguments(approval: Approval) -> object:
    """As they will be sent, or at least decoded, since a model may write any character as an escape."""
    with suppress(*BAD_JSON):
        return approval.checked_arguments or msgspec.json.decode(approval.arguments)
    return approval.arguments


async def _rows(approvals: list[Approval]) -> AsyncIterator[Json]:
    for approval in approvals:
        row: Json = approval.view() | {"tool": approval.name, "arguments": _arguments(approval)}
        for column, seconds in (("asked_at", row["created_at"]), ("decided_at", row["decided_at"])):
            row[column] = seconds and time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
        yield row | row["caller"]


def _card(gateway: Gateway, approval: Approval, who: Principal) -> Json:
    """The request is laid out here as text, since JavaScript would round a long number."""
    request, target = approval.request, None
    if "url" in request:
        target = f"{request['method']} {request['url']}"
        head = [target, *map(": ".join, request["headers"].items())]
        sent = "\n".join([*head, "", _text(request.get("body") or "")]).strip()
    else:
        sent = _text(request)  # to an MCP server that is a command
    tool = gateway.snapshot.catalog.tools.get(approval.name)
    return approval.view() | {
        "arguments": _text(_arguments(approval)),
        "description": tool and (tool.config.description or (tool.definition or tool.config).description),
        "target": target and target.partition("?")[0],
        "request": sent,
        "deciders": approval.deciders,
        "may_decide": _may_decide(approval, who),
    }


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
