"""The embeddings endpoint: one round, passed through."""

from gateway.agent.request_task import RequestTask
from gateway.api.chat.request import SHAPES
from gateway.api.model_endpoint import Endpoint, Serving
from gateway.api.model_request import ModelRequest
from gateway.api.responder import PlainResponder
from gateway.api.snapshot import Snapshot
from gateway.auth.principal import Principal
from gateway.core.encoder import ResponseBody
from gateway.core.errors import ApiError
from gateway.core.threads import to_thread_if_large
from gateway.limits import Estimate, Tokens, estimate_tokens
from gateway.providers.embedding import embed
from gateway.telemetry.report import Report


class EmbeddingsEndpoint(Endpoint):
    operation = "embeddings"

    async def accept(self, principal: Principal, body: bytes, report: Report) -> Serving:
        request = await to_thread_if_large(len(body), ModelRequest, body, SHAPES, self._path_params.get("deployment"))
        report.model = request.model
        principal.key.require_model(request.model)
        if request.model in self._snapshot.agents.configs:
            raise ApiError(400, f"{request.model!r} is an agent, which can only be asked for an answer.", param="model")
        responder = self.responder_for(ResponseBody())
        task = _Embedding(self._snapshot, principal.for_user(request.user), request, responder, report)
        return self.serve(task, responder)


class _Embedding(RequestTask):
    def __init__(
        self, snapshot: Snapshot, principal: Principal, request: ModelRequest, responder: PlainResponder, report: Report
    ) -> None:
        self._request = request
        self._route = snapshot.router.route(request.model)
        self._response = responder.response
        super().__init__(principal, snapshot.limits.meter(principal), responder, report)

    async def _work(self) -> None:
        estimated = Tokens(estimate_tokens(self._request.body))
        await self._meter.admit(Estimate(estimated.input, 0), self._route.targets)
        self._response.headers.update(self._meter.headers)
        _, self._response.body = await embed(self._route, self._request.fields, estimated, self._meter, self._report, 1)
