"""What may be recorded of a request to a model that failed."""

import asyncio

from gateway.core.errors import ApiError
from gateway.providers import causes
from gateway.providers.error_words import recorded_code, stock_start
from gateway.providers.target import Untranslatable
from gateway.telemetry.failure import Failure, Fault

_OWN_FAULTS: dict[str | int | None, Fault] = {
    causes.TIMEOUT: "timeout",
    causes.UNREACHABLE: "unreachable",
    causes.MISCONFIGURED: "misconfigured",
}
_MAX_MESSAGE = 500


def failure_of(
    target: str, error: ApiError, seconds: float, *, accepted: bool = False, record_content: bool = False
) -> Failure:
    """A failed attempt's record. `accepted`: the reply began with a 2xx, so the provider sent no error status."""
    fault, said = _OWN_FAULTS.get(error.code), error.message[:_MAX_MESSAGE]
    message = (said if record_content or fault else stock_start(said)) or None
    if fault:
        return Failure(fault, message=message, target=target, seconds=seconds)
    if isinstance(error, Untranslatable):
        return Failure("not_sent", message=message, target=target)
    code = recorded_code(error)
    if accepted:
        return Failure("bad_reply", None, message, target, code, seconds)
    return Failure("http_status", error.status, message, target, code, seconds)


def is_cut_off(error: BaseException) -> bool:
    """Whether we stopped waiting for a request that the provider may be working on, and so may bill."""
    return isinstance(error, asyncio.CancelledError) or (isinstance(error, ApiError) and error.code == causes.TIMEOUT)
