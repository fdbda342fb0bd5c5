"""Reads a request's body, within its limits."""

import codecs
from typing import Any

from starlette.requests import Request
from starlette.types import Receive

from gateway.api.access import Headers
from gateway.api.open_runs import BodyReservation
from gateway.core.errors import ApiError, client_left_error
from gateway.core.reading import read_json

MAX_SMALL_BODY = 32 << 10


async def read_body(receive: Receive, headers: Headers, limit: int, held: BodyReservation | None = None) -> bytes:
    pieces: list[bytes] = []
    size, declared, more = 0, int(headers.get(b"content-length", 0)), True
    while True:
        if (expected := max(size, declared)) > limit:
            message = f"The request body is over the limit of {limit} bytes{' (max_body)' if held else ''}."
            raise ApiError(413, message, code="request_too_large")
        if held:
            held.grow(size, expected)
        if not more:
            return b"".join(pieces)
        event = await receive()
        if event["type"] == "http.disconnect":
            raise client_left_error()
        pieces.append(event["body"])
        size, more = size + len(event["body"]), event.get("more_body", False)


async def read_small_json(request: Request, shape: Any) -> Any:
    """The body of a route that is not a run. None at all counts as `{}`."""
    body = await read_body(request.receive, dict(request.scope["headers"]), MAX_SMALL_BODY)
    return read_json(body.removeprefix(codecs.BOM_UTF8) or b"{}", shape)
