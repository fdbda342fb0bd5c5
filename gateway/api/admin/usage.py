"""`GET /v1/usage`: what has been used, and what is left of the limits."""

from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from gateway.api.access import CurrentGateway, CurrentPrincipal
from gateway.api.admin.export import csv_response
from gateway.api.admin.query import refuse_repeats
from gateway.api.gateway import Gateway
from gateway.api.json_response import json_response
from gateway.auth.principal import Principal
from gateway.core.errors import ApiError
from gateway.core.messages import Json
from gateway.limits.usage_query import GROUPS, MAX_ROWS, UsageQuery, too_many_rows
from gateway.limits.usage_tables import KEPT_DAYS, person_of

_DEFAULT_DAYS = 30

router = APIRouter()


class UsageParameters(BaseModel, extra="forbid", str_min_length=1):
    start: str | None = Field(None, alias="from")
    to: str | None = None
    days: int | None = Field(None, ge=1, le=KEPT_DAYS)
    key: str | None = None
    team: str | None = None
    group_by: list[str] = ["day,key,team,model"]
    format: Literal["json", "csv"] = "json"


@router.get("/usage")
async def show_usage(
    request: Request, gateway: CurrentGateway, caller: CurrentPrincipal, asked: Annotated[UsageParameters, Query()]
) -> Response:
    refuse_repeats(request, but="group_by")
    first, last = _span(asked, gateway.calendar().day().date)
    query = _restricted(UsageQuery(first, last, _groups(asked.group_by), asked.key, asked.team), caller)
    await gateway.usage.save()
    if asked.format == "csv":
        return await csv_response("usage", query.columns, query.rows(gateway.store))
    rows: list[Json] = []
    async for row in query.rows(gateway.store):
        rows.append(row)
        if len(rows) > MAX_ROWS:
            raise too_many_rows()
    limits = await _limits(gateway, caller, query, rows)
    return json_response({"object": "list", "from": first, "to": last, "data": rows, "limits": limits})


def _restricted(query: UsageQuery, caller: Principal) -> UsageQuery:
    """Narrows the query to what the caller may see."""
    key = caller.key
    if key.config.admin:
        return query
    if caller.person:
        query = replace(query, person=person_of(caller.user_id))
    if key.is_team_key:  # their own usage through apps is theirs to see too
        return query
    if query.key not in (None, key.name):
        raise ApiError(403, "Another key's usage needs a key with `admin: true`.", code="admin_required")
    if query.team not in (None, key.team):
        raise ApiError(403, "Another team's usage needs a key with `admin: true`.", code="admin_required")
    return replace(query, key=key.name)


async def _limits(gateway: Gateway, caller: Principal, query: UsageQuery, rows: list[Json]) -> list[Json]:
    snapshot = gateway.snapshot
    if query.person:
        return await snapshot.limits.user_standing(caller)
    if not caller.key.config.admin:
        return await snapshot.limits.standing([caller.key])
    named = [query.key] if query.key else [row["key"] for row in rows if "key" in row]
    keys = await snapshot.keys.configured_and(named)
    chosen = [key for key in keys if query.key in (None, key.name) and query.team in (None, key.team)]
    return await snapshot.limits.standing(chosen)


def _span(asked: UsageParameters, today: date) -> tuple[date, date]:
    if asked.days and asked.start:
        raise ApiError(400, "Give 'from' or 'days', not both.", param="days")
    oldest = today - timedelta(KEPT_DAYS - 1)
    last = _day("to", asked.to, oldest) if asked.to else today
    first = max(oldest, last - timedelta((asked.days or _DEFAULT_DAYS) - 1))
    if asked.start:
        first = _day("from", asked.start, oldest)
    if first > last:
        raise ApiError(400, f"'from' is later than {'`to`' if asked.to else 'today'}.", param="from")
    if (last - first).days >= KEPT_DAYS:
        raise ApiError(400, f"A report covers at most {KEPT_DAYS} days.", param="to")
    return first, last


def _day(name: str, text: str, oldest: date) -> date:
    with suppress(ValueError):
        if (day := date.fromisoformat(text)) >= oldest:
            return day
        raise ApiError(400, f"Usage is kept for {KEPT_DAYS} days, so '{name}' cannot be before {oldest}.", param=name)
    raise ApiError(400, f"'{name}' must be a day, such as 2027-01-31.", param=name)


def _groups(values: list[str]) -> list[str]:
    names = [name.strip() for value in values for name in value.split(",")]
    if not set(names) <= set(GROUPS):
        raise ApiError(400, f"'group_by' takes any of {', '.join(GROUPS)}, with commas between.", param="group_by")
    return names
