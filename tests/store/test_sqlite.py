"""What is particular to the SQLite store: its file, locks, sweeping and formats."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from gateway.store import sqlite
from gateway.store.base import BUCKETS, Claim, NotApplied, StoreFull
from gateway.store.open import open_store
from gateway.store.sqlite_schema import EXPIRING_TABLES
from gateway.store.window import Window
from tests.store.helpers import outlive


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.db"


async def test_the_default_file_is_its_owners_only(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    store = open_store(None)
    await store.put("k", b"v", 60)
    modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.rglob("*")}
    await store.close()
    assert modes == {"toolway": 0o700, "state.db": 0o600, "state.db-wal": 0o600, "state.db-shm": 0o600}


async def test_another_workers_lock_blocks_neither_the_event_loop_nor_reads(connect, path):
    writer, reader = connect(f"sqlite:///{path}"), connect(f"sqlite:///{path}")
    await asyncio.gather(writer.put("k", b"old", 60), reader.check())
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        writing = writer.put("k", b"new", 60)
        assert (await reader.get("k")).value == b"old"
        assert not writing.done()
    assert await writing


async def test_a_lock_that_is_never_released_is_an_outage(connect, path, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_WAIT", 0.05)
    store = connect(f"sqlite:///{path}")
    await store.check()
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(NotApplied, match="locked"):
            await store.put("k", b"v", 60)
    assert await store.put("k", b"v", 60, expect="")


async def test_expired_rows_are_swept(connect, path):
    store = connect(f"sqlite:///{path}")
    for name in map(str, range(1200)):
        store.append(name, b"v", [b"entry"], 0, 0.01, "")
    store.enter("i", "m", b"v", 0.01)
    await store.charge([Claim("w", 1, 10, 1), Claim("s", 1, 0, 1)], "lease", 0.01)
    await outlive(store, 0.01)
    restarted = connect(f"sqlite:///{path}")
    for _ in range(2):
        await restarted.put("k", None, 0)
    with closing(sqlite3.connect(path)) as database:
        assert not any(database.execute(f"SELECT * FROM {table}").fetchall() for table in [*EXPIRING_TABLES, "log"])


async def test_a_newer_format_is_refused(connect, path):
    running = connect(f"sqlite:///{path}")
    await running.get("k")
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 3")
    for store in (running, connect(f"sqlite:///{path}")):
        with pytest.raises(NotApplied, match=r"format 3.*upgrade"):
            await store.get("k")


FORMAT_1 = """
CREATE TABLE records (name TEXT PRIMARY KEY, expires INTEGER, version TEXT, value BLOB);
CREATE TABLE entries (place INTEGER PRIMARY KEY, name TEXT, member TEXT, expires INTEGER, created INTEGER, value BLOB);
CREATE TABLE tallies (name TEXT PRIMARY KEY, expires INTEGER, value BLOB);
CREATE TABLE leases (name TEXT, lease TEXT, expires INTEGER, PRIMARY KEY (name, lease));
CREATE UNIQUE INDEX entries_member ON entries (name, member);
INSERT INTO records VALUES ('toolway:k', 9e15, 'v1', CAST('old' AS BLOB));
INSERT INTO entries VALUES (1, 'toolway:i', 'm', 9e15, 8e15, CAST('old' AS BLOB));
INSERT INTO tallies VALUES ('toolway:counts:c', 9e15, x'81a16e07');
INSERT INTO leases VALUES ('toolway:s', 'held', 9e15);
PRAGMA user_version = 1;
"""


async def test_format_1_is_upgraded_whole_and_a_process_that_still_uses_it_is_stopped(connect, path):
    with closing(sqlite3.connect(path)) as old:
        old.executescript(FORMAT_1)
        store, other = connect(f"sqlite:///{path}"), connect(f"sqlite:///{path}")
        assert [record.value for record in await asyncio.gather(store.get("k"), other.get("k"))] == [b"old"] * 2
        assert await store.append("k", b"new", [b"entry"], 0, 60, "v1")
        [entry] = await store.entries("i")
        assert entry.value == b"old"
        assert entry.age < 0  # it was entered by a clock that ran ahead
        assert await store.counts("c") == {"n": 7}
        assert not (await store.charge([Claim("s", 1, 0, 1)], "another", 60)).granted
        assert old.execute("PRAGMA user_version").fetchone() == (2,)
        for table in ("records", "entries", "tallies", "leases"):
            with pytest.raises(sqlite3.OperationalError, match="no such table"):
                old.execute(f"SELECT * FROM {table}")


async def test_a_full_disk_is_logged_once(connect, path, monkeypatch, caplog):
    real_connect = sqlite3.connect

    def connect_to_a_small_disk(*arguments, **options):
        database = real_connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 100")
        return database

    monkeypatch.setattr(sqlite3, "connect", connect_to_a_small_disk)
    store = connect(f"sqlite:///{path}")
    for _ in range(5):
        with pytest.raises(StoreFull):
            await store.put("large", bytes(1 << 20), 60)
        assert await store.put("small", b"fits", 60)
    assert caplog.messages == [f"The store is full: no room is left on the disk of {path}"]


async def test_a_file_that_is_no_database_is_named(connect, path, caplog):
    path.write_text("upstreams: {}\n" * 100)
    await connect(f"sqlite:///{path}").check()
    assert f"{path}: file is not a database" in caplog.text


def test_a_window_stays_small_whatever_it_counts():
    times, amounts = [], []
    for now in range(0, 3_000_000, 700):
        window = Window(1000, now, times, amounts)
        window.add(1)
        times, amounts = window.times, window.amounts
        assert len(times) <= BUCKETS + 1
