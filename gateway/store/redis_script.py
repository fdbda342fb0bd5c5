"""The script in lua/: the keys and arguments that it takes, and what its results mean."""

import hashlib
from collections.abc import Callable
from functools import lru_cache, partial
from importlib.resources import files
from typing import Any

import msgspec

from gateway.store.base import BUCKETS, FOREVER, FORMAT, QUEUE_LIFE_MS, Entry, Leased, Record, Tail, Verdict
from gateway.store.batching import StoreOperation

MAX_BYTES = 4 << 20  # of values in one call or reply; the last value may pass it

_PARTS = ("start", "records", "indexes", "queues", "trails", "limits", "content", "finish")
_CONSTANTS = {
    "FORMAT": FORMAT,
    "BUCKETS": BUCKETS,
    "MAX_BYTES": MAX_BYTES,
    "QUEUE_LIFE_MS": QUEUE_LIFE_MS,
    "FOREVER": FOREVER,
}
SCRIPT = "".join(f"local {name} = {value}\n" for name, value in _CONSTANTS.items()).encode() + b"".join(
    (files(__package__) / "lua" / f"{part}.lua").read_bytes() for part in _PARTS
)
SHA = hashlib.sha1(SCRIPT, usedforsecurity=False).hexdigest()

_encode = msgspec.msgpack.Encoder().encode
READERS: dict[str, Callable[[Any], object]] = {
    "get": lambda record: Record(record[0], record[1].decode()),
    "put": bytes.decode,
    "tail": lambda record: Tail(record[0], record[1].decode(), record[2]),
    "take": bool,
    "entries": lambda rows: [
        Entry(member.decode(), value, age / 1e6, place) for member, value, age, place in rows[::-1]
    ],
    "schedule": bool,
    "record": bool,
    "lease": lambda rows: [Leased(member.decode(), due) for member, due in rows],
    "counts": lambda flat: {field.decode(): int(count) for field, count in zip(flat[::2], flat[1::2], strict=True)},
    "charge": partial(msgspec.convert, type=Verdict, strict=False),
}


@lru_cache(1024)  # most operations are on the same few limits
def keys_of(prefix: str, kind: str, names: tuple[str, ...] = ()) -> list[str]:
    """The Redis keys of an operation. The part of a key in braces chooses its Cluster slot."""
    match kind:
        case "charge" | "settle" | "renew":
            return [f"{prefix}:{{limits}}:{name}" for name in names]
        case "get" | "put" | "tail":
            return [f"{prefix}:record:{names[0]}"]
        case "count" | "counts":
            return [f"{prefix}:counts:{names[0]}"]
        case "enter" | "entries" | "take":
            return _index_keys(f"{prefix}:{{index:{names[0]}}}")
        case "schedule" | "lease":
            return [f"{prefix}:queue:{names[0]}"]
        case "record" | "scan":
            return [f"{prefix}:{{trail:{names[0]}}}"]
        case "account" | "shrink":
            return [f"{prefix}:{{content}}:{part}" for part in ("order", "expiry", "sizes")]
        case "handshake":
            return [f"{prefix}:format"]
        case _:  # `evict` is given whole keys
            return list(names)


def keys_of_content(content_id: bytes) -> tuple[str, ...]:
    name, *member = msgspec.msgpack.decode(content_id)
    return tuple(_index_keys(name)) if member else (name,)


def _index_keys(name: str) -> list[str]:
    return [f"{name}:{part}" for part in ("order", "expiry", "values", "notes")]


def arguments_of(prefix: str, batch: list[StoreOperation], max_content: int | None) -> tuple[list[Any], int]:
    """EVAL's arguments for as much of the batch as fits one call, and the size of its values.

    With `max_content`, the call also checks the format and evicts content, which takes keys of several slots.
    """
    keys = [] if max_content is None else keys_of(prefix, "handshake") + keys_of(prefix, "account")
    values: list[bytes] = []
    listed, size = [], 0
    for operation in batch:
        keys += keys_of(prefix, operation.kind, operation.names)
        listed.append((operation.kind, operation.arguments))
        if operation.values:
            values += operation.values
            size += sum(map(len, operation.values))
            if size > MAX_BYTES:
                break
    declared = dict.fromkeys(keys)  # each argument is slow in redis-py
    return [len(declared), *declared, _encode((max_content or False, listed, keys)), *values], size
