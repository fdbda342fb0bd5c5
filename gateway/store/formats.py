"""The format version that journals, approvals, cache entries, sessions and memory carry."""

from typing import TypeVar

import msgspec

from gateway.store.base import StoreError

FORMAT = 2

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format: int


_version = msgspec.json.Decoder(_Versioned)


def read_stored(value: bytes, shape: type[T]) -> T:
    """Decode a stored value. A newer format counts as an unreachable store, since a guess could repeat a write."""
    if (found := _version.decode(value).format) > FORMAT:
        raise StoreError(f"a newer release stored this in format {found}; this one reads up to {FORMAT}")
    return msgspec.json.decode(value, type=shape)
