"""Reading a client's JSON: whatever is wrong with it becomes a 400 that says where."""

import re
from functools import cache
from typing import Any

import msgspec

from gateway.core.errors import ApiError

# All that decoding untrusted JSON can raise.
BAD_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)

_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")  # how gzip and zstd begin
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_HIGH, _LOW = rb"[dD][89abAB][0-9a-fA-F]{2}", rb"[dD][c-fC-F][0-9a-fA-F]{2}"
_UNPAIRED = re.compile(rb"\\u(?:%b(?!\\u%b)|%b(?<!\\u%b\\u....))" % (_HIGH, _LOW, _LOW, _HIGH))


def mend_surrogates(data: bytes) -> bytes:
    """Replaces each escaped half of a surrogate pair in JSON with U+FFFD. With none, returns `data` itself.

    JavaScript writes such a half when a string is cut inside an emoji, and strict parsers refuse it.
    """
    if b"\\" not in data or not _SURROGATE.search(data):
        return data
    mended = None
    for half in _UNPAIRED.finditer(data.replace(b"\\\\", b"__")):  # an escaped backslash starts no escape
        mended = mended or bytearray(data)
        mended[half.start() : half.end()] = rb"\ufffd"
    return bytes(mended) if mended else data


@cache
def _decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape)


def read_json(data: bytes | memoryview | msgspec.Raw, shape: Any, field: str | None = None) -> Any:
    try:
        return _decoder(shape).decode(data)
    except BAD_JSON as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
    original = bytes(memoryview(data))
    if (mended := mend_surrogates(original)) is not original:  # only now, so that valid JSON pays nothing for it
        return read_json(mended, shape, field)
    if original.startswith(_COMPRESSED):
        cause = "it is compressed, which the gateway does not accept"
    subject = f"'{field}'" if field else "The request body"
    raise ApiError(400, f"{subject} is not valid: {cause}.", param=field, code="invalid_json")


def require_utf8(body: bytes) -> None:
    """Refuse a body that is not UTF-8. The parser does not check what it skips, so a run could fail halfway."""
    try:
        if not body.isascii():
            body.decode()
    except UnicodeDecodeError as error:
        raise ApiError(400, f"The request body is not UTF-8, at byte {error.start}.", code="invalid_json") from None


def is_object(text: str) -> bool:
    try:
        _decoder(dict[str, msgspec.Raw]).decode(text)
    except BAD_JSON:
        return False
    return True
