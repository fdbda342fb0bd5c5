"""Keeps content under `max_content` on SQLite; lua/content.lua does the same on Redis."""

import sqlite3
from contextlib import closing
from typing import Literal

_ITEM_OVERHEAD = 300  # what SQLite spends on a small item's rows and their indexes, roughly
_STEP = 1 << 20  # bytes evicted at once beyond what a batch added, so that a lowered limit holds no lock for long


class ContentLedger:
    """The `content` table during one transaction. The schema keeps its total, and unlists rows that are deleted."""

    def __init__(self, database: sqlite3.Connection, prefix: str, limit: int) -> None:
        self._sql = database.execute
        self._prefix = prefix
        self._limit = limit
        self._added = 0

    def account(self, table: Literal["record", "entry"], key: str | int, size: int | None) -> None:
        """List a row as the newest content or, if `size` is None, take it off the list."""
        self._sql(f"DELETE FROM content WHERE {table} = ?", (key,))
        if size is not None:
            size += _ITEM_OVERHEAD
            self._added += size
            # An item over the whole limit is evicted first, so that it pushes nothing else out.
            place = "(SELECT min(place) - 1 FROM content)" if size > self._limit else "NULL"
            statement = f"INSERT INTO content (place, prefix, size, {table}) VALUES ({place}, ?, ?, ?)"
            self._sql(statement, (self._prefix, size, key))

    def excess(self) -> int:
        """How many bytes this transaction has to evict."""
        if not self._added:
            return 0
        total: int = self._sql("SELECT size FROM content_total WHERE prefix = ?", (self._prefix,)).fetchone()[0]
        return max(0, min(total - self._limit, self._added + _STEP))

    def evict(self) -> None:
        excess, victims = self.excess(), []
        oldest = "SELECT size, record, entry FROM content WHERE prefix = ? ORDER BY place"
        with closing(self._sql(oldest, (self._prefix,))) as rows:
            while excess > 0:
                size, record, entry = next(rows)
                victims.append(("record WHERE name", record) if record else ("entry WHERE place", entry))
                excess -= size
        for rows_where, key in victims:
            self._sql(f"DELETE FROM {rows_where} = ?", (key,))
