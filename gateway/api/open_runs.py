"""The runs that are open in this worker."""

import asyncio
from collections.abc import Callable, Iterator

from gateway.agent.request_task import RequestTask
from gateway.core.errors import ApiError
from gateway.runs.retries.turned_away import TurnedAway
from gateway.telemetry.report import Report

_RETRY_SOON = {"retry-after": "1"}


class OpenRuns:
    def __init__(self) -> None:
        self.ready = True  # cleared as soon as the worker is told to stop; it goes on serving for a while
        self.reading = 0  # requests whose body is still coming
        self.body_bytes = 0  # of those requests and of the open runs
        self.turned_away = TurnedAway()
        self._closed = False
        self._tasks: dict[RequestTask, asyncio.Task[None]] = {}

    def __len__(self) -> int:
        return len(self._tasks)

    def reports(self) -> Iterator[Report]:
        """The open runs' reports, the oldest first."""
        return (request.report for request in self._tasks)

    def check_room(self, most: int) -> None:
        if self._closed:
            raise shutting_down()
        if len(self._tasks) + self.reading >= most:
            raise ApiError(503, f"The gateway is at its max_runs of {most}.", code="overloaded", headers=_RETRY_SOON)

    def start(self, request: RequestTask, on_end: Callable[[], None]) -> None:
        """Run the request in a task of its own, so that losing its connection cannot cancel a write in flight."""

        async def run() -> None:
            try:
                await request.run()
            finally:
                del self._tasks[request]
                on_end()

        self._tasks[request] = asyncio.create_task(run())

    async def end_all(self) -> None:
        """End each run with an error, once its writes in flight have been recorded."""
        self._closed = True
        while self._tasks:
            for request in self._tasks:
                request.interrupt(shutting_down())
            await asyncio.wait(self._tasks.values())


class BodyReservation:
    """One request's part of `max_buffered`, from its first byte until its run ends.

    Only bytes that have arrived count, so a slow upload holds little. A body must leave as much room as it takes,
    so large ones never use up the room for small ones.
    """

    def __init__(self, runs: OpenRuns, limit: int) -> None:
        self._runs = runs
        self._limit = limit
        self._size = 0

    def grow(self, arrived: int, expected: int) -> None:
        others = self._runs.body_bytes - self._size
        if others + 2 * expected > self._limit:
            message = "The gateway holds too many large requests (max_buffered). Try again."
            raise ApiError(503, message, code="overloaded", headers=_RETRY_SOON)
        self._runs.body_bytes, self._size = others + arrived, arrived

    def release(self) -> None:
        self._runs.body_bytes -= self._size
        self._size = 0


def shutting_down() -> ApiError:
    return ApiError(503, "The gateway is shutting down. Try again.", code="shutting_down", headers=_RETRY_SOON)
