"""Reading a client's JSON: whatever is wrong with it becomes a 400 that says where."""

from functools import cache
from typing import Any

import msgspec

from gateway.protocol.errors import ApiError

# All that decoding untrusted JSON can raise.
BAD_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)


@cache
def _decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape)


def read_json(data: bytes | memoryview | msgspec.Raw, shape: Any, field: str | None = None) -> Any:
    try:
        return _decoder(shape).decode(data)
    except BAD_JSON as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        subject = f"'{field}'" if field else "The request body"
        raise ApiError(400, f"{subject} is not valid: {cause}.", param=field, code="invalid_json") from None


def is_json(text: str) -> bool:
    try:
        _decoder(msgspec.Raw).decode(text)
    except BAD_JSON:
        return False
    return True
