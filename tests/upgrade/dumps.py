"""A store's contents as JSON, and back again with every time in it moved to the present."""

import re
import sqlite3
from contextlib import closing, suppress

import msgspec

_PERIOD_IN_NAME = re.compile(r"(usage:1:|console:1:counts:\w+:(\d+):)(\d+)")
_UNIX_SECONDS = re.compile(r"(?<![\w.])\d{10}\b")


def _readable(value):
    """Text stays as it is. What is not text is one or two msgpack values."""
    if not isinstance(value, bytes):
        return value
    with suppress(UnicodeDecodeError):
        return {"text": value.decode()}
    with suppress(msgspec.DecodeError):
        return {"msgpack": [msgspec.msgpack.decode(value)]}
    return {"msgpack": msgspec.msgpack.decode(b"\x92" + value)}


def _stored(value):
    if not isinstance(value, dict):
        return value
    return value["text"].encode() if "text" in value else b"".join(map(msgspec.msgpack.encode, value["msgpack"]))


def shifted(data, then, now):
    """Moves Unix times in seconds or microseconds, and the numbers of days and minutes in counters' names."""

    def time(number):
        scale = next((scale for scale in (1, 10**6) if -3600 < number / scale - then < 500 * 86_400), 0)
        return number + (now - then) * scale

    def period(found):
        length = int(found[2] or 86_400)
        return f"{found[1]}{int(found[3]) + now // length - then // length}"

    def walk(value):
        if isinstance(value, dict):
            return {walk(name): walk(item) for name, item in value.items()}
        if isinstance(value, list):
            return [walk(item) for item in value]
        if isinstance(value, str):
            return _UNIX_SECONDS.sub(lambda found: str(time(int(found[0]))), _PERIOD_IN_NAME.sub(period, value))
        return time(value) if isinstance(value, int | float) and value > 10**9 else value

    return walk(data)


def dump_sqlite(path):
    """Rows of [statement, *parameters]."""
    with closing(sqlite3.connect(path)) as database:
        sql = database.execute
        rows = [[statement] for (statement,) in sql("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")]
        rows.append([f"PRAGMA user_version = {sql('PRAGMA user_version').fetchone()[0]}"])
        for (table,) in sql("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            for row in sql(f"SELECT * FROM {table}"):
                rows.append([f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *map(_readable, row)])
    return rows


def load_sqlite(rows, path):
    with closing(sqlite3.connect(path)) as database, database:
        for statement, *parameters in rows:
            database.execute(statement, [*map(_stored, parameters)])


def dump_redis(client):
    """Rows of [command, *arguments]."""
    rows = []
    for key in sorted(name.decode() for name in client.scan_iter()):
        match client.type(key):
            case b"string":
                rows.append(["SET", key, _readable(client.get(key))])
            case b"hash":
                fields = client.hgetall(key).items()
                rows.append(
                    ["HSET", key, *(part for name, value in fields for part in (name.decode(), _readable(value)))]
                )
            case b"zset":
                members = client.zrange(key, 0, -1, withscores=True)
                rows.append(["ZADD", key, *(part for name, score in members for part in (int(score), name.decode()))])
            case other:
                raise ValueError(f"{key} is a {other}")
        rows.append(["PEXPIRE", key, client.pttl(key)])
    return rows


def load_redis(rows, client):
    for row in rows:
        client.execute_command(*map(_stored, row))
