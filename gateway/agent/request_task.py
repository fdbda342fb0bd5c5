"""The life of any request to a model: it has its own task, can be interrupted, and always ends its response."""

import asyncio
from abc import ABC, abstractmethod

from gateway.agent.endings import as_api_error, note_ending
from gateway.auth.principal import Principal
from gateway.core.errors import ApiError, client_left_error
from gateway.core.responder import Responder
from gateway.limits import Meter
from gateway.telemetry.report import Report


class RequestTask(ABC):
    """`run` calls a subclass's `_work` and then `_conclude`, sends the end of the response, and calls `_close`."""

    def __init__(self, principal: Principal, meter: Meter, responder: Responder, report: Report) -> None:
        self._principal = principal
        self._meter = meter
        self._responder = responder
        self._report = report
        report.user, report.user_id = principal.user, principal.user_id
        self._working: asyncio.Task[object] | None = None
        self._interruption: ApiError | None = None

    @property
    def report(self) -> Report:
        return self._report

    def interrupt(self, error: ApiError) -> None:
        """End the work with this error. Only the first counts, and the ending of the response is never cut short."""
        if self._interruption is None:
            self._interruption = error
            if self._working:
                self._working.cancel()

    def client_left(self) -> None:
        self.interrupt(client_left_error())

    async def run(self) -> None:
        delivered = False
        try:
            try:
                error = await self._conclude(self._interruption or await self._try_work())
            except Exception as failure:  # or the client would wait for a response that never ends
                error = as_api_error(failure)
            if freeing := self._meter.close():
                await freeing  # or the client's next request could find its own slot taken
            if not await self._responder.end(error):
                error = error or client_left_error()
            note_ending(self._report, error)
            delivered = error is None
        finally:
            await self._close(delivered=delivered)

    async def _try_work(self) -> ApiError | None:
        """Do the work, which only here can be interrupted. Returns the error that ended it, if any."""
        self._working = task = asyncio.current_task()
        timer = asyncio.get_running_loop().call_later(self._principal.key.loop.timeout, self._time_out)
        try:
            await self._work()
        except asyncio.CancelledError:
            if not (self._interruption and task):
                raise
            task.uncancel()
            return self._interruption
        except Exception as error:
            return as_api_error(error)
        finally:
            self._working = None
            timer.cancel()
        return None

    def _time_out(self) -> None:
        message = f"The request took longer than its loop.timeout of {self._principal.key.loop.timeout:g}s."
        self.interrupt(ApiError(504, message, code="timeout", headers={"x-should-retry": "false"}))

    @abstractmethod
    async def _work(self) -> None: ...

    async def _conclude(self, error: ApiError | None) -> ApiError | None:
        """Runs before the end of the response is sent. Returns the error that the client is to get."""
        return error

    async def _close(self, *, delivered: bool) -> None:  # noqa: B027
        """Runs once the response has been sent, or sending has failed."""
