"""The operations in SQL; lua/ does the same on Redis. Times are microseconds, unless named _ms."""

import sqlite3
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from gateway.store.base import QUEUE_LIFE_MS, Claim, Entry, Leased, Level, Record, Tail, Verdict
from gateway.store.batching import StoreOperation
from gateway.store.sqlite_content import ContentLedger
from gateway.store.sqlite_schema import EXPIRING_TABLES
from gateway.store.window import Window

_UPDATE = "DO UPDATE SET expires = excluded.expires, value = excluded.value"
_SWEEP_ROWS = 1000


class Transaction:
    """Applies one batch, all at the same clock time. It reads and writes each window once."""

    def __init__(self, database: sqlite3.Connection, prefix: str, max_content: int) -> None:
        self._sql = database.execute
        self._prefix = f"{prefix}:"
        self._content = ContentLedger(database, self._prefix, max_content)
        self._now = time.time_ns() // 1000
        self._windows: dict[str, Window] = {}

    def apply(self, batch: list[StoreOperation]) -> list[object]:
        results = [getattr(self, operation.kind)(operation, *operation.arguments) for operation in batch]
        for name, window in self._windows.items():
            if window.changed:
                self._save_tally(f"window:{name}", (window.times, window.amounts), window.expires)
        if self._content.excess():
            self.sweep()  # what has expired goes before what is merely old
            self._content.evict()
        return results

    def sweep(self) -> bool:
        """Delete some expired rows, and say whether that was all."""
        statement = "DELETE FROM {0} WHERE rowid IN (SELECT rowid FROM {0} WHERE expires <= ? LIMIT ?)"
        deleted = [self._sql(statement.format(table), (self._now, _SWEEP_ROWS)).rowcount for table in EXPIRING_TABLES]
        return max(deleted) < _SWEEP_ROWS

    def get(self, operation: StoreOperation) -> Record | None:
        row = self._live("value, version FROM record", self._name(operation))
        return Record(*row) if row else None

    def tail(self, operation: StoreOperation, start: int, end: int) -> Tail | None:
        if not (record := self.get(operation)):
            return None
        selection = (
            "SELECT position, value FROM log WHERE name = ? AND position >= ? AND position < ? ORDER BY position"
        )
        rows = self._sql(selection, (self._name(operation), start, end)).fetchall()
        entries = [value for expected, (position, value) in enumerate(rows, start) if position == expected]
        return Tail(record.value, record.version, entries)

    def put(
        self,
        operation: StoreOperation,
        version: str,
        ttl_ms: int,
        expect: str | None,
        content: bool,
        start: int,
        count: int,
    ) -> str | None:
        name, (head, *entries) = self._name(operation), operation.values
        found, log_size = self._live("version, log_size FROM record", name) or ("", 0)
        if expect is not None and expect != found:
            return None
        if not found or ttl_ms <= 0:
            self._sql("DELETE FROM record WHERE name = ?", (name,))  # and with it the log, which may have expired
        if ttl_ms <= 0:
            return version
        if entries:
            replaced = "SELECT total(length(value)) FROM log WHERE name = ? AND position >= ? AND position < ?"
            log_size += sum(map(len, entries)) - int(self._sql(replaced, (name, start, start + count)).fetchone()[0])
        self._sql(
            f"INSERT INTO record VALUES (?, ?, ?, ?, ?) ON CONFLICT (name) {_UPDATE}, "
            "version = excluded.version, log_size = excluded.log_size",
            (name, self._after(ttl_ms), version, head, log_size),
        )
        for position, entry in enumerate(entries, start):
            self._sql("REPLACE INTO log VALUES (?, ?, ?)", (name, position, entry))
        if content or found:
            self._content.account("record", name, len(head) + log_size if content else None)
        return version

    def enter(self, operation: StoreOperation, member: str, ttl_ms: int, keep: int | None, content: bool) -> None:
        name = self._name(operation)
        delete = "DELETE FROM entry WHERE name = :name AND "
        values = {"name": name, "member": member, "now": self._now, "ttl": ttl_ms, "keep": keep}
        self._sql(delete + "member = :member AND (expires <= :now OR :ttl <= 0)", values)
        if ttl_ms <= 0:
            return
        self._sql(
            f"INSERT INTO entry VALUES (NULL, ?, ?, ?, ?, ?) ON CONFLICT (name, member) {_UPDATE}",
            (name, member, self._after(ttl_ms), self._now, operation.values[0]),
        )
        [place] = self._sql("SELECT place FROM entry WHERE name = :name AND member = :member", values).fetchone()
        self._content.account("entry", place, len(operation.values[0]) if content else None)
        if keep is not None:
            live = "SELECT place FROM entry WHERE name = :name AND expires > :now"
            self._sql(delete + f"place <= ({live} ORDER BY place DESC LIMIT 1 OFFSET :keep)", values)

    def take(self, operation: StoreOperation) -> bool:
        oldest = "SELECT place FROM entry WHERE name = ? AND expires > ? ORDER BY place LIMIT 1"
        return self._sql(f"DELETE FROM entry WHERE place = ({oldest})", (self._name(operation), self._now)).rowcount > 0

    def entries(self, operation: StoreOperation, limit: int, before: int) -> list[Entry]:
        rows = self._sql(
            "SELECT member, value, created, place FROM entry WHERE name = ? AND expires > ? AND place < ? "
            "ORDER BY place DESC LIMIT ?",
            (self._name(operation), self._now, before, limit),
        ).fetchall()
        return [Entry(member, value, (self._now - made) / 1e6, place) for member, value, made, place in reversed(rows)]

    def schedule(self, operation: StoreOperation, member: str, delay_ms: int | None, expect: int | None) -> bool:
        key = (self._name(operation), member)
        if expect is not None:
            [due] = self._sql("SELECT due FROM queue WHERE name = ? AND member = ?", key).fetchone() or [0]
            if due != expect:
                return False
        if delay_ms is None:
            self._sql("DELETE FROM queue WHERE name = ? AND member = ?", key)
        else:
            times = (self._after(delay_ms), self._after(delay_ms + QUEUE_LIFE_MS))
            self._sql("REPLACE INTO queue VALUES (?, ?, ?, ?)", (*key, *times))
        return True

    def lease(self, operation: StoreOperation, limit: int, lease_ms: int) -> list[Leased]:
        members = self.due_members(operation, limit)
        for member in members:
            self.schedule(operation, member, lease_ms, None)
        return [Leased(member, self._after(lease_ms)) for member in members]

    def due_members(self, operation: StoreOperation, limit: int) -> list[str]:
        selection = "SELECT member FROM queue WHERE name = ? AND due <= ? ORDER BY due LIMIT ?"
        return [member for [member] in self._sql(selection, (self._name(operation), self._now, limit))]

    def record(self, operation: StoreOperation, entry_id: str, tags: list[str], ttl_ms: int, replace: bool) -> bool:
        row = (self._name(operation), entry_id, self._after(ttl_ms), operation.values[0])
        added = self._sql("INSERT OR IGNORE INTO trail VALUES (NULL, ?, ?, ?, ?)", row)
        if added.rowcount:
            tagged = (entry_id, added.lastrowid, msgspec.json.encode(tags).decode())
            self._sql("INSERT OR IGNORE INTO trail_tag SELECT value, ?, ? FROM json_each(?)", tagged)
        elif replace:
            self._sql("UPDATE trail SET expires = ?, value = ? WHERE name = ? AND id = ?", (*row[2:], *row[:2]))
        return added.rowcount > 0

    def scan(self, operation: StoreOperation, tag: str | None, low: str, high: str, limit: int) -> list[bytes]:
        source = "trail_tag AS t CROSS JOIN trail USING (place) WHERE tag = :tag AND" if tag else "trail AS t WHERE"
        rows = self._sql(
            f"SELECT value FROM {source} name = :name AND t.id >= :low AND t.id < :high AND +expires > :now "
            "ORDER BY t.id DESC LIMIT :limit",
            {"tag": tag, "name": self._name(operation), "low": low, "high": high, "now": self._now, "limit": limit},
        )
        return [value for [value] in rows]

    def count(self, operation: StoreOperation, amounts: dict[str, int], ttl_ms: int) -> None:
        counts = self.counts(operation)
        counts |= {field: min(counts.get(field, 0) + amount, 2**63 - 1) for field, amount in amounts.items()}
        self._save_tally(f"counts:{operation.names[0]}", counts, self._after(ttl_ms))

    def counts(self, operation: StoreOperation) -> dict[str, int]:
        return self._load_tally(f"counts:{operation.names[0]}") or {}

    def charge(self, _: StoreOperation, claims: Sequence[Claim], lease: str, ttl_ms: int) -> Verdict:
        granted, levels = True, []
        windows = [self._window(claim) if claim.window_ms else None for claim in claims]
        for claim, window in zip(claims, windows, strict=True):
            level = Level(window.used if window else self._slots_held(claim.name), 0, 0)
            excess = level.used + claim.amount - claim.size
            if claim.amount and excess > 0:
                granted, level.wait_ms = False, window.ms_until_freed(excess) if window else 1
            levels.append(level)
        for claim, window, level in zip(claims, windows, levels, strict=True):
            if granted and claim.amount:
                level.used += claim.amount
                if window:
                    window.add(claim.amount)
                else:
                    self._hold(claim.name, [lease], ttl_ms)
            if window:
                level.reset_ms = window.ms_until_empty()
        return Verdict(granted, self._now, levels)

    def settle(self, _: StoreOperation, changes: Sequence[Claim], stamp: int) -> None:
        for change in changes:
            if change.amount > 0:
                self._window(change).add(change.amount)
            else:
                self._window(change).give_back(-change.amount, stamp)

    def renew(self, operation: StoreOperation, leases: Sequence[str], ttl_ms: int) -> None:
        self._hold(operation.names[0], leases, ttl_ms)

    def _hold(self, slots: str, leases: Sequence[str], ttl_ms: int) -> None:
        # One statement for all, since each has to win the GIL back from the event loop.
        name, listed = self._prefix + slots, msgspec.json.encode(leases).decode()
        if ttl_ms > 0:
            self._sql("REPLACE INTO lease SELECT ?, value, ? FROM json_each(?)", (name, self._after(ttl_ms), listed))
        else:
            self._sql("DELETE FROM lease WHERE name = ? AND lease IN (SELECT value FROM json_each(?))", (name, listed))

    def _slots_held(self, slots: str) -> int:
        return int(self._live("count(*) FROM lease", self._prefix + slots)[0])

    def _window(self, claim: Claim) -> Window:
        window = self._windows.get(claim.name)
        if window is None:
            times, amounts = self._load_tally(f"window:{claim.name}") or ([], [])
            window = self._windows[claim.name] = Window(claim.window_ms, self._now, times, amounts)
        return window

    def _load_tally(self, name: str) -> Any:
        row = self._live("value FROM tally", self._prefix + name)
        return row and msgspec.msgpack.decode(row[0])

    def _save_tally(self, name: str, value: object, expires: int) -> None:
        self._sql(
            f"INSERT INTO tally VALUES (?, ?, ?) ON CONFLICT (name) {_UPDATE}",
            (self._prefix + name, expires, msgspec.msgpack.encode(value)),
        )

    def _live(self, selection: str, name: str) -> Any:
        return self._sql(f"SELECT {selection} WHERE name = ? AND expires > ?", (name, self._now)).fetchone()

    def _name(self, operation: StoreOperation) -> str:
        return self._prefix + operation.names[0]

    def _after(self, ms: int) -> int:
        return self._now + ms * 1000
