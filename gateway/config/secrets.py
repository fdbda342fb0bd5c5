"""Keeps configured secrets out of what models, clients and logs are given."""

import base64
import html
import json
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

MASK = "***"
MAX_ADDED = 256

_SHORTEST = 4  # anything shorter is in every text, and masking it would only give it away
_WORD = 8  # a secret shorter than this is masked only where it stands alone
_BLOCK = 8
_INDEXED = 2 * _BLOCK - 1  # wherever this many bytes lie in a text, they cover one of its aligned blocks


class Redactor:
    """The cost of a text does not grow with the number of long secrets: its blocks are looked up in an index."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._fixed = {form for secret in set(secrets) for form in _forms(secret)}
        self._added: dict[str, set[str]] = {}
        self._short: set[str] = set()
        self._by_block: dict[int, list[str]] = {}
        for form in self._fixed:
            self._enter(form)

    def add(self, secret: str) -> None:
        """Also mask one that was obtained while running, such as an access token. The least lately added go first."""
        forms = self._added.pop(secret, None)
        if forms is None:
            forms = _forms(secret) - self._fixed
            for form in forms:
                self._enter(form)
        self._added[secret] = forms
        if len(self._added) > MAX_ADDED:
            for form in self._added.pop(next(iter(self._added))):
                self._remove(form)

    def __call__(self, text: str) -> str:
        found = {form for form in self._short if form in text}
        if self._by_block:
            for block in self._by_block.keys() & _blocks(_bytes(text)):
                found.update(self._by_block[block])
        for form in sorted(found, key=len, reverse=True):
            if len(form) < _WORD:
                text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(form)}(?![A-Za-z0-9])", MASK, text)
            else:
                text = text.replace(form, MASK)
        return text

    def _enter(self, form: str) -> None:
        if len(form) < _INDEXED:
            self._short.add(form)
        for block in _marks(form):
            self._by_block.setdefault(block, []).append(form)

    def _remove(self, form: str) -> None:
        self._short.discard(form)
        for block in _marks(form):
            self._by_block[block].remove(form)
            if not self._by_block[block]:
                del self._by_block[block]


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _blocks(data: bytes) -> memoryview:
    return memoryview(data)[: len(data) - len(data) % _BLOCK].cast("Q")


def _marks(form: str) -> list[int]:
    """The blocks of which a text that holds `form` has one. They come from its end, since keys share prefixes."""
    end = _bytes(form)[-_INDEXED:]
    return [_blocks(end[shift:])[0] for shift in range(_BLOCK)] if len(form) >= _INDEXED else []


def _forms(secret: str) -> set[str]:
    """The secret, and the spellings in which an API may echo it."""
    if len(secret) < _SHORTEST:
        return set()
    raw, in_json = _bytes(secret), json.dumps(secret)[1:-1]
    forms = {secret, quote(raw), quote(raw, safe=""), quote_plus(raw), html.escape(secret)}
    for escaped in (in_json, in_json.replace("/", "\\/"), json.dumps(secret, ensure_ascii=False)[1:-1]):
        forms |= {escaped, json.dumps(escaped, ensure_ascii=False)[1:-1]}  # also as JSON inside a JSON string
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        forms.add(encode(raw).decode())
        for shift in range(3):  # inside a longer text, less the characters that it shares with its neighbours
            inner = encode(bytes(shift) + raw).decode()[(shift * 4 + 2) // 3 : (shift + len(raw)) * 4 // 3]
            if len(inner) >= _WORD:
                forms.add(inner)
    return forms
