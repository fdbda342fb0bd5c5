"""Sends a request for embeddings, and charges for it."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Raw

from gateway.core.errors import ApiError
from gateway.limits import Meter, Tokens
from gateway.providers.attempts import failure_of, is_cut_off
from gateway.providers.router import Route
from gateway.telemetry.report import Report


async def embed(
    route: Route, fields: dict[str, Raw], estimated: Tokens, meter: Meter, report: Report, round: int
) -> tuple[str, bytes]:
    """The target that answered, and its reply. `estimated` is charged if the reply has no usage or is cut off."""
    step = report.begin("round", "", round)
    step.status = "error"

    @contextmanager
    def attempt(target: str) -> Iterator[None]:
        sent = report.elapsed()
        try:
            yield
        except BaseException as error:
            if isinstance(error, ApiError):
                step.failures += (failure_of(target, error, report.elapsed() - sent),)
            if is_cut_off(error):
                meter.spent_in(step, target, estimated)
            raise

    try:
        target, body, usage = await route.embed(fields, step.trace_headers, watch=attempt)
    finally:
        step.end = report.elapsed()
    step.status = "stop"
    meter.spent_in(step, target, Tokens.from_usage(usage) if usage else estimated)
    return target, body
