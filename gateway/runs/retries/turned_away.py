"""Notes that a key's requests were turned away unread, as when a worker is overloaded.

Nothing says which requests they were. So while their retries are due, a marked try of that key may be the first of its
kind to be read, and must not be given the run of an equal earlier one.
"""

import math
import time

from gateway.core.digest import digest
from gateway.runs.retries.table import RETRY_GRACE
from gateway.store.base import Store

_NOTE_EVERY = 1.0  # seconds; an overloaded worker must not load the store too
_RETRY_AFTER = 1


class TurnedAway:
    """Stores a note, at most once a second for each key, that this worker turned a request away."""

    def __init__(self) -> None:
        self._noted_at: dict[str, float] = {}

    def note(self, store: Store, key_name: str) -> None:
        if (now := time.monotonic()) - self._noted_at.get(key_name, -math.inf) >= _NOTE_EVERY:
            self._noted_at[key_name] = now
            store.put(_record(key_name), b"1", _NOTE_EVERY + _RETRY_AFTER + RETRY_GRACE)


async def was_turned_away(store: Store, key_name: str) -> bool:
    return await store.get(_record(key_name)) is not None


def _record(key_name: str) -> str:
    return f"turned_away:{digest(key_name)}"
