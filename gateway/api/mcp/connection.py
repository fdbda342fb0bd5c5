"""One HTTP exchange as the SDK sees it, watched for whether a call's result reaches the client."""

import asyncio

from mcp_types import JSONRPCRequest
from starlette.types import Message, Receive, Send

from gateway.agent.request_task import RequestTask
from gateway.api.direct.run import DirectEncoder
from gateway.api.mcp.session import SESSION_HEADER, InboundSession
from gateway.core.errors import ApiError
from gateway.core.messages import ToolResult
from gateway.core.responder import Responder


class McpConnection(DirectEncoder, Responder):
    """The SDK's ASGI channel. It is also the encoder and responder of the run, which may outlive the handler."""

    def __init__(self, body: bytes, receive: Receive, send: Send, session: InboundSession | None) -> None:
        super().__init__()
        self.session = session
        self.changed = asyncio.Event()
        self.approval_id: str | None = None
        self.call_id = ""
        self.ending: ToolResult | ApiError | None = None
        self._result: ToolResult | None = None
        self._run: RequestTask | None = None
        self._request_body: bytes | None = body
        self._receive = receive
        self._send = send
        self._delivered: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    async def receive(self) -> Message:
        if self._request_body is not None:
            body, self._request_body = self._request_body, None
            return {"type": "http.request", "body": body}
        message = await self._receive()  # with the body read, only the disconnect can still come
        self.close()
        return message

    async def send(self, message: Message) -> None:
        if self._delivered.done() and message.get("more_body"):
            return  # a client that has cancelled takes a response for an error
        if self.session and self.session.is_new and message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], (SESSION_HEADER, self.session.id.encode())]
        await self._send(message)
        # A client may hang up as soon as it has the event with the result, before the stream ends.
        if self.ending and b'"result":' in message.get("body", b"") and not self._delivered.done():
            self._delivered.set_result(True)

    async def send_request(self, request: JSONRPCRequest) -> None:
        """Send the client a request in the open stream, which the SDK's stateless transport refuses to do."""
        event = f"event: message\r\ndata: {request.model_dump_json()}\r\n\r\n"
        await self._send({"type": "http.response.body", "body": event.encode(), "more_body": True})

    def attach(self, run: RequestTask) -> None:
        if self._delivered.done():
            run.client_left()
        else:
            self._run = run

    def close(self) -> None:
        """Note that nothing more can reach the client. A run whose result has not been sent is stopped."""
        run, self._run = self._run, None  # or a cycle would keep the run until a collection
        if not self._delivered.done():
            is_error = isinstance(self.ending, ApiError)  # which may have gone out as JSON-RPC's, with no result
            self._delivered.set_result(is_error)
            if run and not is_error:
                run.client_left()

    def show_running(self, approval_id: str | None) -> None:
        self.approval_id = approval_id
        self.changed.set()

    def show_result(self, call_id: str, result: ToolResult) -> None:
        self.call_id, self._result = call_id, result

    async def end(self, error: ApiError | None) -> bool:
        self.ending = error or self._result
        self.changed.set()
        delivered = await self._delivered
        if self.session:
            self.session.end_write()
        return delivered
