"""Reading a client's JSON: whatever is wrong with it becomes a 400 that says where."""

import re
from functools import cache
from typing import Any

import msgspec

from gateway.protocol.errors import ApiError

# All that decoding untrusted JSON can raise.
BAD_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)
_ESCAPES = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)


@cache
def _decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape)


def read_json(data: bytes | memoryview | msgspec.Raw, shape: Any, field: str | None = None) -> Any:
    try:
        return _decoder(shape).decode(data)
    except BAD_JSON as error:
        cause = _cause(error, data)
        subject = f"'{field}'" if field else "The request body"
        raise ApiError(400, f"{subject} is not valid: {cause}.", param=field, code="invalid_json") from None


def _cause(error: Exception, data: bytes | memoryview | msgspec.Raw) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    # The parser's words for this mislead, and any client that cuts a string through an emoji sends it.
    halves = (found[1] for found in _ESCAPES.finditer(memoryview(data)) if found[1])
    if not isinstance(error, msgspec.ValidationError) and (half := next(halves, None)):
        return f"{half.decode()} is half of a surrogate pair, as when text is cut inside an emoji"
    return str(error)


def require_utf8(body: bytes) -> None:
    """The parser does not look at the text that it skips, and a run must not find this out halfway."""
    try:
        if not body.isascii():
            body.decode()
    except UnicodeDecodeError as error:
        raise ApiError(400, f"The request body is not UTF-8, at byte {error.start}.", code="invalid_json") from None


def is_json(text: str) -> bool:
    try:
        _decoder(msgspec.Raw).decode(text)
    except BAD_JSON:
        return False
    return True
