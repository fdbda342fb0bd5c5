"""Adds entries to the audit trail, and to the log."""

import asyncio
import time
from asyncio import Future
from urllib.parse import urlsplit

from gateway.audit import entries
from gateway.audit.entries import ApprovalEntry, AuditedRequest, Decided, Entry, WriteEntry, new_id
from gateway.audit.masking import cut, stored_arguments, stored_url
from gateway.audit.search import TRAIL, tags_of
from gateway.auth.principal import Principal
from gateway.config.settings import Settings
from gateway.core.errors import ApiError
from gateway.core.messages import Json
from gateway.store.base import NotApplied, Store
from gateway.telemetry import log

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0
_RETRY_FOR = 3600.0


class AuditTrail:
    def __init__(self, store: Store, settings: Settings, source: str = "gateway") -> None:
        self.store = store
        self._config = settings.config.audit
        self._redact = settings.redactor
        self._source = source

    def write(
        self,
        principal: Principal,
        *,
        request_id: str,
        call_id: str,
        tool: str,
        arguments: Json,
        preview: Json,
        approval: Decided | None = None,
    ) -> "WriteRecord":
        """The record of one attempt to send a write. `preview` is its request, with secrets masked."""
        if log.is_far_behind():  # the entry's line may not be dropped, and must not fill the worker's memory either
            message = "The gateway sends no writes until its log has been read. Try again later."
            raise ApiError(503, message, code="log_unavailable")
        url, shown = preview.get("url"), self._config.arguments
        if url and not shown:
            url = urlsplit(url)._replace(path="", query="", fragment="").geturl()
        entry = WriteEntry(
            id=new_id(time.time()),
            status="unknown",
            request_id=request_id,
            key=principal.key.name,
            team=principal.key.team,
            user=self.stored_text(principal.user),
            user_verified=principal.user_verified,
            tool=tool,
            approval=approval and self._decided(approval),
            call_id=cut(call_id),
            source=self._source,
            arguments=stored_arguments(arguments, self._redact) if shown else None,
            request=AuditedRequest(preview["method"], url and stored_url(url)),
        )
        return WriteRecord(self, entry)

    def approval(
        self,
        approval: Decided,
        status: str,
        *,
        at: float,
        request_id: str,
        key: str,
        team: str | None,
        user: str | None,
        tool: str,
        user_verified: bool = False,
    ) -> Future[bool]:
        """Record how an approval ended. Calling it again with the same `at`, from any worker, adds nothing."""
        entry_id = new_id(at, f"{approval.id}:{status}")
        user, approval = self.stored_text(user), self._decided(approval)
        return self.add(ApprovalEntry(entry_id, status, request_id, key, team, user, user_verified, tool, approval))

    def add(self, entry: Entry) -> Future[bool]:
        """Store and log an entry, unless it is there already. Nobody has to wait: it is tried again in an outage."""

        def log_unless_known(stored: Future[bool]) -> None:
            if stored.cancelled() or stored.exception() or stored.result():
                log_entry(entry)

        stored = self.put_with_retries(entry, replace=False)
        stored.add_done_callback(log_unless_known)
        return stored

    def put(self, entry: Entry, replace: bool) -> Future[bool]:
        return self.store.record(TRAIL, entry.id, entries.encode(entry), tags_of(entry), self._config.keep, replace)

    def put_with_retries(self, entry: Entry, replace: bool, waited: float = 0) -> Future[bool]:
        """Returns the first attempt."""

        def retry_if_failed(stored: Future[bool]) -> None:
            if (stored.cancelled() or stored.exception()) and waited < _RETRY_FOR:
                pause = min(max(waited, _FIRST_PAUSE), _LONGEST_PAUSE)
                stored.get_loop().call_later(pause, self.put_with_retries, entry, replace, waited + pause)

        stored = self.put(entry, replace)
        stored.add_done_callback(retry_if_failed)
        return stored

    def _decided(self, approval: Decided) -> Decided:
        return Decided(approval.id, approval.decided_by, self.stored_text(approval.reason))

    def stored_text(self, text: str | None) -> str | None:
        """A user's name or a decider's reason as entries hold it: masked and cut."""
        return text and cut(self._redact(text))


class WriteRecord:
    """A write's entry, which says `unknown` until the `with` block ends, and then what was last reported.

    A journal's save starts after one turn of the event loop. So does the entry, to share its round trip.
    """

    def __init__(self, trail: AuditTrail, entry: WriteEntry) -> None:
        self._trail = trail
        self._entry = entry
        self._status = "not_sent"
        self._http_status: int | None = None
        self._refused = False

    async def store_intent(self) -> None:
        """The write may leave once this has returned. It never replaces the final entry, however late it arrives."""
        await asyncio.sleep(0)
        try:
            await self._trail.put(self._entry, replace=False)
        except NotApplied:
            self._refused = True
            raise

    def sending(self) -> None:
        self._status = "unknown"

    def ended(self, status: str, http_status: int | None) -> None:
        self._status, self._http_status = status, http_status

    def __enter__(self) -> "WriteRecord":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._refused:
            self._entry.status, self._entry.http_status = self._status, self._http_status
            asyncio.get_running_loop().call_soon(self._trail.put_with_retries, self._entry, True)
            log_entry(self._entry)


def log_entry(entry: Entry) -> None:
    fields = entry.view()
    fields.pop("arguments", None)
    fields.get("request", {}).pop("url", None)
    fields["at"] = fields.pop("time")  # a line has a time of its own
    if isinstance(entry, WriteEntry | ApprovalEntry):
        fields["outcome"] = "timed_out" if entry.status == "expired" else entry.status
    if isinstance(entry, ApprovalEntry) and entry.approval:
        fields |= {"approval_id": entry.approval.id, "decided_by": entry.approval.decided_by}
    log.write(fields["kind"], {name: value for name, value in fields.items() if value is not None}, droppable=False)
