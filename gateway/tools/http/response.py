"""An HTTP reply, and what it means for the call."""

import re
from http.client import responses

import httpx
from w3lib.encoding import html_to_unicode

from gateway.core.messages import ToolResult
from gateway.core.threads import LARGE
from gateway.tools import failures
from gateway.tools.large_replies import ReplyQuota
from gateway.tools.results import MAX_IMAGE, Content, ResultShaper, is_text
from gateway.tools.tool import Attempt, Tool
from gateway.transport.reply import Reply
from gateway.transport.retry_after import retry_after

_TEXT_TYPE = re.compile(r"^text/|[/+.-](nd)?(json|jsonl|xml|yaml|toml|csv|sql|graphql|javascript|urlencoded)\b")


class ApiResponse:
    """A response whose status has arrived. If its body could not be read, `fault` says why."""

    def __init__(self, reply: Reply, url: str, tool: Tool, shaper: ResultShaper) -> None:
        self.url = url  # after any redirects
        self.status = reply.status
        self.succeeded = 200 <= reply.status < 300
        self.fault = ""
        self.size = 0
        self._reply = reply
        self._tool = tool
        self._shaper = shaper
        self._media = reply.content_type.partition(";")[0].strip().lower()
        # JSON is UTF-8 unless it says otherwise, whatever a <meta> tag in one of its strings may claim.
        self._content_type = reply.content_type + ("; charset=utf-8" if "json" in self._media else "")
        self._data = bytearray()
        self._whole = True
        self._content: Content | None = None

    @property
    def headers(self) -> httpx.Headers:
        return self._reply.headers

    @property
    def content(self) -> Content:
        """The body as text, or "" if it is binary. It is decoded on first use, since text takes more memory."""
        if self._content is None:
            text = html_to_unicode(self._content_type, bytes(self._data))[1] if self._is_text() else ""
            self._content = Content(text, self._whole, self._media.endswith("json"))
        return self._content

    async def read(self, quota: ReplyQuota) -> None:
        """Read the body, but only as much of it as the result can use."""
        limit, data = self._shaper.read_limit if self.succeeded else self._shaper.failure_limit, self._data
        with self._reply as reply:
            while self._whole and not reply.at_end():
                data += await reply.read()
                if len(data) > MAX_IMAGE and not self._is_text():
                    limit = min(limit, MAX_IMAGE)
                self._whole = len(data) <= limit
                del data[limit:]
                self.size = len(data)
                if self.size > LARGE:
                    await quota.hold(self.size)

    def success(self) -> Attempt:
        if not self._is_text():
            return self.with_headers(Attempt(self._binary_result()))
        attempt = Attempt(ToolResult("ok", "")) if self.status == 204 else self._shaper.success(self.content)
        attempt.result.text = attempt.result.text or f"{self._status_line()}, with no content."
        return self.with_headers(attempt) if self.status != 200 or self._tool.config.show_headers else attempt

    def failure(self, writes: bool) -> Attempt:
        """The result of a status of 300 or more, or of a body that could not be read."""
        if self.succeeded and writes:
            result = self._shaper.unreadable(self.fault)
            return self.with_headers(Attempt(result, None if result.status == "ok" else 0))
        if self.succeeded:
            return Attempt(ToolResult("failed", f"The reply could not be read: {self.fault}."), 0)
        heading = self._status_line()
        if self.status < 400 and "location" in self.headers:
            heading += f", a redirect to {self._shaper.redact(self.headers['location'])[:500]} that was not followed"
        text = self._shaper.failure(heading, self.content)
        return self.with_headers(failures.by_status(writes, self.status, text, retry_after(self.headers) or 0))

    def with_headers(self, attempt: Attempt) -> Attempt:
        """Puts in front of the result the tool's `show_headers`, and those that say what to do next."""
        names = {"retry-after": "Retry-After"} if self.status in (202, 429, 503) else {}
        if self.status == 202 or (self.status == 201 and not self.size):
            names["location"] = "Location"
        names |= {name.lower(): name for name in self._tool.config.show_headers}
        if shown := "".join(f"{name}: {self.headers[name]}\n" for name in names.values() if name in self.headers):
            attempt.result.text = f"{self._shaper.redact(shown)}\n{attempt.result.text}"
        return attempt

    def _is_text(self) -> bool:
        return bool(_TEXT_TYPE.search(self._media)) or is_text(self._content_type, self._data)

    def _binary_result(self) -> ToolResult:
        length = self.headers.get("content-length", "")
        stated = int(length) if length.isdecimal() else None
        result = self._shaper.binary(self._media, bytes(self._data), self.size if self._whole else stated)
        if self._tool.config.ok_if and not result.images:
            return self._shaper.unreadable("it is binary data, not JSON")
        return result

    def _status_line(self) -> str:
        return f"HTTP {self.status} {responses.get(self.status, '')}".rstrip()
