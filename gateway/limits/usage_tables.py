"""How usage is stored: in two tables, each with a fixed number of records (shards) for a day.

One has the sums by key, and the other has the same sums by key and user. So a report that names no users does not pay
for them, and one key's or person's day is a single shard. A shard holds compressed parts. New sums become a part of
their own, and parts are joined only now and then, so that saving costs little however large the shard is.
"""

import asyncio
import operator
import zlib
from datetime import date

import msgspec
from msgspec import Struct

from gateway.core.digest import digest
from gateway.store.base import MAX_AMOUNT, Store

KEPT_DAYS = 400
MEASURES = ("requests", "input_tokens", "output_tokens", "cached_tokens", "cost", "tool_calls")
OTHER = "(other)"

# Rows in a record, past which new users count as OTHER. Asserted names cannot crowd out verified ones.
ROOM_FOR_ASSERTED, ROOM_FOR_VERIFIED = 2500, 10_000

Subject = tuple[str, str | None, str, str | None, str | None]  # key, team, model, user, and `person_of` the user
Sums = dict[Subject, tuple[int, ...]]  # in the order of MEASURES


class Table(Struct):
    name: str
    size: int

    def shard(self, day: date, by: str) -> str:
        return f"usage:2:{self.name}:{day}:{zlib.crc32(by.encode(errors='replace')) % self.size}"

    def shards(self, day: date) -> list[str]:
        return [f"usage:2:{self.name}:{day}:{number}" for number in range(self.size)]


BY_KEY, BY_USER = Table("by_key", 8), Table("by_user", 64)


class Batch(Struct):
    """Sums for one shard. A worker sends the same batch until the store has it, and only then the shard's next."""

    worker: str
    serial: int
    sums: Sums


class _Shard(Struct, array_like=True):
    parts: list[bytes] = []
    last_batches: dict[str, int] = {}  # each worker's last serial, so that a resent batch counts once


_decode_sums = msgspec.msgpack.Decoder(Sums).decode
_decode_shard = msgspec.msgpack.Decoder(_Shard).decode


def person_of(user_id: tuple[str, str] | str | None) -> str | None:
    """A short id for a verified user."""
    return digest(user_id)[:20] if isinstance(user_id, tuple) else None


def add(sums: Sums, subject: Subject, amounts: tuple[int, ...]) -> None:
    key, team, model, user, person = subject
    if user and len(sums) >= (ROOM_FOR_VERIFIED if person else ROOM_FOR_ASSERTED) and subject not in sums:
        subject = (key, team, model, OTHER, None)
    if found := sums.get(subject):
        amounts = tuple(map(operator.add, found, amounts))
    sums[subject] = amounts if max(amounts) < MAX_AMOUNT else tuple(min(each, MAX_AMOUNT) for each in amounts)


async def read_shard(store: Store, name: str) -> Sums:
    record = await store.get(name)
    return _joined(_decode_shard(record.value).parts) if record else {}


async def save_batch(store: Store, name: str, batch: Batch) -> bool:
    """Add the batch to its shard. Returns False if another write to the shard came first."""
    record = await store.get(name)
    shard = _decode_shard(record.value) if record else _Shard()
    if shard.last_batches.get(batch.worker) == batch.serial:
        return True
    shard.last_batches[batch.worker] = batch.serial
    shard.parts.append(_part(batch.sums))
    if sum(map(len, shard.parts[1:])) > len(shard.parts[0]) // 4:
        shard.parts = [_part(_joined(shard.parts))]
    value, version = msgspec.msgpack.encode(shard), record.version if record else ""
    return bool(await store.put(name, value, (KEPT_DAYS + 1) * 86_400, version))


def _part(sums: Sums) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(sums), 1)


def _joined(parts: list[bytes]) -> Sums:
    sums, *later = (_decode_sums(zlib.decompress(part)) for part in parts)
    for each in later:
        for subject, amounts in each.items():
            add(sums, subject, amounts)
    return sums


async def read_format_1(store: Store, day: date) -> Sums:
    """What release 0.1 counted, by UTC day: a counter that lists the keys, and one for each key. It had no users."""
    name = f"usage:1:{(day - date(1970, 1, 1)).days}"
    keys = list(await store.counts(name))
    sums: Sums = {}
    for key, counts in zip(keys, await asyncio.gather(*(store.counts(f"{name}:{key}") for key in keys)), strict=True):
        for field, amount in counts.items():
            team, model, measure = msgspec.json.decode(field)
            add(sums, (key, team, model, None, None), tuple(amount * (each == measure) for each in MEASURES))
    return sums
