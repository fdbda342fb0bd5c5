"""Parsers and types for the files' values: durations, sizes, rates, names and addresses."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import httpx
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo, WithJsonSchema

from gateway.config.files import absolute

_NUMBER = r"(\d{1,15}(?:\.\d+)?)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_WINDOWS = {"s": 1, "min": 60, "hour": 3600, "day": 86400, "month": 35 * 86400}  # a month's count must outlast it
_BYTES = {"B": 1, "KB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30}
_SCALES = {"": 1, "k": 10**3, "M": 10**6, "B": 10**9}
_LONGEST = 3660 * 86400


def _measure(value: object, units: dict[str, Any], expected: str) -> float:
    match = re.fullmatch(_NUMBER + r" ?([A-Za-z]*)", str(value).strip())
    if not match or match[2] not in units:
        raise ValueError(f"must be {expected}")
    return float(match[1]) * float(units[match[2]])


def _seconds(value: object) -> float:
    seconds = _measure(value, _SECONDS, "a duration with its unit, such as 500ms, 30s, 5m, 1h or 30d")
    if seconds > _LONGEST:
        raise ValueError("must be at most ten years")
    return seconds


def _size(value: object) -> int:
    return int(_measure(value, _BYTES, "a size with its unit, such as 512B, 32KB or 10MB"))


@dataclass(frozen=True)
class Rate:
    amount: float
    window: float  # seconds
    text: str
    monthly: bool = False  # counted by calendar month


def _rate(value: object) -> Rate:
    amount, _, window = (part.strip() for part in str(value).partition("/"))
    try:
        seconds = _WINDOWS.get(window) or _seconds(window)
        rate = Rate(_measure(amount, _SCALES, ""), seconds, str(value), window == "month")
    except ValueError:
        raise ValueError(
            "must be a rate such as 20/s, 200k/min, 20M/day, 90/month or 5/10s, or a list of them"
        ) from None
    if rate.window <= 0:
        raise ValueError("must have a window longer than 0")
    return rate


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _whole(rates: tuple[Rate, ...]) -> tuple[Rate, ...]:
    if any(abs(rate.amount - round(rate.amount)) > 1e-6 for rate in rates):
        raise ValueError("must count whole numbers: write 1/2s, not 0.5/s")
    return rates


def _text(value: object) -> object:
    return json.dumps(value) if isinstance(value, int | float) else value


def _not_boolean(value: object) -> object:
    return _text(value) if isinstance(value, bool) else value


def _scalar(value: object) -> object:
    if not isinstance(value, str | int | float):
        raise ValueError("must be text, a number, true or false")
    return value


def _url(value: str) -> str:
    try:
        url = urlsplit(value)
        valid = url.scheme in ("http", "https") and url.port != 0 and httpx.URL(value).host
    except (ValueError, httpx.InvalidURL):
        valid = False
    if not valid or re.search(r"[\s#]", value):
        raise ValueError("must be an http:// or https:// address, such as https://api.example.com/v1")
    if "@" in url.netloc:
        raise ValueError("must not hold a user or password; use auth: {basic: [user, password]}")
    return value


def _base_url(value: str) -> str:
    if "?" in value:
        raise ValueError("must not hold a query; put it under query:")
    return value.rstrip("/")


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("must be an IANA time zone, such as Europe/Berlin or UTC") from None
    return name


def _path(value: object, info: ValidationInfo) -> object:
    if not isinstance(value, str | Path) or not value or "\0" in str(value):
        raise ValueError("must be a path")
    return absolute(info.context or Path(), value)


def matching(pattern: str, expected: str) -> AfterValidator:
    compiled = re.compile(pattern, re.DOTALL)

    def check(value: str) -> str:
        if not compiled.fullmatch(value):
            raise ValueError(f"must be {expected}")
        return value

    return AfterValidator(check)


def written_as(title: str, *, many: bool = False) -> WithJsonSchema:
    one: dict[str, Any] = {"type": "string", "title": title}
    return WithJsonSchema({"anyOf": [one, {"type": "array", "items": one}]} if many else one)


OneOrMore = BeforeValidator(_listed)

Text = Annotated[
    str, BeforeValidator(_text), WithJsonSchema({"type": ["string", "number", "boolean"], "title": "text"})
]
Texts = Annotated[list[Text], OneOrMore, written_as("text", many=True)]
Secret = Annotated[Text, matching(r".*\S.*", "a secret, but it is empty")]
Scalar = Annotated[str | int | float | bool, BeforeValidator(_scalar)]
Name = Annotated[Text, matching(r"\w[\w .@+-]{0,63}", "up to 64 letters, digits, spaces and _ - . @ +")]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_boolean)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
Duration = Annotated[float, BeforeValidator(_seconds), written_as("duration")]
Timeout = Annotated[float, Field(gt=0), BeforeValidator(_seconds), written_as("duration")]
Size = Annotated[int, Field(gt=0), BeforeValidator(_size), written_as("size")]
Rates = Annotated[tuple[Annotated[Rate, PlainValidator(_rate)], ...], OneOrMore, written_as("rate", many=True)]
WholeRates = Annotated[Rates, AfterValidator(_whole)]
Timezone = Annotated[str, AfterValidator(_timezone)]
Url = Annotated[str, AfterValidator(_url), written_as("URL")]
BaseUrl = Annotated[Url, AfterValidator(_base_url)]
FilePath = Annotated[Path, BeforeValidator(_path), written_as("path")]  # the context of validation is its folder
HeaderName = Annotated[str, matching(r"[A-Za-z0-9_!#$%&'*+.^`|~-]+", "a header name, with no spaces or colons")]
HeaderValue = Annotated[Text, matching(r"[^\x00-\x08\x0a-\x1f\x7f]*", "one line, with no control characters")]
Headers = dict[HeaderName, HeaderValue]
HeaderNames = Annotated[list[HeaderName], OneOrMore, written_as("text", many=True)]
FilePaths = Annotated[list[FilePath], OneOrMore, written_as("path", many=True)]
