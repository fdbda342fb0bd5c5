"""A store's contents as JSON, and back again with every time in it moved to the present."""

import json
import re
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, date, datetime

import msgspec

_PERIOD_IN_NAME = re.compile(r"(usage:1:|console:1:counts:\w+:(\d+):)(\d+)")
_UNIX_SECONDS = re.compile(r"(?<![\w.])\d{10}\b")
_AUDIT_EXPIRY = re.compile(r"(?<=^-{8}[0-9a-f]{20})\d{16}")  # on Redis, after the entry's id
_DAY = re.compile(r"\d{4}-\d\d-\d\d(?=:|$)")
_MONTH = re.compile(r"(?<=:)\d{4}-\d\d$")


def _readable(value):
    """Bytes as text, as one or two msgpack values, or else with a character for each byte."""
    if not isinstance(value, bytes):
        return value
    with suppress(UnicodeDecodeError):
        return {"text": value.decode()}
    for array_head in (b"\x91", b"\x92"):
        with suppress(ValueError, TypeError):
            found = json.loads(json.dumps({"msgpack": msgspec.msgpack.decode(array_head + value)}))
            if _stored(found) == value:
                return found
    return {"bytes": value.decode("latin-1")}


def _stored(value):
    if not isinstance(value, dict):
        return value
    if "bytes" in value:
        return value["bytes"].encode("latin-1")
    return value["text"].encode() if "text" in value else b"".join(map(msgspec.msgpack.encode, value["msgpack"]))


def shifted(data, then, now):
    """Moves Unix times in seconds or microseconds, and the months, days and minutes in counters' names.

    An audit entry keeps its id and time, and only its expiry moves.
    """
    today, recorded = (datetime.fromtimestamp(each, UTC).date() for each in (now, then))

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
            for pattern in (_UNIX_SECONDS, _AUDIT_EXPIRY):
                value = pattern.sub(lambda found: str(time(int(found[0]))), value)
            value = _DAY.sub(lambda found: str(date.fromisoformat(found[0]) + (today - recorded)), value)
            return _MONTH.sub(f"{today:%Y-%m}", _PERIOD_IN_NAME.sub(period, value))
        return time(value) if isinstance(value, int | float) and value > 10**9 else value

    return walk(data)


def dump_sqlite(path):
    """Rows of [statement, *parameters]."""
    with closing(sqlite3.connect(path)) as database:
        sql = database.execute
        schema = "SELECT sql FROM sqlite_master WHERE sql IS NOT NULL AND (type = 'trigger') = ?"
        rows = [[statement] for (statement,) in sql(schema, [False])]
        rows.append([f"PRAGMA user_version = {sql('PRAGMA user_version').fetchone()[0]}"])
        for (table,) in sql("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            for row in sql(f"SELECT * FROM {table}"):
                rows.append([f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *map(_readable, row)])
        return rows + [[statement] for (statement,) in sql(schema, [True])]  # last, so that loading fires no trigger


def load_sqlite(rows, path):
    with closing(sqlite3.connect(path)) as database, database:
        for statement, *parameters in rows:
            database.execute(statement, [*map(_stored, parameters)])


def dump_redis(client):
    """Rows of [command, *arguments]."""

    def plain(value):  # Redis makes no difference between text and bytes
        return (readable := _readable(value)).get("text", readable)

    rows = []
    for key in sorted(name.decode() for name in client.scan_iter()):
        match client.type(key):
            case b"string":
                rows.append(["SET", key, plain(client.get(key))])
            case b"hash":
                rows.append(["HSET", key, *(plain(part) for field in client.hgetall(key).items() for part in field)])
            case b"zset":
                members = client.zrange(key, 0, -1, withscores=True)
                rows.append(["ZADD", key, *(part for name, score in members for part in (int(score), plain(name)))])
            case other:
                raise ValueError(f"{key} is a {other}")
        if (life := client.pttl(key)) >= 0:
            rows.append(["PEXPIRE", key, life])
    return rows


def load_redis(rows, client):
    for row in rows:
        client.execute_command(*map(_stored, row))
