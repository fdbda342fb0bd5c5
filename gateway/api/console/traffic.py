"""The JSON behind the overview, the list of runs and a run's page."""

from fastapi import APIRouter, Response

from gateway.api.access import CurrentGateway, CurrentPrincipal
from gateway.api.console.approvals import pending_approvals
from gateway.api.console.history import LANES
from gateway.api.console.queries import Range, Search, Traffic, find_runs, latest_first, runs_in_progress
from gateway.api.console.replies import reply
from gateway.api.console.runs import RunSummary, joined
from gateway.api.gateway import Gateway
from gateway.auth.principal import Principal
from gateway.store.base import Store

router = APIRouter()

_LATEST_RUNS = 6
_NO_KEY = "(no valid key)"  # as the page names the requests that had none


@router.get("/overview")
async def overview(gateway: CurrentGateway, range: Range = "1h") -> Response:
    latest = joined(await find_runs(gateway.store, LANES, most=_LATEST_RUNS))
    return reply(
        series=(await Traffic.read(gateway.store, "key", range)).series(),
        latency=(await Traffic.read(gateway.store, "all", range)).series(),
        refusals=(await Traffic.read(gateway.store, "limit", range)).totals(),
        tools=(await Traffic.read(gateway.store, "tool", range)).totals(),
        tool_faults=(await Traffic.read(gateway.store, "tool_fault", range)).totals(),
        upstream_faults=(await Traffic.read(gateway.store, "upstream_fault", range)).totals(),
        runs=latest_first(run for run in latest if not run.paused),
    )


@router.get("/runs")
async def runs(
    gateway: CurrentGateway,
    who: CurrentPrincipal,
    q: str = "",
    lane: str = "",
    key: str | None = None,
    tool: str | None = None,
) -> Response:
    store, search = gateway.store, Search(q, "" if key == _NO_KEY else key, tool)
    parts = await find_runs(store, [lane] if lane in LANES else LANES, search)
    parts += [] if lane in LANES else filter(search.matches, await _not_ended(gateway, who))
    found = joined(parts)
    running = [run for run in found if not run.status]
    return reply(runs=latest_first(run for run in found if run.status), running=running, dropped=await _dropped(store))


@router.get("/run")
async def run(gateway: CurrentGateway, who: CurrentPrincipal, id: str = "") -> Response:
    """With the detached calls that it queued, which end apart from it."""
    parts = [*await find_runs(gateway.store, LANES, Search(id)), *await _not_ended(gateway, who)] if id else []
    related = joined(parts)
    found = next((run for run in related if id in (run.id, run.background)), None)
    detached = [run for run in related if found and run.asked_by == found.id]
    return reply(run=found, detached=detached, dropped=0 if found else await _dropped(gateway.store))


async def _not_ended(gateway: Gateway, who: Principal) -> list[RunSummary]:
    paused = [RunSummary.paused_for(each) for each in await pending_approvals(gateway, who) if each.paused_runs]
    return await runs_in_progress(gateway.store) + paused


async def _dropped(store: Store) -> int:
    return sum(total.get("dropped", 0) for total in (await Traffic.read(store, "all", "1h")).totals())
