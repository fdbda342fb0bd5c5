"""What every endpoint that starts a run does: authenticate, read the body, start its task and stay with the client."""

from abc import ABC, abstractmethod
from collections.abc import Coroutine, Generator
from typing import Any, ClassVar, Generic, TypeVar

from starlette.types import Receive, Scope, Send

from gateway.agent.endings import as_api_error, note_ending
from gateway.agent.request_task import RequestTask
from gateway.agent.run import Run
from gateway.api.access import context_of
from gateway.api.body import read_body
from gateway.api.open_runs import BodyReservation
from gateway.api.responder import PlainResponder, StreamResponder
from gateway.api.run_request import read_run_request
from gateway.auth.key import Key
from gateway.auth.principal import Principal
from gateway.core.encoder import ResponseBody, ResponseEncoder, StreamEncoder
from gateway.core.errors import ApiError
from gateway.core.request import ClientRequest
from gateway.core.threads import to_thread_if_large
from gateway.telemetry.report import Operation, Report
from gateway.wire.errors import openai_error

R = TypeVar("R", bound=ClientRequest)
Serving = Coroutine[Any, Any, None]


class Endpoint(ABC):
    """A raw ASGI endpoint, made for each request and then awaited. It sends through no wrapper."""

    operation: ClassVar[Operation]
    error_shape = staticmethod(openai_error)

    def __init__(self, scope: Scope, receive: Receive, _: Send) -> None:
        self._context = context_of(scope)
        self._snapshot = self._context.gateway.snapshot
        self._scope = scope
        self._path_params: dict[str, str] = scope["path_params"]
        self._receive = receive
        self._context.error_shape = self.error_shape
        self._has_run = False

    def __await__(self) -> Generator[Any, None, None]:
        return self._handle().__await__()

    @abstractmethod
    async def accept(self, principal: Principal, body: bytes, report: Report) -> Serving:
        """Parse the request and start on it, or raise ApiError. Returns a coroutine that lasts until the reply ends."""

    def responder_for(self, response: ResponseBody) -> PlainResponder:
        response.headers["x-request-id"] = self._report.request_id
        if isinstance(response, StreamEncoder):
            return StreamResponder(response, self._context.send, self.error_shape)
        return PlainResponder(response, self._context.send, self.error_shape)

    def start(self, task: RequestTask) -> None:
        """Start the task. The request now ends when that does, whatever becomes of the connection."""
        self._has_run = True
        self._context.gateway.start_run(task, self._end)

    def serve(self, task: RequestTask, responder: PlainResponder) -> Serving:
        """Start the task, and tell it if its client leaves."""
        self.start(task)
        return responder.listen_for_disconnect(self._receive, task.client_left)

    async def _handle(self) -> None:
        context, snapshot = self._context, self._snapshot
        gateway, config = context.gateway, snapshot.settings.config
        report = self._report = gateway.telemetry.begin(context.id, context.headers)
        report.operation = self.operation
        self._held = BodyReservation(gateway.runs, max(config.max_buffered, 2 * config.max_body))
        snapshot.users += 1
        try:
            principal = await context.principal()
            key = principal.key
            report.key, report.team = key.name, key.team
            serving = await self.accept(principal, await self._read_body(key, self._held), report)
        except Exception as failure:
            error = as_api_error(failure).with_traceback(None)  # or a cycle would keep the body until a collection
            note_ending(report, error)
            self._end()
            return await context.send_error(error)
        try:
            return await serving
        finally:
            if not self._has_run:
                self._end()

    def _end(self) -> None:
        self._held.release()
        self._snapshot.users -= 1
        if self._has_run or self._report.outcome != "ok":  # an MCP client's pings and listings are not traffic
            self._context.gateway.record(self._report)

    async def _read_body(self, key: Key, held: BodyReservation) -> bytes:
        gateway, headers, config = self._context.gateway, self._context.headers, self._snapshot.settings.config
        runs = gateway.runs
        try:
            runs.check_room(config.max_runs)
            runs.reading += 1
            try:
                return await read_body(self._receive, headers, config.max_body, held)
            finally:
                runs.reading -= 1
        except ApiError as error:
            if error.status == 503 and b"idempotency-key" not in headers:
                runs.turned_away.note(gateway.store, key.name)
            raise


class RunEndpoint(Endpoint, Generic[R]):
    """What every client API that runs the loop shares. A subclass gives the parser and the encoder."""

    operation = "chat"

    @abstractmethod
    def parse(self, body: bytes) -> R:
        """Parse the body, or raise ApiError. For a large one this runs in a thread."""

    @abstractmethod
    def encoder(self, request: R, key: Key, *, has_tools: bool) -> ResponseEncoder: ...

    async def accept(self, principal: Principal, body: bytes, report: Report) -> Serving:
        request = await to_thread_if_large(len(body), self.parse, body)
        report.model, report.stream = request.model, request.stream
        run_request = read_run_request(self._snapshot, principal, request, self._context)
        encoder = self.encoder(request, principal.key, has_tools=bool(run_request.agent.toolset.tools))
        responder = self.responder_for(encoder)
        return self.serve(Run(run_request, self._snapshot.services, encoder, responder, report), responder)
