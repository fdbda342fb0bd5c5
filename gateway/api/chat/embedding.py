"""The embeddings endpoint: one round, passed through."""

from gateway.agent.request_task import RequestTask
from gateway.api.chat.request import SHAPES
from gateway.api.model_endpoint import ModelEndpoint
from gateway.api.model_request import ModelRequest
from gateway.api.responder import PlainResponder
from gateway.api.run_request import route_for
from gateway.auth.principal import Principal
from gateway.core.encoder import ResponseBody
from gateway.core.responder import Responder
from gateway.core.threads import to_thread_if_large
from gateway.limits import Estimate, Meter, Tokens, estimate_tokens
from gateway.providers.embedding import embed
from gateway.providers.router import Route
from gateway.telemetry.report import Report


class EmbeddingsEndpoint(ModelEndpoint):
    operation = "embeddings"

    async def make_task(self, principal: Principal, body: bytes, report: Report) -> tuple[RequestTask, PlainResponder]:
        request = await to_thread_if_large(len(body), ModelRequest, body, SHAPES, self._path_params.get("deployment"))
        report.model = request.model
        principal, route = principal.for_user(request.user), route_for(self._snapshot, principal.key, request.model)
        response, meter = ResponseBody(), self._snapshot.limits.meter(principal)
        responder = self.responder_for(response)
        return _Embedding(request, principal, route, meter, response, responder, report), responder


class _Embedding(RequestTask):
    def __init__(
        self,
        request: ModelRequest,
        principal: Principal,
        route: Route,
        meter: Meter,
        body: ResponseBody,
        responder: Responder,
        report: Report,
    ) -> None:
        super().__init__(principal, meter, responder, report)
        self._request = request
        self._route = route
        self._body = body

    async def _work(self) -> None:
        estimated = Tokens(estimate_tokens(self._request.body))
        await self._meter.admit(Estimate(estimated.input, 0), self._route.targets)
        self._body.headers.update(self._meter.headers)
        _, self._body.body = await embed(self._route, self._request.fields, estimated, self._meter, self._report, 1)
