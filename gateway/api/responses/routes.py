"""Reading, cancelling and deleting stored responses."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response

from gateway.api.access import CurrentGateway, CurrentPrincipal, context_of
from gateway.api.json_response import json_response
from gateway.api.responses.background.job import Job
from gateway.api.responses.background.reader import current_response, event_stream
from gateway.api.responses.history import HistoryLoader, with_ids
from gateway.api.responses.records import Owner, ResponseRecords, not_found
from gateway.core.errors import ApiError
from gateway.core.messages import Json
from gateway.wire.responses.ids import token_of

router = APIRouter(prefix="/responses/{id}")


async def _records(gateway: CurrentGateway, who: CurrentPrincipal, user: str | None = None) -> ResponseRecords:
    return ResponseRecords(gateway.snapshot.services, Owner.of(who.for_user(user)))


Records = Annotated[ResponseRecords, Depends(_records)]


@router.get("")
async def retrieve(
    id: str, request: Request, records: Records, stream: bool = False, starting_after: Annotated[int, Query(ge=-1)] = -1
) -> Response:
    if stream:
        return event_stream(context_of(request.scope), await _job(records, id, "streamed again"), starting_after)
    return json_response(await current_response(records, id))


@router.post("/cancel")
async def cancel(id: str, records: Records) -> Response:
    await (await _job(records, id, "cancelled")).cancel()
    return json_response(await current_response(records, id))


@router.delete("")
async def delete(id: str, records: Records) -> Response:
    if (await records.response(id))["background"]:
        job = Job(records.services, token_of(id))
        await job.cancel()
        await job.delete()
    await records.delete(token_of(id))
    return json_response({"id": id, "object": "response", "deleted": True})


@router.get("/input_items")
async def input_items(
    id: str,
    records: Records,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    order: Literal["asc", "desc"] = "desc",
    after: str | None = None,
) -> Response:
    if not (stored := await records.load(token := token_of(id))):
        raise not_found(id)
    turn = stored.turn
    items = await HistoryLoader(records).conversation(turn.ancestors, with_ids(turn.input, token), listed=True)
    items = items if order == "asc" else items[::-1]
    ends = {item["id"]: position + 1 for position, item in enumerate(items)}
    if after and after not in ends:
        raise not_found(after, "after", "item_not_found")
    start = ends[after] if after else 0
    page = list(map(_listed, items[start : start + limit]))
    first, last = (page[0]["id"], page[-1]["id"]) if page else (None, None)
    return json_response(
        {"object": "list", "data": page, "first_id": first, "last_id": last, "has_more": start + limit < len(items)}
    )


def _listed(item: Json) -> Json:
    """The item as `/input_items` shows it, where a message's content is never a plain string."""
    if item["type"] == "message" and isinstance(text := item["content"], str):
        kind = {"type": "output_text", "annotations": []} if item["role"] == "assistant" else {"type": "input_text"}
        item = item | {"content": [{**kind, "text": text}]}
    return {"status": "completed"} | item


async def _job(records: ResponseRecords, id: str, action: str) -> Job:
    if not (await records.response(id))["background"]:
        raise ApiError(400, f"Only a response that was made with `background: true` can be {action}.")
    return Job(records.services, token_of(id))
