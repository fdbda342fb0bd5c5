"""`POST /v1/responses`."""

from gateway.api.model_endpoint import Endpoint, Serving
from gateway.api.responses.background.submit import Submitter
from gateway.api.responses.encoder import ResponsesEncoder, ResponsesStreamEncoder
from gateway.api.responses.request import ResponsesRequest
from gateway.api.responses.run import ResponsesRun, prepare_run
from gateway.auth.principal import Principal
from gateway.core.threads import to_thread_if_large
from gateway.telemetry.report import Report


class ResponsesEndpoint(Endpoint):
    operation = "chat"

    async def accept(self, principal: Principal, body: bytes, report: Report) -> Serving:
        context, services = self._context, self._snapshot.services
        request = await to_thread_if_large(len(body), ResponsesRequest, body, context.headers)
        report.model, report.stream = request.model, request.wants_stream
        run_request = await prepare_run(self._snapshot, principal, request, context)
        if request.is_background:
            submitter = Submitter(context, services, request, run_request)
            if first_run := await submitter.accept(report):
                self.start(first_run)
            return submitter.answer(self._scope, self._receive)
        has_tools = bool(run_request.agent.toolset.tools)
        encoder = (ResponsesStreamEncoder if request.stream else ResponsesEncoder)(request, has_tools)
        responder = self.responder_for(encoder)
        return self.serve(ResponsesRun(run_request, services, encoder, responder, report), responder)
