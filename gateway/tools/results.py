"""Shapes what an API or MCP server sent into what the model is given."""

import base64
import copy
import re
from collections.abc import Set
from typing import Any

import msgspec
from w3lib.encoding import html_to_unicode

from gateway.config.secrets import Redact
from gateway.config.service import ToolConfig
from gateway.core.messages import ToolResult
from gateway.core.reading import BAD_JSON, mend_surrogates
from gateway.telemetry import log
from gateway.telemetry.failure import Failure
from gateway.tools import failures
from gateway.tools.cutting import cut
from gateway.tools.expressions import MISFIT, compiled, decode, encode, is_false
from gateway.tools.schema import Flaw
from gateway.tools.tool import Attempt

MAX_PARSED = 32 << 20
MAX_KEPT = 8 << 20  # the longest result that is kept whole, for the model to read more of
MAX_IMAGE = 3_750_000  # 5 MB in base64, the most that every provider takes
# A provider refuses the whole request over one image whose bytes do not fit its label, so the bytes decide.
_IMAGE = re.compile(rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF....WEBP)", re.DOTALL)
_MAX_FAILURE = 4096
_MARGIN = 8192  # read past a cut, so that a secret which straddles it is seen whole
OTHER_SHAPE = "it does not have the shape that this tool expects"
_SNIFFED = 8192
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")  # characters that no text has
_JSON_START = re.compile(r'\s*[\[{"]')
_ERROR_FIELD = re.compile(r"(?:^|_)(?i:err|reason)|Err|^detail$")
_MESSAGE_FIELD = re.compile(r"(message|msg|^(status_?|result_?)?code|^status|^cause|failure|warning)s?$", re.I)
_ESCAPE = re.compile(r"\\\\|\\/|(?:\\u[0-9a-fA-F]{4})+")


class Content(msgspec.Struct):
    text: str
    whole: bool = True  # False if reading stopped early
    is_json: bool = False  # as its media type says; other text may be JSON too


class UnusableReply(Exception):
    """A 2xx reply that gives no data to go on with."""

    def __init__(self, result: ToolResult, failure: Failure | None = None) -> None:
        self.attempt = Attempt(result, failure=failure)


class ResultShaper:
    def __init__(self, name: str, config: ToolConfig, redact: Redact) -> None:
        self.flaws: list[Flaw] = []
        self._name = name
        self._config = config
        self.redact = redact
        self._ok_if = compiled(config.ok_if, ("ok_if",), self.flaws)
        self._select = compiled(config.select, ("select",), self.flaws)
        self.parses = bool(config.ok_if or config.select)
        self.identity = [config.ok_if, config.select, config.show_headers, config.max_result]
        self.identity += [repr(more) for more in (config.poll, config.paginate) if more]
        self.failure_limit = _MAX_FAILURE + _MARGIN
        self.read_limit = max(config.max_result + _MARGIN, MAX_PARSED if self.parses else MAX_KEPT)

    def redacting(self, redact: Redact) -> "ResultShaper":
        """A copy that masks with `redact`, for a caller who has secrets of their own."""
        if redact is self.redact:
            return self
        shaper = copy.copy(self)
        shaper.redact = redact
        return shaper

    def success(self, content: Content) -> Attempt:
        if not self.parses or not (self._ok_if or content.is_json or not content.whole or _is_json(content.text)):
            return self._shown(content)
        try:
            data = self.accepted(content)
        except UnusableReply as unusable:
            return unusable.attempt
        return self.selected(data) if self._select and content.text else self._shown(content)

    def accepted(self, content: Content) -> Any:
        """The JSON data of a reply that passes `ok_if`. Raises UnusableReply."""
        if not content.whole:
            raise UnusableReply(self.unreadable(f"it is over {self.read_limit >> 20} MB"))
        try:
            data = decode(content.text or "null")
        except (ValueError, RecursionError):
            # Broken JSON is not shown, since `select` may be there to hide some of it.
            why = "it is not valid JSON" if content.is_json else self.failure("it is not JSON", content)
            raise UnusableReply(self.unreadable(why)) from None
        try:
            if not self._ok_if or not is_false(self._ok_if.search(data)):
                return data
            if not content.text:
                raise UnusableReply(self.unreadable("it is empty"))
            if self._select:
                content = Content(encode(_reasons(data, self._ok_if.fields)))
            elif len(content.text) > _MAX_FAILURE:
                content = Content(encode(_errors_first(data)))
        except MISFIT:
            raise UnusableReply(self.unreadable(OTHER_SHAPE)) from None
        text = self.failure("The API reported a failure", content)
        raise UnusableReply(ToolResult("failed", text), Failure("failure_in_reply", message="it did not pass `ok_if`"))

    def selected(self, data: Any) -> Attempt:
        """The result for data that has passed `ok_if`."""
        try:
            value = self._select.search(data) if self._select else data
            if self._select and (lack := self._select.missing(data, value)):
                log.event("select_matched_nothing", level="warning", tool=self._name, missing=lack)
                return Attempt(self.unreadable(f"the tool's `select` matched nothing, as it has no {lack}", True))
            return self._shown(Content(encode(value), is_json=True))
        except MISFIT:
            return Attempt(self.unreadable(OTHER_SHAPE, True))

    def excerpt(self, content: Content) -> str:
        """The start of an unfinished job's reply, without what `select` hides."""
        try:
            if self._select:
                content = Content(encode(self._select.search(decode(content.text))))
        except MISFIT:
            return ""
        return self._brief(content)

    def failure(self, heading: str, content: Content) -> str:
        message = self._brief(content).strip()
        return self.redact(heading) + (f": {message}" if message else ".")

    def unreadable(self, why: str, passed: bool = False) -> ToolResult:
        """The result of a 2xx with an unusable body. A write succeeded, unless its `ok_if` has not `passed`."""
        text = f"The reply could not be read: {why}."
        if not self._config.writes:
            return ToolResult("failed", text)
        return (failures.in_doubt(text) if self._ok_if and not passed else failures.accepted(text)).result

    def binary(self, media_type: str, data: bytes, size: int | None) -> ToolResult:
        """An image, or a description of other binary data. `data` may be only the start of the `size` bytes."""
        if size == len(data) <= MAX_IMAGE and (image := _IMAGE.match(data)):
            media_type = f"image/{image.lastgroup}"
            url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
            return ToolResult("ok", f"An image ({media_type}, {size:,} bytes).", images=[url])
        amount = f"over {len(data):,}" if size is None else f"{size:,}"
        text = f"Binary data ({self.redact(media_type)[:100]}, {amount} bytes), which cannot be shown."
        return ToolResult("ok", text)

    def _brief(self, content: Content) -> str:
        return self._shown(content, min(_MAX_FAILURE, self._config.max_result)).result.text

    def _shown(self, content: Content, limit: int = 0) -> Attempt:
        """The text for the model: secrets are masked first, and then it is cut to `limit` or `max_result` bytes."""
        text, limit = content.text, limit or self._config.max_result
        if _JSON_START.match(text):
            text = _compact(text) if content.is_json or len(text) > limit else text
            if "\\" in text and (plain := _ESCAPE.sub(_unescape, text)) != text and (content.is_json or _is_json(text)):
                text = plain  # source code, which may start like JSON, must keep its backslashes
        data = self.redact(text).encode(errors="replace")
        if not content.whole:
            start = data[: -_MARGIN // 2].decode(errors="ignore")
            return Attempt(ToolResult("ok", cut(start, limit, whole=False)))
        text = data.decode()
        if len(data) <= limit:
            return Attempt(ToolResult("ok", text))
        return Attempt(ToolResult("ok", cut(text, limit)), whole=text if len(data) <= MAX_KEPT else "")


def is_text(content_type: str | None, data: bytes | bytearray) -> bool:
    """Whether the data reads as text. Servers label text as anything, so the label only gives the charset."""
    return not _CONTROL.search(html_to_unicode(content_type, bytes(data[:_SNIFFED]))[1])


def _is_json(text: str) -> bool:
    try:
        decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _reasons(reply: Any, checked: Set[str], nested: bool = False, errors_only: bool = False) -> Any:
    """What may say why a reply failed: its top-level values, errors, messages, and the `checked` fields of `ok_if`.

    The rest is data, which `select` may be there to hide. So are the messages in a list that `ok_if` does not read.
    """
    if isinstance(reply, list):
        return [rest for item in reply if (rest := _reasons(item, checked, True, errors_only or not checked))]
    if not isinstance(reply, dict):
        return None if nested else reply
    kept = {}
    for name, value in reply.items():
        is_message = not errors_only and _MESSAGE_FIELD.search(name)
        items = value if is_message and isinstance(value, list) else [value]
        is_plain = not any(isinstance(item, dict | list) for item in items)
        if _ERROR_FIELD.search(name) or (is_plain and (not nested or is_message or name in checked)):
            kept[name] = value
        elif rest := _reasons(value, checked if name in checked else set(), True, errors_only):
            kept[name] = rest
    return kept


def _errors_first(reply: Any) -> Any:
    """The reply with its errors moved to the front, where cutting it cannot lose them."""
    errors = _reasons(reply, set(), errors_only=True)
    return errors | reply | errors if isinstance(reply, dict) else errors or reply


def _compact(text: str) -> str:
    """The JSON without its indentation, which costs tokens."""
    try:
        return msgspec.json.format(text, indent=-1) if "\n " in text or "\n\t" in text else text
    except BAD_JSON:
        return text


def _unescape(escape: re.Match[str]) -> str:
    """A JSON escape in its shortest spelling, which models read best."""
    return msgspec.json.encode(msgspec.json.decode(mend_surrogates(f'"{escape[0]}"'.encode())))[1:-1].decode()
