"""Reads usage over a span of days, grouped as asked."""

import asyncio
import operator
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from gateway.core.errors import ApiError
from gateway.core.messages import Json
from gateway.limits.prices import NANOS
from gateway.limits.usage_tables import BY_KEY, BY_USER, MEASURES, Sums, read_format_1, read_shard
from gateway.store.base import Store

GROUPS = ("day", "key", "team", "model", "user")
MAX_ROWS = 250_000  # rows held in memory at once

_PLACES = {"key": (0,), "team": (1,), "model": (2,), "user": (3, 4)}  # each group's positions in a Subject
_READS_AT_ONCE, _ROWS_AT_ONCE = 16, 2000  # done before other tasks get a turn

_Groups = dict[tuple[str | None, ...], tuple[int, ...]]


def too_many_rows() -> ApiError:
    message = f"That is over {MAX_ROWS:,} rows. Ask for less, or for format=csv with `day` in group_by."
    return ApiError(400, message, code="too_many_rows", param="group_by")


@dataclass(frozen=True)
class UsageQuery:
    first: date
    last: date
    group_by: Sequence[str] = ("day", "key", "team", "model")
    key: str | None = None
    team: str | None = None
    person: str | None = None  # as `person_of` gives it

    @property
    def columns(self) -> list[str]:
        groups = [name for name in GROUPS if name in self.group_by]
        return [*groups, *(["user_verified"] if "user" in groups else []), *MEASURES, "tokens"]

    async def rows(self, store: Store) -> AsyncIterator[Json]:
        """The report's rows, oldest first and then by name. Raises StoreError."""
        places = [place for name, each in _PLACES.items() if name in self.group_by for place in each]
        by_day, columns = "day" in self.group_by, self.columns
        groups: _Groups = {}
        for offset in range((self.last - self.first).days + 1):
            day = self.first + timedelta(offset)
            async for sums in self._read(store, day):
                self._group(sums, places, groups)
                if len(groups) > MAX_ROWS:
                    raise too_many_rows()
            if by_day or day == self.last:
                ordered = sorted(groups, key=lambda group: "\0".join([name or "" for name in group]))
                for count, group in enumerate(ordered, 1):
                    yield self._row(columns, (day.isoformat(), *group) if by_day else group, groups[group])
                    if count % _ROWS_AT_ONCE == 0:
                        await asyncio.sleep(0)
                groups = {}

    def _shards(self, day: date) -> list[str]:
        if self.person:
            return [BY_USER.shard(day, self.person)]
        if "user" in self.group_by:
            return BY_USER.shards(day)
        return [BY_KEY.shard(day, self.key)] if self.key else BY_KEY.shards(day)

    async def _read(self, store: Store, day: date) -> AsyncIterator[Sums]:
        if not self.person:
            yield await read_format_1(store, day)
        shards = self._shards(day)
        for at in range(0, len(shards), _READS_AT_ONCE):
            for sums in await asyncio.gather(*(read_shard(store, name) for name in shards[at : at + _READS_AT_ONCE])):
                yield sums

    def _group(self, sums: Sums, places: list[int], groups: _Groups) -> None:
        for subject, amounts in sums.items():
            if self.key in (None, subject[0]) and self.team in (None, subject[1]) and self.person in (None, subject[4]):
                group = tuple([subject[place] for place in places])
                groups[group] = tuple(map(operator.add, found, amounts)) if (found := groups.get(group)) else amounts

    def _row(self, columns: list[str], group: Sequence[str | None], amounts: tuple[int, ...]) -> Json:
        row: Json = dict(zip(columns, (*group, *amounts), strict=False))
        row["cost"] /= NANOS
        row["tokens"] = row["input_tokens"] + row["output_tokens"]
        if "user" in row:
            row["user_verified"] = row["user_verified"] is not None  # it held the person's id
        return row
