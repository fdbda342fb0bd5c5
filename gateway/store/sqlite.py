"""The store in one SQLite file, which workers share. A batch is one transaction, made on a thread of its own."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from gateway.store.base import NotApplied, StoreError, StoreFull
from gateway.store.batching import BatchingStore, StoreOperation
from gateway.store.sqlite_operations import Transaction
from gateway.store.sqlite_schema import migrate, read_format

DEFAULT_MAX_CONTENT = 4 << 30
LOCK_WAIT = 2.0  # seconds to wait for another worker's transaction
SWEEP_EVERY = 10.0

_READS = {"get", "tail", "entries", "scan", "counts"}
# These are synced to disk. Other writes survive a crash of the process, but maybe not one of the machine.
_DURABLE = {"put", "enter", "take", "schedule", "record"}


class SqliteStore(BatchingStore):
    def __init__(self, path: Path, prefix: str, max_content: int | None = None) -> None:
        super().__init__(max_content)
        self.path = path
        self._prefix = prefix
        self._thread = ThreadPoolExecutor(1, "toolway-sqlite")
        self._database: sqlite3.Connection | None = None
        self._durable: bool | None = None
        self._next_sweep = 0.0

    async def _disconnect(self) -> None:
        database, self._database = self._database, None
        if database:
            await asyncio.wrap_future(self._thread.submit(database.close))
        self._thread.shutdown()

    async def _apply(self, batch: list[StoreOperation]) -> None:
        try:
            results = await asyncio.wrap_future(self._thread.submit(self._transact, batch))
        except (sqlite3.Error, OSError) as error:
            if _is_busy(error):
                raise NotApplied(f"{self.path} is locked by another process") from TimeoutError()
            if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL:
                raise StoreFull(f"no room is left on the disk of {self.path}") from error
            raise (StoreError if self._database else NotApplied)(f"{self.path}: {error}") from error
        for operation, result in zip(batch, results, strict=True):
            operation.resolve(result)

    def _transact(self, batch: list[StoreOperation]) -> list[object]:
        database = self._database = self._database or _connect(self.path)
        kinds = {operation.kind for operation in batch}
        if kinds <= _READS | {"lease"}:
            with database:
                transaction = self._begin(database, "BEGIN")
                # Idle workers lease all the time, so they take the write lock only when something is due.
                if not any(each.kind == "lease" and transaction.due_members(each, 1) for each in batch):
                    return transaction.apply(batch)
        if (durable := not kinds.isdisjoint(_DURABLE)) != self._durable:
            database.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        with database:
            transaction = self._begin(database, "BEGIN IMMEDIATE")
            if time.monotonic() > self._next_sweep and transaction.sweep():
                self._next_sweep = time.monotonic() + SWEEP_EVERY
            return transaction.apply(batch)

    def _begin(self, database: sqlite3.Connection, statement: str) -> Transaction:
        database.execute(statement)
        read_format(database)  # a newer release may have upgraded the file since it was opened
        return Transaction(database, self._prefix, self.max_content or DEFAULT_MAX_CONTENT)


def _connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)  # SQLite gives its other files the same mode
    database = sqlite3.connect(path, timeout=LOCK_WAIT, isolation_level=None)
    try:
        _use_wal(database)
        database.execute("PRAGMA foreign_keys = ON")
        database.execute("PRAGMA journal_size_limit = 16777216")
        with database:
            database.execute("BEGIN IMMEDIATE")
            migrate(database)
    except BaseException:
        database.close()
        raise
    return database


def _use_wal(database: sqlite3.Connection) -> None:
    """Switch to WAL, with retries: workers that start together race for it, and SQLite lets the loser fail."""
    deadline = time.monotonic() + LOCK_WAIT
    while True:
        try:
            database.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not _is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
