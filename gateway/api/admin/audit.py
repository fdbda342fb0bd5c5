"""Reads the audit trail."""

import re
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from gateway.api.access import AdminKey, CurrentGateway
from gateway.api.admin.export import csv_response
from gateway.api.admin.query import refuse_repeats
from gateway.api.json_response import json_response
from gateway.audit.entries import FILTERS, Kind, first_id
from gateway.audit.search import search
from gateway.core.errors import ApiError
from gateway.core.messages import Json

DEFAULT_LIMIT, MAX_LIMIT = 100, 1000

_COLUMNS = (
    *("id", "time", "kind", "status", "http_status", "request_id", "call_id", "source", "key", "team", "user"),
    *("user_verified", "tool", "arguments", "request.method", "request.url"),
    *("approval.id", "approval.decided_by", "approval.reason", "changes", "by"),
)

router = APIRouter()


class AuditQuery(BaseModel, extra="forbid", str_min_length=1):
    start: str | None = Field(None, alias="from")
    to: str | None = None
    kind: Kind | None = None
    key: str | None = None
    user: str | None = None
    tool: str | None = None
    request_id: str | None = None
    limit: int | None = Field(None, ge=1)
    after: str | None = Field(None, pattern="^[0-9a-f]{20}$")
    format: Literal["json", "csv"] = "json"


@router.get("/audit")
async def list_audit(
    request: Request, gateway: CurrentGateway, _: AdminKey, query: Annotated[AuditQuery, Query()]
) -> Response:
    refuse_repeats(request)
    low = first_id(_span("from", query.start)[0] if query.start else 0)
    high = first_id(_span("to", query.to)[1]) if query.to else "g"  # which sorts after every id
    if low > high:
        raise ApiError(400, "'from' is later than 'to'.", param="from")
    if query.user and not query.user.endswith(" characters)"):  # which was copied from an entry, and is cut already
        query.user = gateway.snapshot.services.audit.stored_text(query.user)
    filters = {name: value for name in FILTERS if (value := getattr(query, name))}

    async def views(limit: int | None) -> AsyncIterator[Json]:
        count = 0
        async for entry in search(gateway.store, filters, low, min(high, query.after or high)):
            yield entry.view()
            if (count := count + 1) == limit:
                return

    if query.format == "csv":
        return await csv_response("audit", _COLUMNS, views(query.limit))
    if (limit := query.limit or DEFAULT_LIMIT) > MAX_LIMIT:
        message = f"'limit' is at most {MAX_LIMIT}. Read on with 'after', or ask for format=csv."
        raise ApiError(400, message, param="limit")
    found = [view async for view in views(limit + 1)]
    data = found[:limit]
    last_id = data[-1]["id"] if data else None
    return json_response({"object": "list", "data": data, "has_more": len(found) > limit, "last_id": last_id})


def _span(name: str, text: str) -> tuple[float, float]:
    """When a day, a second or a microsecond starts, and when the next does."""
    length = 1e-6 if "." in text else 1
    if re.fullmatch(r"[0-9]{9,11}(\.[0-9]+)?", text):
        return float(text), float(text) + length
    if day := re.fullmatch(r"([-0-9W]{1,10})(Z|[-+][0-9]{2}:[0-9]{2})?", text):
        text, length = f"{day[1]}T00:00{day[2] or ''}", 86_400
    try:
        # An unescaped + arrives as a space.
        time = datetime.fromisoformat(re.sub(r"(:[0-9.]+) (?=[0-9])", r"\1+", text))
    except ValueError:
        message = f"'{name}' must be a day (2027-01-31), a time (2027-01-31T09:00:00Z) or Unix seconds."
        raise ApiError(400, message, param=name) from None
    start = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return start, start + length
