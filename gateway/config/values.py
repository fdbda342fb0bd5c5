"""The small languages inside values: durations, sizes and rates."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainValidator, WithJsonSchema

_NUMBER = r"(\d+(?:\.\d+)?)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_WINDOWS = {"s": 1, "min": 60, "hour": 3600, "day": 86400}
_BYTES = {"B": 1, "KB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30}
_SCALES = {"": 1, "k": 10**3, "M": 10**6, "B": 10**9}


def _measure(value: object, units: dict[str, Any], expected: str) -> float:
    match = re.fullmatch(_NUMBER + r" ?([A-Za-z]*)", str(value).strip())
    if not match or match[2] not in units:
        raise ValueError(f"{value!r} is not {expected}")
    return float(match[1]) * float(units[match[2]])


def _seconds(value: object) -> float:
    return _measure(value, _SECONDS, "a duration such as 500ms, 30s, 5m, 1h or 30d")


def _size(value: object) -> int:
    return int(_measure(value, _BYTES, "a size such as 512B, 32KB or 10MB"))


@dataclass(frozen=True)
class Rate:
    amount: float
    window: float  # seconds
    text: str


def _rate(value: object) -> Rate:
    amount, _, window = (part.strip() for part in str(value).partition("/"))
    try:
        rate = Rate(_measure(amount, _SCALES, ""), _WINDOWS.get(window) or _seconds(window), str(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a rate such as 20/s, 200k/min, 5/hour, 20M/day or 5/10s") from None
    if rate.window <= 0:
        raise ValueError(f"{value!r} has an empty window")
    return rate


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _rates(value: object) -> tuple[Rate, ...]:
    return tuple(_rate(item) for item in _listed(value))


_TEXT = WithJsonSchema({"type": "string"})
_TEXTS = WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}})

Duration = Annotated[float, BeforeValidator(_seconds), _TEXT]
Size = Annotated[int, BeforeValidator(_size), _TEXT]
Rates = Annotated[tuple[Rate, ...], PlainValidator(_rates), _TEXTS]
Texts = Annotated[list[str], BeforeValidator(_listed), _TEXTS]
