"""One attempt to send a call: limit, claim its rights, record the intent, send, and record the result."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from gateway.core.errors import ApiError
from gateway.core.messages import ToolResult
from gateway.execution.attempts import later_result
from gateway.execution.cache import Cache
from gateway.execution.call import CallContext, SendRight, ServerCall
from gateway.execution.services import Services
from gateway.limits import OverLimit
from gateway.store.base import StoreError
from gateway.telemetry.failure import Failure
from gateway.tools.kept_results import keep
from gateway.tools.tool import Attempt, Prepared, Refused, Tool
from gateway.transport.pool import NotSent
from gateway.transport.write_guard import guarded

_CUT_OFF = (
    "The gateway was interrupted while it sent this call, so it may or may not have happened. Do not repeat it. "
    "Check with a read if you can, and tell the user."
)


@dataclass(slots=True)
class CallSender:
    services: Services
    context: CallContext
    call: ServerCall
    tool: Tool
    prepared: Prepared
    rights: list[SendRight]

    async def attempt(self, timeout: float) -> Attempt:
        """Raises Refused if the call may not leave. Any failure after that is in the result."""
        context, call, tool = self.context, self.call, self.tool
        before, start = call.result, time.perf_counter()
        try:
            slot = await context.meter.admit_call(tool.service, tool.name, tool.writes, timeout)
        except OverLimit as refusal:
            is_first_attempt = not call.step.failures
            if call.detached_approval and is_first_attempt and call.detached_approval.can_wait(refusal.retry_after):
                raise  # it stays approved, and is tried again
            context.report.limit, context.report.reason = refusal.limit, refusal.message
            raise Refused("limited", f"Not sent: {refusal.message}") from None
        finally:
            call.step.waited += time.perf_counter() - start
        try:
            for right in self.rights:
                await right.claim()
            start = time.perf_counter()
            attempt = await (self._write(timeout) if tool.writes else self._send(timeout))
        finally:
            slot.release()
        if attempt.follow_up or attempt.whole:
            attempt = await self._complete(attempt, start)
            if tool.writes:  # the end of the job takes the place of its acceptance
                await self._record(later_result(before, attempt.result))
        return attempt

    async def _send(self, timeout: float) -> Attempt:
        start = time.perf_counter()
        attempt = await self.prepared.send(timeout, self.call.step.trace_headers)
        if not attempt.follow_up:
            self._note_failure(attempt, start)
        return attempt

    async def _write(self, timeout: float) -> Attempt:
        """Send a write. The journal and the audit trail say `unknown` before it leaves, and its real status after."""
        context, call, before = self.context, self.call, self.call.result
        call.protected = True
        try:
            with self.services.current().audit.write(
                context.principal,
                request_id=context.report.request_id,
                call_id=call.id,
                tool=self.tool.name,
                arguments=self.prepared.arguments,
                preview=self.prepared.destination(),
                approval=call.claimed_decision,
            ) as entry:
                context.set_result(call, ToolResult("unknown", _CUT_OFF, write=call.signature))
                try:
                    await asyncio.gather(context.ownership.save(), entry.store_intent(), self._cache.outdate())
                    await self._authorize_again()  # the store may have taken a while
                    if context.stopping:
                        raise asyncio.CancelledError
                except BaseException:
                    context.set_result(call, before)  # known not to have been sent
                    raise
                entry.sending()
                with guarded(self._guard):
                    attempt = await self._send(timeout)
                entry.ended(attempt.result.status, attempt.http_status)
            result = attempt.result
            result.write = "" if result.status == "failed" else call.signature
            result.duration_ms = round(1000 * (context.report.elapsed() - call.step.start))
            await self._record(later_result(before, result))
        finally:
            call.protected = False
        if context.stopping:
            raise asyncio.CancelledError
        return attempt

    async def _record(self, result: ToolResult) -> None:
        self.context.set_result(self.call, result)
        with suppress(StoreError):  # the journal goes on saying `unknown`, which is safe
            await self._cache.outdate()
            await self.context.ownership.save()

    async def _authorize_again(self) -> None:
        await self.services.keys.confirm(self.context.principal.key)
        self.services.authorize(self.context.principal, self.tool)

    async def _guard(self) -> None:
        """The transport's last check before the write leaves."""
        try:
            await self._authorize_again()
        except (Refused, ApiError):
            raise NotSent("the caller is no longer allowed to make it") from None
        except StoreError:
            raise NotSent("the caller's key cannot be confirmed now") from None

    async def _complete(self, attempt: Attempt, start: float) -> Attempt:
        """Poll the job or read the other pages, and keep the whole of a cut result. This may be cancelled."""
        if attempt.follow_up:
            first, attempt = attempt, await attempt.follow_up(self._admit_follow_up)
            attempt.http_status, attempt.result.write = first.http_status, first.result.write
            self._note_failure(attempt, start)
        config = self.tool.config
        if attempt.whole and (config.cache or not self.context.direct):  # only a model can read on
            ttl = max(self.services.config.memory.ttl, self.context.principal.key.loop.timeout)
            ttl += config.cache.ttl if config.cache else 0
            attempt.result.kept = await keep(self.services.store, attempt.whole, config.max_result, ttl)
        return attempt

    @asynccontextmanager
    async def _admit_follow_up(self, timeout: float) -> AsyncIterator[None]:
        """Each poll or further page is authorized, and counts against the limits, as a read."""
        context, tool = self.context, self.tool
        try:
            self.services.authorize(context.principal, tool)
            slot = await context.meter.admit_call(tool.service, tool.name, False, timeout)
        except ApiError as error:
            if isinstance(error, OverLimit):
                context.report.limit, context.report.reason = error.limit, error.message
            raise Refused("limited", error.message) from None
        try:
            yield
        finally:
            slot.release()

    def _note_failure(self, attempt: Attempt, start: float) -> None:
        if attempt.result.status in ("failed", "unknown"):
            failure = attempt.failure or Failure("bad_reply")
            failure.status, failure.seconds = failure.status or attempt.http_status, time.perf_counter() - start
            self.call.step.failures += (failure,)

    @property
    def _cache(self) -> Cache:
        return Cache(self.services, self.tool.service)
