"""Reads the pages of a list into one result, and says so if it stopped before the last."""

import asyncio
import math
from typing import Any

import httpx
from msgspec.structs import replace

from gateway.config.service import PaginateConfig
from gateway.core.messages import Json, ToolResult
from gateway.tools.expressions import MISFIT, compiled, is_false
from gateway.tools.http.request import Request
from gateway.tools.http.response import ApiResponse
from gateway.tools.http.sender import Sender, query_of, with_query
from gateway.tools.large_replies import parse_in_turn
from gateway.tools.results import MAX_KEPT, OTHER_SHAPE, UnusableReply
from gateway.tools.schema import Flaw, near_miss
from gateway.tools.templates import as_text
from gateway.tools.tool import Admit, Attempt


class Pagination:
    """A tool's `paginate`, compiled."""

    def __init__(self, config: PaginateConfig, declared: Json) -> None:
        self.config = config
        self.flaws: list[Flaw] = []
        self.items = compiled(config.items, ("paginate", "items"), self.flaws)
        self.next = compiled(config.next.cursor or config.next.url, ("paginate", "next"), self.flaws)
        schema = declared.get(config.limit or "")
        self._default_limit = schema.get("default") if isinstance(schema, dict) else None
        if config.limit and schema is None:
            self.flaws.append((("paginate", "limit"), f"is not in parameters{near_miss(config.limit, declared)}"))

    def wanted(self, arguments: Json) -> float:
        """How many items the model has asked for."""
        limit = arguments.get(self.config.limit or "")
        return limit if type(limit) is int and limit > 0 and limit != self._default_limit else math.inf


class Pages:
    """The pages of one call."""

    def __init__(self, pagination: Pagination, sender: Sender, request: Request, arguments: Json) -> None:
        self._wanted = pagination.wanted(arguments)
        self._pagination = pagination
        self._sender = sender
        self._request = request
        self._first: ApiResponse | None = None
        self._pages: list[list[Any]] = []
        self._fields: set[str] = set()  # the top-level names in the replies so far
        self._size = 0
        self._read_urls: set[str] = set()
        self._url: str | None = request.url  # of the page to read next
        self._why_stopped = ""

    def begin(self, response: ApiResponse) -> Attempt:
        self._first = response
        attempt = self._read(response)
        if attempt.result.status != "ok":
            return attempt
        return Attempt(ToolResult("failed", "The call ended before its pages were read."), follow_up=self._read_rest)

    async def _read_rest(self, admit: Admit) -> Attempt:
        deadline = asyncio.get_running_loop().time() + self._sender.tool.timeout
        has_failed = False
        while self._url and not self._why_stopped:
            attempt = await self._sender.follow_up(replace(self._request, url=self._url), admit, deadline, self._read)
            # Numbered pages have no sign of their end, and some APIs answer the one past it with a 404.
            if attempt.http_status == 404 and self._pagination.config.next.page:
                break
            if has_failed := attempt.result.status != "ok":
                self._why_stopped = f"the next one failed ({attempt.result.text.rstrip('.')})"
        attempt = await parse_in_turn(self._size, self._result)
        attempt.result.partial = has_failed
        return attempt

    def _read(self, response: ApiResponse) -> Attempt:
        shaper, path = self._sender.shaper, self._pagination.items
        assert path and self._url
        try:
            data = shaper.accepted(response.content)
            items = path.search(data)
            # Some APIs leave out an empty list. But a reply with fields that no page has had may be an error.
            is_familiar = isinstance(data, dict) and data.keys() <= self._fields
            if items is None and (is_familiar or not path.missing(data, items)):
                items = []
            if not isinstance(items, list) or (response.size and not response.content.text):
                why = f"it has no list at `{self._pagination.config.items}`"
                hides_some = self._sender.tool.config.select
                return Attempt(shaper.unreadable(why if hides_some else shaper.failure(why, response.content)))
            if self._pages and self._size + response.size > MAX_KEPT:  # or `read_result` could read none of them
                self._why_stopped = "one call reads no more"
                return Attempt(ToolResult("ok", ""))
            self._read_urls.add(self._url)
            following = self._next_url(response, data, items)
        except UnusableReply as unusable:
            return unusable.attempt
        except MISFIT:
            return Attempt(shaper.unreadable(OTHER_SHAPE))
        if items and items in self._pages[-1:]:
            self._url, self._why_stopped = None, "the API sent the same page again"
            return Attempt(ToolResult("ok", ""))
        self._pages.append(items)
        self._fields.update(data if isinstance(data, dict) else ())
        self._size += response.size
        self._url = following
        if following in self._read_urls:
            self._url, self._why_stopped = None, "the API led back to an earlier page"
        elif following and sum(map(len, self._pages)) >= self._wanted:
            self._why_stopped = f"`{self._pagination.config.limit}` asks for no more"
        elif following and (len(self._pages) >= self._pagination.config.max_pages or self._size > MAX_KEPT):
            self._why_stopped = "one call reads no more"
        return Attempt(ToolResult("ok", ""))

    def _next_url(self, response: ApiResponse, data: Any, items: list[Any]) -> str | None:
        assert self._url
        way, path = self._pagination.config.next, self._pagination.next
        if way.page:
            number = int(dict(query_of(self._url)).get(way.page) or 1)
            return with_query(self._url, [(way.page, str(number + 1))]) if items else None
        found = path.search(data) if path else _next_link(response)
        if is_false(found):
            return None
        if way.query:
            return with_query(self._url, [(way.query, as_text(found))])
        url = self._sender.address(as_text(found), response.url, self._request.url)
        self._why_stopped = "" if url else "the next one's address is outside this service"
        return url

    def _result(self) -> Attempt:
        assert self._first
        shaper, items = self._sender.shaper, [item for page in self._pages for item in page]
        attempt = shaper.selected(items)
        if self._why_stopped:
            note = f"Stopped early, after {len(self._pages)} page(s) with {len(items)} items: {self._why_stopped}."
            note += " There may be more, so this list and any count of it may be incomplete."
            own = query_of(self._request.url)
            if changed := [f"{name}={value}" for name, value in query_of(self._url or "") if (name, value) not in own]:
                note += f" The next page is at {shaper.redact('&'.join(changed))[:1000]}"
            attempt.result.text += f"\n[{note}]"
        return self._first.with_headers(attempt)


def _next_link(response: ApiResponse) -> str | None:
    links = httpx.Response(200, headers=response.headers).links.values()
    return next((link["url"] for link in links if "next" in link.get("rel", "").lower().split()), None)
