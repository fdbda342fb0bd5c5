"""Keeps configured secrets out of what models, clients and logs are given."""

import base64
import json
import re
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import quote_plus

Redact = Callable[[str], str]

MASK = "***"
MAX_ADDED = 256

_SHORTEST = 4  # anything shorter is in every text, and masking it would only give it away
_WORD = 8  # a secret shorter than this is masked only where it stands alone
_FEW = 32  # with at most this many anchors, searching for each is quicker than the index
_BLOCK = 8
_INDEXED = 2 * _BLOCK - 1  # wherever this many bytes lie in a text, they cover one of its aligned blocks
_ESCAPABLE = re.compile(r"[^A-Za-z0-9_-]")
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-Fa-f]{2})|(?<=\\[nrt])|(?<=\\u[0-9A-Fa-f]{4}))"
_CONTROLS = {"\n": "n", "\r": "r", "\t": "t"}


class Redactor:
    """Masks secrets in text. Many long ones are found through an index, so more of them cost no more time.

    A secret has several forms: itself, and its base64s. Each is looked for by its anchor, the longest stretch of it
    that no encoder changes. Only then is the slower pattern for all its spellings tried.
    """

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms: dict[str, list[str]] = {}  # by anchor
        self._short: set[str] = set()  # the anchors that are too short for the index
        self._index: defaultdict[int, set[str]] = defaultdict(set)  # the others, by a block of their bytes
        self._added: OrderedDict[str, None] = OrderedDict()
        for secret in set(secrets):
            self._enter(secret)

    def __call__(self, text: str) -> str:
        anchors = self._forms if len(self._forms) <= _FEW else self._candidates(text)
        if found := list(filter(text.__contains__, anchors)):
            forms = {form for anchor in found for form in self._forms.get(anchor, ())}
            for form in sorted(forms, key=len, reverse=True):
                text = _pattern(form).sub(MASK, text)
        return text

    def add(self, secret: str) -> None:
        """Mask a secret obtained while running, such as an access token. Past MAX_ADDED, the oldest is forgotten."""
        if secret not in self._added:
            self._enter(secret)
            self._added[secret] = None
        self._added.move_to_end(secret)
        if len(self._added) > MAX_ADDED:
            self._remove(self._added.popitem(last=False)[0])

    def _candidates(self, text: str) -> set[str]:
        data = _bytes(text)
        blocks = memoryview(data)[: len(data) - len(data) % _BLOCK].cast("Q")
        return self._short.union(*(self._index[block] for block in self._index.keys() & blocks))

    def _enter(self, secret: str) -> None:
        for form, anchor in _forms(secret).items():
            self._forms.setdefault(anchor, []).append(form)
            for anchors in [self._index[block] for block in _marks(anchor)] or [self._short]:
                anchors.add(anchor)

    def _remove(self, secret: str) -> None:
        for form, anchor in _forms(secret).items():
            self._forms[anchor].remove(form)
            if not self._forms[anchor]:
                del self._forms[anchor]
                self._short.discard(anchor)
                for block in _marks(anchor):
                    self._index[block].discard(anchor)
                    if not self._index[block]:
                        del self._index[block]


def masked(value: Any, redact: Redact) -> Any:
    """JSON data with every key and value redacted."""
    if isinstance(value, dict):
        return {masked(key, redact): masked(item, redact) for key, item in value.items()}
    if isinstance(value, list):
        return [masked(item, redact) for item in value]
    text = str(value)  # a secret may be all digits, and so a number in YAML
    return value if (shown := redact(text)) == text else shown


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _marks(anchor: str) -> list[int]:
    """Index keys for `anchor`: a text that holds it has one of them. They are from its end, as prefixes repeat."""
    end = anchor.encode()[-_INDEXED:]
    shifts = range(_BLOCK) if len(end) == _INDEXED else ()
    return [int.from_bytes(end[shift : shift + _BLOCK], sys.byteorder) for shift in shifts]


@lru_cache(maxsize=1024)
def _pattern(form: str) -> re.Pattern[str]:
    spelled = _ESCAPABLE.sub(lambda found: _spellings(found[0]), form)
    return re.compile(spelled if len(form) >= _WORD else f"{_WORD_START}{spelled}(?![A-Za-z0-9])")


def _spellings(character: str) -> str:
    """A pattern for it as itself, and as JSON, URLs and HTML escape it, also several times over."""
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    escapes = [
        "".join(rf"\\{{1,8}}u{unit}" for unit in units),
        "".join(f"%(?:25)*{byte:02x}" for byte in _bytes(character)),
        rf"&(?:#0*{ord(character)}|#x0*{ord(character):x}|amp|lt|gt|quot|apos);",
    ]
    if character == " ":
        escapes.append(r"\+|%2b")
    if character in _CONTROLS:
        escapes.append(rf"\\{{1,8}}{_CONTROLS[character]}")
    return rf"(?:(?i:{'|'.join(escapes)})|\\{{0,7}}{re.escape(character)})"


def _forms(secret: str) -> dict[str, str]:
    """The secret and its base64s, each with its anchor."""
    if len(secret := secret.strip()) < _SHORTEST:
        return {}
    forms = {secret}
    for raw in map(_bytes, {secret, json.dumps(secret)[1:-1], quote_plus(_bytes(secret))}):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            forms.add(encode(raw).decode())
            for shift in range(3):  # inside a longer text, less the characters that it shares with its neighbours
                inner = encode(bytes(shift) + raw).decode()[(shift * 4 + 2) // 3 : (shift + len(raw)) * 4 // 3]
                if len(inner) >= _WORD:
                    forms.add(inner)
    return {form: max(_ESCAPABLE.split(form), key=len) for form in forms}
