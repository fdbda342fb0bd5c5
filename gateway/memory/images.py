"""Keeps only the latest images from tools in a conversation, so that a run of screenshots does not fill the context.

Removing an image changes the prompt from there on, which the provider's cache then misses. So they go several at a
time, and which ones go depends only on how many there have been: the next round, turn or replica makes the same cut.
"""

from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from gateway.core.messages import Round

_Part = TypeVar("_Part")
_REMOVED = "\n[Removed to save room: only the latest images are kept.]"


def with_latest_images(history: Sequence[_Part | Round], limit: int) -> list[_Part | Round]:
    """Past `limit` images, about half are left. The last round's all stay, since the model has yet to see them."""
    parts, count = list(history), 0
    for part in parts:
        if isinstance(part, Round):
            for result in part.results:
                count += len(result.images) + result.images_removed if result else 0
    if count <= limit:
        return parts
    to_remove = count - limit + (limit - count) % (limit // 2 + 1)
    for at, round in [(at, part) for at, part in enumerate(parts) if isinstance(part, Round)][:-1]:
        results = list(round.results)
        for position, result in enumerate(results):
            if result and to_remove > 0:
                to_remove -= len(result.images) + result.images_removed
                if removed := len(result.images):
                    results[position] = replace(result, text=result.text + _REMOVED, images=[], images_removed=removed)
        parts[at] = Round(round.response, results)
    return parts
