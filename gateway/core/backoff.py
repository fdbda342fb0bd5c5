"""Pauses for code that polls the store."""

import asyncio

_FIRST, _LONGEST = 0.02, 0.25  # seconds


class Backoff:
    """Each pause is a little longer than the one before."""

    def __init__(self) -> None:
        self._seconds = _FIRST

    async def pause(self) -> None:
        await asyncio.sleep(self._seconds)
        self._seconds = min(1.2 * self._seconds, _LONGEST)
