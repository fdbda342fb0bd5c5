"""The life of any request to a model: it has its own task, can be interrupted, and always ends its response."""

import asyncio
import logging
from abc import ABC, abstractmethod

from gateway.auth.principal import Principal
from gateway.core.errors import CLIENT_LEFT, ApiError, client_left_error
from gateway.core.responder import Responder
from gateway.limits import Meter, OverLimit
from gateway.limits.errors import store_unavailable
from gateway.providers.error_words import recorded_code
from gateway.store.base import StoreError
from gateway.telemetry.report import Report


class RequestTask(ABC):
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
            error = await self._conclude(self._interruption or await self._attempt())
            if freeing := self._meter.close():
                await freeing  # or the client's next request could find its own slot taken
            if not await self._responder.end(error):
                error = error or client_left_error()
            note_ending(self._report, error)
            delivered = error is None
        finally:
            await self._close(delivered=delivered)

    async def _attempt(self) -> ApiError | None:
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


def after_write(cause: ApiError, *, can_resume: bool) -> ApiError:
    """A status that no SDK retries by itself."""
    advice = " Sending the request again resumes it." if can_resume else ""
    message = f"{cause.message} A write was made, or may have been, before this.{advice}"
    error = ApiError(424, message, code=424, headers={"x-should-retry": "false"})
    error.__cause__ = cause
    return error


def as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, StoreError):
        return store_unavailable()
    if isinstance(error, RecursionError):  # within a few levels of what the parser itself refuses
        return ApiError(400, "The request body is nested too deeply.", code="invalid_json")
    logging.getLogger("toolway").error("A request failed unexpectedly", exc_info=error)
    return ApiError(500, "The gateway failed unexpectedly. Its log has the details.", code="internal_error")


def note_ending(report: Report, error: ApiError | None) -> None:
    if error is None:
        return
    cause = error.__cause__ if error.status == 424 else error
    report.status, report.error = error.status, recorded_code(error) if error.code else None
    if isinstance(cause, OverLimit):
        report.reason = cause.message
    if isinstance(cause, OverLimit) and cause.status != 403:  # which is for a model with no price, not a full limit
        report.outcome, report.limit = "limited", cause.limit
    elif error.status == CLIENT_LEFT:
        report.outcome = "client_left"
    else:
        report.outcome = "rejected" if error.status < 500 and error.status not in (424, 429) else "error"
