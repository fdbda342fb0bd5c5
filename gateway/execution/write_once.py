"""`dedupe.by`: one write for each value of some arguments, across all runs, callers and replicas."""

import asyncio
from collections.abc import Awaitable
from typing import Literal

import msgspec
from msgspec import Struct

from gateway.auth.principal import Principal
from gateway.config.service import DedupeConfig
from gateway.core.backoff import Backoff
from gateway.core.digest import digest
from gateway.core.messages import Json, ToolResult
from gateway.execution.services import Services
from gateway.store.formats import FORMAT, read_stored
from gateway.tools.tool import Refused, Tool


class _Write(Struct):
    status: Literal["sending", "ok", "unknown"]
    call: str  # the call's idempotency key, by which a resumed run knows its own write
    sender: str  # a heartbeat token
    format: int = FORMAT


class WriteOnce:
    """Enforces `dedupe.by` for one call. A write that certainly changed nothing leaves no record to block the next."""

    def __init__(
        self,
        services: Services,
        tool: Tool,
        rule: DedupeConfig,
        arguments: Json,
        caller: Principal,
        idempotency_key: str,
    ) -> None:
        values = {name: arguments.get(name) for name in rule.by}
        values |= {name: str(value) for name, value in values.items() if type(value) is int}  # 7 and "7" are one id
        attributes = {name: caller.key.attributes.get(name) for name in services.attributes_sent(tool)}
        self._name = f"once:{digest(tool.name, values, attributes)}"
        self._subject = f"{tool.name} with the same {' and '.join(rule.by)}"
        self._done = "has already started a job, which may have failed" if tool.config.poll else "has already been done"
        self._heartbeat = services.heartbeat
        self._store = services.store
        self._lifetime = rule.duration
        self._timeout = tool.timeout
        self._idempotency_key = idempotency_key
        self._sender = ""  # set once this call has tried to claim the write
        self._is_claimed = self._was_in_doubt = False

    async def check(self) -> str:
        """Wait for a write that is under way, and raise Refused unless this one may go. Gives the record's version."""
        now, backoff = asyncio.get_running_loop().time, Backoff()
        deadline = now() + self._timeout
        while record := await self._store.get(self._name):
            write = read_stored(record.value, _Write)
            if write.status == "ok":
                raise Refused("duplicate", f"Not sent: {self._subject} {self._done}. Tell the user.")
            if write.call == self._idempotency_key:
                self._was_in_doubt = True
                return record.version
            is_under_way = write.status == "sending" and now() < deadline
            if not (is_under_way and await self._heartbeat.is_alive(write.sender)):
                raise Refused(
                    "unknown",
                    f"Not sent: an earlier call to {self._subject} may or may not have happened. Do not repeat it. "
                    "Check with a read if you can, and tell the user.",
                )
            await backoff.pause()
        return ""

    async def claim(self) -> None:
        while not self._is_claimed:
            version = await self.check()
            self._sender = self._heartbeat.new_token()
            self._is_claimed = bool(await self._put("sending", version))

    def settle(self, result: ToolResult | None) -> Awaitable[object] | None:
        """Block later writes if this one was made or may have been, and else free the value."""
        if not self._sender:
            return None
        is_ok = bool(result and result.status == "ok")
        is_written = bool(self._is_claimed and result and result.write)

        async def ending() -> None:
            record = await self._store.get(self._name)
            if is_written and (is_ok or not record):
                await self._put("ok" if is_ok else "unknown", expect=None)
            elif record and read_stored(record.value, _Write).sender == self._sender:
                await self._put("unknown" if is_written or self._was_in_doubt else None, record.version)

        return self._heartbeat.store_ending(ending)

    def _put(self, status: Literal["sending", "ok", "unknown"] | None, expect: str | None) -> Awaitable[str | None]:
        """With no `status`, delete the record. With no `expect`, overwrite any version."""
        value = msgspec.json.encode(_Write(status, self._idempotency_key, self._sender)) if status else None
        lifetime = self._lifetime + (self._timeout if status == "sending" else 0)
        return self._store.put(self._name, value, lifetime, expect)
