"""How a request's failure is told to its client, and written in its report."""

import logging

from gateway.core.errors import CLIENT_LEFT, ApiError
from gateway.limits import OverLimit
from gateway.limits.errors import store_unavailable
from gateway.providers.error_words import recorded_code
from gateway.store.base import StoreError
from gateway.telemetry.report import Report


def after_write(cause: ApiError, *, can_resume: bool) -> ApiError:
    """The error for a request that fails after a write. It is a 424, which no SDK retries by itself.

    Its code is the number too, because an error inside a stream has no status.
    """
    advice = " Sending the request again resumes it." if can_resume else ""
    message = f"{cause.message} A write was made, or may have been, before this.{advice}"
    error = ApiError(424, message, code=424, headers={"x-should-retry": "false"})
    error.__cause__ = cause
    return error


def as_api_error(error: Exception) -> ApiError:
    """The error that the client gets for any exception. An unexpected one is logged."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, StoreError):
        return store_unavailable()
    if isinstance(error, RecursionError):  # JSON that is just shallow enough to parse can be too deep to process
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
