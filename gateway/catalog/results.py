"""Shapes what an API or MCP server sent into what the model is given."""

import asyncio
import base64
import re
from dataclasses import dataclass
from typing import Any

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.parser import ParsedResult
from msgspec import Raw

from gateway.catalog.schema import Flaw, near_miss
from gateway.config.secrets import Redactor
from gateway.config.service import ToolConfig
from gateway.protocol.reading import BAD_JSON
from gateway.protocol.turns import Outcome

MAX_PARSED = 32 << 20
MAX_IMAGE = 3_750_000  # 5 MB in base64, the most that every provider takes
# A provider refuses the whole request over one image whose bytes do not fit its label, so the bytes decide.
_IMAGE = re.compile(rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF....WEBP)", re.DOTALL)
_MAX_FAILURE = 4096
_MARGIN = 8192  # read past a cut, so that a secret which straddles it is seen whole
_LARGE = 256 << 10  # JSON past this is parsed in a thread, piece by piece
_ESCAPE = re.compile(r"\\\\|\\/|(?:\\u[0-9a-fA-F]{4})+")


@dataclass(slots=True)
class Content:
    text: str
    whole: bool = True  # False if reading stopped early
    is_json: bool = False  # by its own account; other text may be JSON too


class Shaper:
    def __init__(self, config: ToolConfig, redactor: Redactor) -> None:
        self.flaws: list[Flaw] = []
        self._config = config
        self.redact = redactor
        self._ok_if = self._compile("ok_if", config.ok_if)
        self._select = self._compile("select", config.select)
        self.parses = bool(config.ok_if or config.select)
        self.identity = [config.ok_if, config.select, config.show_headers, config.max_result]
        self.failure_limit = _MAX_FAILURE + _MARGIN
        self.read_limit = max(config.max_result + _MARGIN, MAX_PARSED if self.parses else _LARGE)

    def _compile(self, field: str, expression: str | None) -> ParsedResult | None:
        if expression is None:
            return None
        try:
            compiled = jmespath.compile(expression)
            _check_functions(compiled.parsed)
        except (JMESPathError, RecursionError) as error:
            self.flaws.append(((field,), f"not valid JMESPath: {str(error).splitlines()[0].rstrip(':')}"))
            return None
        return compiled

    async def success(self, content: Content) -> Outcome:
        if not self.parses or not content.text:
            return Outcome("ok", self._shown(content, self._config.max_result))
        if not content.whole:
            return self.unreadable(f"it is over {MAX_PARSED >> 20} MB")
        if len(content.text) > _LARGE:
            return await asyncio.to_thread(self._evaluate, content)
        return self._evaluate(content)

    def failure(self, heading: str, content: Content) -> str:
        message = self._shown(content, min(_MAX_FAILURE, self._config.max_result)).strip()
        return self.redact(heading) + (f": {message}" if message else ".")

    def unreadable(self, why: str) -> Outcome:
        """For a call that was accepted. A write has then happened, whatever became of the reply."""
        if not self._config.writes:
            return Outcome("failed", f"The reply could not be read: {why}.")
        unchecked = " It may have reported a failure, so check the result." if self._ok_if else ""
        return Outcome("ok", f"The call was accepted; do not repeat it. Its reply could not be read: {why}.{unchecked}")

    def binary(self, media_type: str, data: bytes, size: int | None) -> Outcome:
        """`data` may be only the start of it; `size` is that of the whole, where known."""
        if size == len(data) <= MAX_IMAGE and (image := _IMAGE.match(data)):
            media_type = f"image/{image.lastgroup}"
            url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
            return Outcome("ok", f"An image ({media_type}, {size:,} bytes).", images=[url])
        amount = f"over {len(data):,}" if size is None else f"{size:,}"
        return Outcome("ok", self.redact(f"Binary data ({media_type[:100]}, {amount} bytes), which cannot be shown."))

    def masked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.masked(key): self.masked(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.masked(item) for item in value]
        return self.redact(value) if isinstance(value, str) else value

    def _evaluate(self, content: Content) -> Outcome:
        try:
            data = _decode(content.text)
        except BAD_JSON:
            if content.is_json:  # not shown, since `select` may be there to hide some of it
                return self.unreadable("it is not valid JSON")
            if not self._ok_if:
                return Outcome("ok", self._shown(content, self._config.max_result))
            return self.unreadable(self.failure("it is not JSON", content))
        try:
            if self._ok_if and _is_false(self._ok_if.search(data)):
                return Outcome("failed", self.failure("The API reported a failure", content))
            if self._select:
                content = Content(msgspec.json.encode(self._select.search(data)).decode())
        except (ValueError, TypeError, ArithmeticError, RecursionError):  # their messages quote the data
            return self.unreadable("it does not have the shape that this tool expects")
        return Outcome("ok", self._shown(content, self._config.max_result))

    def _shown(self, content: Content, limit: int) -> str:
        """Masked, and then cut to `limit` bytes."""
        text = _compact(content.text) if content.is_json and len(content.text) <= _LARGE else content.text
        whole = content.whole and len(text) <= limit + _MARGIN
        text = text[: limit + _MARGIN]
        if "\\" in text and text.lstrip().startswith(("{", "[", '"')):
            text = _ESCAPE.sub(_unescape, text)
        data = self.redact(text).encode(errors="replace")
        if whole and len(data) <= limit:
            return data.decode()
        kept = data[: limit if whole else min(limit, max(len(data) - _MARGIN // 2, 0))].decode(errors="ignore")
        return f"{kept}\n[Truncated: the result was cut at {limit:,} bytes. Ask for less to see the rest.]"


def _check_functions(node: Any) -> None:
    """jmespath itself looks functions up only when it runs them."""
    if node["type"] == "function_expression" and node["value"] not in Functions.FUNCTION_TABLE:
        known = Functions.FUNCTION_TABLE
        raise JMESPathError(f"there is no function {node['value']}{near_miss(node['value'], known)}")
    for child in node["children"]:
        if isinstance(child, dict):
            _check_functions(child)


def _is_false(value: object) -> bool:
    """As JMESPath has it: 0 is true."""
    return value is None or value is False or value in ("", [], {})


def _compact(text: str) -> str:
    """Indentation costs tokens."""
    try:
        return msgspec.json.format(text, indent=-1) if "\n " in text or "\n\t" in text else text
    except BAD_JSON:
        return text


def _unescape(escape: re.Match[str]) -> str:
    """The shortest way to write it in JSON, which models read best and which shows secrets to the redactor."""
    try:
        return msgspec.json.encode(msgspec.json.decode(f'"{escape[0]}"'))[1:-1].decode()
    except BAD_JSON:
        return escape[0]


def _decode(data: str | Raw, depth: int = 0) -> Any:
    """One call into the parser holds the interpreter throughout, so a large value takes many calls."""
    if len(data) > _LARGE and depth < 6:
        outer = msgspec.json.decode(data, type=dict[str, Raw] | list[Raw] | str | int | float | bool | None)
        if isinstance(outer, dict):
            return {key: _decode(value, depth + 1) for key, value in outer.items()}
        return [_decode(item, depth + 1) for item in outer] if isinstance(outer, list) else outer
    return msgspec.json.decode(data)
