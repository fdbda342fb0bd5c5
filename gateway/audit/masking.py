"""Makes what callers and models wrote fit to be stored: masked first, then cut, so that no secret's start is left."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from gateway.config.secrets import MASK
from gateway.core.messages import Json

MAX_TEXT = 1000  # characters in a URL, a name or one string of the arguments
MAX_ARGUMENTS = 4000  # bytes
_SHORT_TEXT = 100
_PASSWORD = r"(?i:pass(?:wd|word|phrase)|secret|(?:api|private)[-_]?key)"  # how the name of such an argument ends
_is_password = re.compile(f"{_PASSWORD}$").search
_PASSWORD_IN_URL = re.compile(f"({_PASSWORD}=)[^&]*")

Redact = Callable[[str], str]


def cut(text: str, limit: int = MAX_TEXT) -> str:
    kept = text[:limit].encode(errors="replace").decode()  # a command line can hold half a surrogate pair
    return kept if len(text) <= limit else f"{kept}... ({len(text):,} characters)"


def stored_url(url: str) -> str:
    address, mark, query = url.partition("?")
    return cut(address + mark + _PASSWORD_IN_URL.sub(rf"\1{MASK}", query))


def stored_arguments(arguments: Json, redact: Redact) -> bytes:
    """A JSON object. The longest values give way first, so that padding one argument cannot hide another."""
    values = _masked(arguments, redact)
    if len(encoded := msgspec.json.encode(values)) <= MAX_ARGUMENTS:
        return encoded
    texts = {name: msgspec.json.encode(value).decode() for name, value in values.items()}
    kept: Json = {}
    room = MAX_ARGUMENTS - _SHORT_TEXT
    for name in sorted(texts, key=lambda name: len(name) + len(texts[name])):
        share = max(room // (len(texts) - len(kept)), _SHORT_TEXT)
        value, text = values[name], texts[name]
        while (size := len(msgspec.json.encode({name: value}))) > share and len(text) > _SHORT_TEXT // 2:
            text = text[: min(share, len(text)) * 3 // 4]
            value = f"{text}... (cut)"
        if size > room:
            kept["..."] = f"{len(texts) - len(kept):,} more arguments"
            break
        kept[name], room = value, room - size
    return msgspec.json.encode(kept)


def _masked(value: Any, redact: Redact, name: str = "") -> Any:
    if isinstance(value, dict):
        return {cut(redact(key), _SHORT_TEXT): _masked(item, redact, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, redact, name) for item in value[:MAX_ARGUMENTS]]  # no more could be kept
    if type(value) in (str, int) and _is_password(name):  # but not a flag, such as `is_secret`
        return MASK
    if isinstance(value, str):
        return cut(redact(value))
    text = str(value)  # a secret of digits may be sent as a number
    return value if (masked := redact(text)) == text else masked
