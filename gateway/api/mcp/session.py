"""Sessions for clients of MCP's 2025 revisions. No replica holds one, so any replica serves any request.

The SDK's stateless transport forgets the client's capabilities, and drops its cancellations and its answers to
questions. Here the session id carries the one capability that matters, a cancellation is a record in the store, and a
question has the id of its approval, so that the answer is an ordinary decision.
"""

import asyncio
import secrets
import time
from contextlib import suppress

import mcp_types as types
import msgspec
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError

from gateway.api.access import Headers
from gateway.api.direct.request import DirectRequest
from gateway.api.mcp import shapes
from gateway.api.run_request import header_text
from gateway.auth.principal import Principal
from gateway.core.backoff import Backoff
from gateway.core.digest import digest
from gateway.core.errors import ApiError
from gateway.core.reading import BAD_JSON
from gateway.execution.services import Services
from gateway.runs.retries.errors import PossibleDuplicate
from gateway.runs.retries.table import RETRY_GRACE
from gateway.store.base import StoreError

SESSION_HEADER = b"mcp-session-id"
_ASKS_USER = "asks-"
_EQUAL_WRITES_KEPT = 16
_RUNNING, _ENDED = b"running", b"ended"
CANCELLATION_LAG = 2.0  # seconds by which a call's cancellation may arrive after the call's retry


def has_session(headers: Headers) -> bool:
    return header_text(headers, b"mcp-protocol-version") in ("", *HANDSHAKE_PROTOCOL_VERSIONS)


class InboundSession:
    def __init__(self, services: Services, caller: Principal, headers: Headers) -> None:
        self.id = header_text(headers, SESSION_HEADER)
        self.is_new = False
        self._services = services
        self._caller = caller
        self._asked: set[str] = set()
        self._write: tuple[str, str] | None = None  # this request's index and entry, among the session's equal writes
        self._write_lifetime = caller.key.loop.timeout + RETRY_GRACE

    async def handle(self, body: bytes) -> None:
        """Act on a message before the SDK gets it. Reporting a malformed one is left to the SDK."""
        with suppress(*BAD_JSON, ValidationError):
            match msgspec.json.decode(body):
                case {"method": "initialize", "params": {"capabilities": capabilities}}:
                    can_ask = shapes.can_ask(types.ClientCapabilities.model_validate(capabilities))
                    self.id, self.is_new = (_ASKS_USER if can_ask else "") + secrets.token_hex(16), True
                case {"method": "notifications/cancelled", "params": {"requestId": request_id}} if self.id:
                    await self._services.store.put(self._cancellation(request_id), b"1", RETRY_GRACE)
                case {"id": str(approval_id), "result": {"action": action}}:
                    with suppress(ApiError):  # it is not theirs to decide, or has been decided
                        await self._services.approvals.decide(approval_id, self._caller, action == "accept", None)

    async def has_cancelled(self, request_id: int | str | None) -> bool:
        with suppress(StoreError):
            return bool(self.id and await self._services.store.get(self._cancellation(request_id)))
        return False

    async def begin_write(self, request: DirectRequest, request_id: int | str | None) -> None:
        """Refuse a write if an equal one was cancelled. While one is running, wait a little for its cancellation."""
        store, backoff, deadline = self._services.store, Backoff(), time.monotonic() + CANCELLATION_LAG
        index = f"mcp-writes:{digest(self._caller.id, self.id, await request.fingerprint())}"
        with suppress(StoreError):  # the write itself will ask the store again
            while equal := await store.entries(index):
                if any(await asyncio.gather(*(store.get(entry.member) for entry in equal))):
                    raise PossibleDuplicate
                if time.monotonic() > deadline or all(entry.value != _RUNNING for entry in equal):
                    break
                await backoff.pause()
            self._write = index, self._cancellation(request_id)
            await store.enter(*self._write, _RUNNING, self._write_lifetime, _EQUAL_WRITES_KEPT)

    def end_write(self) -> None:
        """The entry stays, since a client whose answer got lost cancels only when its own timeout runs out."""
        if self._write:
            self._services.store.enter(*self._write, _ENDED, self._write_lifetime, _EQUAL_WRITES_KEPT)

    def question(self, request: DirectRequest, approval_id: str) -> types.JSONRPCRequest | None:
        """What to ask the client's user, if the approval is theirs to give and they have not been asked."""
        rule = request.tool.config.approval
        if not (rule and rule.by == "caller" and self.id.startswith(_ASKS_USER)) or approval_id in self._asked:
            return None
        self._asked.add(approval_id)
        asking = shapes.elicitation(request.question).model_dump(mode="json", by_alias=True, exclude_none=True)
        return types.JSONRPCRequest(jsonrpc="2.0", id=approval_id, **asking)

    def _cancellation(self, request_id: int | str | None) -> str:
        """The name of the record that says that this request was cancelled."""
        return f"mcp-cancelled:{digest(self._caller.id, self.id, str(request_id))}"
