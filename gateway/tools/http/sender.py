"""Sends the requests of one call: its own, and then any polls or further pages, all on the service's origin."""

import asyncio
from collections.abc import Callable, Mapping
from urllib.parse import parse_qsl, unquote_plus

import httpx
from msgspec import Struct

from gateway.telemetry.failure import Failure, Fault
from gateway.tools import failures
from gateway.tools.http import encoding
from gateway.tools.http.request import Request
from gateway.tools.http.response import ApiResponse
from gateway.tools.large_replies import ReplyQuota, parse_in_turn
from gateway.tools.results import ResultShaper
from gateway.tools.tool import Admit, Attempt, Refused, Tool
from gateway.transport.connection import Connection
from gateway.transport.pool import Lost, NotSent

Interpret = Callable[[ApiResponse], Attempt]  # is given a 2xx response, perhaps in another thread

_MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_PAUSES = (0.2, 1, None)  # after each attempt at a follow-up that has a transient fault


class Sender(Struct):
    tool: Tool
    connection: Connection
    shaper: ResultShaper
    trace_headers: Mapping[str, str]

    async def send(self, request: Request, writes: bool, timeout: float, interpret: Interpret) -> Attempt:
        response, deadline = None, asyncio.timeout(timeout)
        with ReplyQuota(writes, deadline) as quota:
            try:
                async with deadline:
                    response = await self._start(request, writes)
                    await response.read(quota)
            except NotSent as error:
                return failures.not_sent(self.shaper.redact(str(error)))
            except (Lost, TimeoutError) as error:
                cause = self.shaper.redact(str(error)) or failures.timed_out(timeout)
                fault: Fault = "timeout" if isinstance(error, TimeoutError) else "connection_lost"
                if response is None:
                    return failures.lost(writes, cause, fault)
                response.fault = cause
            assert response
            if response.succeeded and not response.fault:
                attempt = await parse_in_turn(response.size, interpret, response)
            else:
                attempt = response.failure(writes)
                attempt.failure = attempt.failure or (Failure(fault, message=cause) if response.fault else None)
            attempt.http_status = response.status
            return attempt

    async def follow_up(self, request: Request, admit: Admit, deadline: float, interpret: Interpret) -> Attempt:
        """Read a page or poll a job, with retries after a transient fault. Each try counts against the limits."""
        now = asyncio.get_running_loop().time
        for pause in _PAUSES:
            try:
                async with admit(deadline - now()):
                    attempt = await self.send(request, False, min(self.tool.timeout, deadline - now()), interpret)
            except Refused as refusal:
                return Attempt(refusal.result)
            if not pause or attempt.retry_after is None or now() + max(pause, attempt.retry_after) >= deadline:
                break
            await asyncio.sleep(max(pause, attempt.retry_after))
        return attempt

    def address(self, link: str, base: str, own: str) -> str | None:
        """Where a link in the reply from `base` leads, or None if that is another origin.

        The service's query parameters, which may hold its key, are taken from the request to `own`.
        """
        target = _same_origin(base, link)
        if target is None:
            return None
        missing = self.tool.service.query.keys() - dict(query_of(target)).keys()
        return with_query(target, [field for field in query_of(own) if field[0] in missing])

    async def _start(self, request: Request, writes: bool) -> ApiResponse:
        method, url, content = request.method, request.url, request.content
        headers = {**self.trace_headers, **request.headers}
        reply = await self.connection.send(method, url, headers, content, write=writes)
        redirects = 0
        while reply.status in _REDIRECTS and not writes and (redirects := redirects + 1) <= _MAX_REDIRECTS:
            if not (target := _same_origin(url, reply.headers.get("location"))):
                break
            reply.release()
            if method != "HEAD" and reply.status < 307:
                method, content = "GET", b""
            url = target
            reply = await self.connection.send(method, url, headers, content)
        return ApiResponse(reply, url, self.tool, self.shaper)


def query_of(url: str) -> encoding.Fields:
    return parse_qsl(url.partition("?")[2], keep_blank_values=True)


def with_query(url: str, fields: encoding.Fields) -> str:
    """The URL with these query fields set. The others keep their spelling, which a signature may cover."""
    address, _, query = url.partition("?")
    kept = [pair for pair in query.split("&") if unquote_plus(pair.partition("=")[0]) not in dict(fields)]
    return f"{address}?{'&'.join(filter(None, [*kept, encoding.urlencoded(fields)]))}".removesuffix("?")


def _same_origin(url: str, location: str | None) -> str | None:
    try:
        source = httpx.URL(url)
        target = source.join(location or "")
    except (httpx.InvalidURL, ValueError):
        return None
    same = (target.scheme, target.netloc, target.userinfo) == (source.scheme, source.netloc, source.userinfo)
    return str(target.copy_with(fragment=None)) if location and same else None
