"""Reads an HTTP reply and decides what it means for the call."""

import asyncio
import re
from functools import lru_cache
from http.client import responses

import httpx

from gateway.catalog import faults
from gateway.catalog.results import IMAGE_TYPES, MAX_IMAGE, Content, Shaper
from gateway.catalog.tool import Attempt, Tool
from gateway.protocol.turns import Outcome
from gateway.transport.connection import Reply, TooLarge
from gateway.transport.pool import Lost
from gateway.transport.retry_after import retry_after

_TEXT_TYPE = re.compile(r"^$|^text/|[/+.-](nd)?(json|jsonl|xml|yaml|toml|csv|sql|graphql|javascript|urlencoded)\b")


async def judge(reply: Reply, tool: Tool, shaper: Shaper, deadline: float) -> Attempt:
    succeeded = 200 <= reply.status < 300
    attempt = await (_success(reply, tool, shaper, deadline) if succeeded else _failure(reply, tool, shaper, deadline))
    shown = [f"{name}: {reply.headers[name]}\n" for name in tool.config.show_headers if name in reply.headers]
    if shown:
        attempt.outcome.text = f"{shaper.redact(''.join(shown))}\n{attempt.outcome.text}"
    return attempt


async def _success(reply: Reply, tool: Tool, shaper: Shaper, deadline: float) -> Attempt:
    media_type, charset = _media(reply.headers.get("content-type", ""))
    try:
        data, whole = await _read(reply, MAX_IMAGE if media_type in IMAGE_TYPES else shaper.read_limit, deadline)
    except (Lost, TimeoutError) as error:
        return Attempt(shaper.unreadable(str(error) or "it timed out"), None if tool.writes else 0)
    if not data:
        return Attempt(Outcome("ok", f"{_status_line(reply)}, with no content."))
    if charset is None:
        length = reply.headers.get("content-length", "")
        size = len(data) if whole else int(length) if re.fullmatch(r"[0-9]{1,18}", length) else None
        return Attempt(shaper.binary(media_type, data, size))
    return Attempt(await shaper.success(Content(data.decode(charset, "replace"), whole, media_type.endswith("json"))))


async def _failure(reply: Reply, tool: Tool, shaper: Shaper, deadline: float) -> Attempt:
    status = reply.status
    media_type, charset = _media(reply.headers.get("content-type", ""))
    try:
        data, whole = await _read(reply, shaper.failure_limit, deadline)
    except (Lost, TimeoutError):
        data, whole = b"", True
    heading = _status_line(reply)
    if status < 400 and "location" in reply.headers:
        heading += f", a redirect to {shaper.redact(reply.headers['location'])[:500]} that was not followed"
    content = Content(data.decode(charset, "replace"), whole, media_type.endswith("json")) if charset else Content("")
    text = shaper.failure(heading, content)
    return faults.by_status(tool.writes, status, text, retry_after(reply.headers) or 0)


async def _read(reply: Reply, limit: int, deadline: float) -> tuple[bytes, bool]:
    try:
        async with asyncio.timeout_at(deadline):
            return await reply.read_all(limit), True
    except TooLarge as error:
        return error.start, False


def _status_line(reply: Reply) -> str:
    return f"HTTP {reply.status} {responses.get(reply.status, '')}".rstrip()


@lru_cache(maxsize=256)
def _media(content_type: str) -> tuple[str, str | None]:
    """The media type, and its charset if it is text."""
    media_type = content_type.partition(";")[0].strip().lower()
    if not _TEXT_TYPE.search(media_type):
        return media_type, None
    charset = httpx.Response(200, headers={b"content-type": content_type.encode(errors="replace")}).encoding
    return media_type, "utf-8-sig" if charset == "utf-8" else charset
