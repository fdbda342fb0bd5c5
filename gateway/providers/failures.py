"""Every way in which an upstream says that something went wrong, as one ApiError."""

from typing import Any

import msgspec

from gateway.core.errors import CLIENT_LEFT, ApiError
from gateway.core.messages import Json
from gateway.core.reading import BAD_JSON, mend_surrogates

# For an error inside a 200, which has no status of its own. Any other is a 502.
_STATUSES = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "content_filter": 400,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "overloaded_error": 503,
}
_READ = ("error", "message", "detail", "msg", "code", "type", "param")


def bad_reply(cause: str) -> ApiError:
    """The error for a malformed reply. `cause` completes "The upstream ...", as in "sent no choices"."""
    return ApiError(502, f"The upstream {cause}.", code="upstream_error")


def refusal(status: int, body: bytes) -> ApiError:
    """The error in a reply that is not a 2xx."""
    try:
        said = msgspec.json.decode(mend_surrogates(body))
    except BAD_JSON:
        said = body.decode(errors="replace")
    return reported_error(said, status)


def reported_error(said: Any, status: int | None = None) -> ApiError:
    """Read an error of any shape: an object, one under "error", a list of them, or a string."""
    fields = _innermost(said)
    message = fields.get("message") or fields.get("detail") or fields.get("msg") or said or "No reason was given."
    match fields:
        case {"metadata": {"raw": str(raw)}}:  # OpenRouter's own message says only that its provider failed
            message = f"{message}: {raw}"
    code, kind, param = (fields.get(name) for name in ("code", "type", "param"))
    if status is None:
        numbers = (fields.get(name) for name in ("code", "status_code", "status"))
        status = next((n for n in numbers if isinstance(n, int) and 400 <= n < 600), None)
    if status and (status == CLIENT_LEFT or status > 599):  # here it would mean that the client left, or is not HTTP
        status = 502
    return ApiError(
        status or _STATUSES.get(str(code)) or _STATUSES.get(str(kind), 502),
        (message if isinstance(message, str) else msgspec.json.encode(message).decode()).strip(),
        code=code if isinstance(code, str | int) else None,
        param=param if isinstance(param, str) else None,
        kind=kind if isinstance(kind, str) and kind != "error" else None,
        extra={name: value for name, value in fields.items() if name not in _READ},
    )


def _innermost(said: Any) -> Json:
    outer: Json = {}
    while True:
        if isinstance(said, list) and said:
            said = said[0]
        elif not isinstance(said, dict):
            return outer | {"message": said}
        elif said.get("error") and (isinstance(said["error"], dict | list) or not said.get("message")):
            outer, said = said, said["error"]
        else:
            return said
