"""Estimates a round's tokens before the provider has counted them."""

import re

from msgspec import Struct

from gateway.core.messages import Json

BYTES_PER_TOKEN = 4
MEDIA_TOKENS = 1000

_MEDIA_FIELD = re.compile(rb'"(?:url|image_url|file_data|data)"\s*:\s*\Z')
# How far one answer moves an average. Reserving too little breaks a budget, so a longer answer moves it more.
_RISE, _FALL = 1 / 2, 1 / 8
_MIN_UNCERTAINTY = 0.001


class Estimate(Struct, frozen=True):
    """What a round is expected to use."""

    input_tokens: int
    max_output: int | None = None  # of each choice; None if the client set no maximum
    choices: int = 1
    tier: Json = {}  # the request's `service_tier` and `speed`
    caches_for_an_hour: bool = False


class AnswerSizes(Struct):
    """Moving averages of one key's answers from one model, in tokens."""

    output: float = 0  # of one choice, in requests that set no maximum
    hidden: float = 0  # the part of an answer that was billed and never sent: hidden reasoning
    uncertainty: float = 1  # of `output`: 1 before the first answer, and 0 after about fifty

    def add_output(self, tokens: float) -> None:
        self.output = tokens if self.uncertainty == 1 else _moved(self.output, tokens)
        self.uncertainty = self.uncertainty * (1 - _FALL) if self.uncertainty > _MIN_UNCERTAINTY else 0

    def add_hidden(self, tokens: float) -> None:
        self.hidden = _moved(self.hidden, tokens) if self.hidden else tokens


def _moved(average: float, sample: float) -> float:
    return average + (sample - average) * (_RISE if sample > average else _FALL)


def estimate_tokens(data: bytes | memoryview) -> int:
    """The tokens in a JSON body. An inline image, sound or file counts as a flat amount, however long its base64 is."""
    size, flat = len(data), MEDIA_TOKENS * BYTES_PER_TOKEN
    if size > flat:
        # Only a string longer than the flat amount matters, so it is enough to look at one byte in every so many.
        body, at = bytes(data), flat
        while (end := body.find(b'"', at)) >= 0:
            start = body.rfind(b'"', 0, at)
            if end - start > flat and _MEDIA_FIELD.search(body, max(0, start - 32), start):
                size -= end - start - flat
            at = end + flat
    return size // BYTES_PER_TOKEN + 1
