"""The endpoints for messages and for counting their tokens."""

import msgspec
from starlette.datastructures import Headers

from gateway.agent.counting import count_tokens
from gateway.api.messages.encoder import MessagesEncoder
from gateway.api.messages.request import MessagesRequest
from gateway.api.messages.stream_encoder import MessagesStreamEncoder
from gateway.api.model_endpoint import RunEndpoint, Serving
from gateway.api.responder import send_whole
from gateway.api.run_request import read_run_request
from gateway.auth.key import Key
from gateway.auth.principal import Principal
from gateway.core.threads import to_thread_if_large
from gateway.telemetry.report import Report
from gateway.wire.errors import anthropic_error


class MessagesEndpoint(RunEndpoint[MessagesRequest]):
    error_shape = staticmethod(anthropic_error)

    def parse(self, body: bytes) -> MessagesRequest:
        return MessagesRequest(body, Headers(scope=self._scope))

    def encoder(self, request: MessagesRequest, key: Key, *, has_tools: bool) -> MessagesEncoder:
        for model in request.other_models:
            key.require_model(model)
        encoder = (MessagesStreamEncoder if request.stream else MessagesEncoder)(request, has_tools)
        encoder.headers["request-id"] = self._context.id
        return encoder


class CountTokensEndpoint(MessagesEndpoint):
    """Counts a request's tokens. No model runs, so nothing is charged."""

    async def accept(self, principal: Principal, body: bytes, report: Report) -> Serving:
        request = await to_thread_if_large(len(body), self.parse, body)
        report.model = request.model
        run_request = read_run_request(self._snapshot, principal, request, self._context)
        tokens = await count_tokens(run_request, self._snapshot.services)
        headers = {"x-request-id": report.request_id}
        return send_whole(self._context.send, 200, headers, msgspec.json.encode({"input_tokens": tokens}))
