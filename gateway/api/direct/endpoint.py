"""`POST /v1/tools/NAME`."""

import codecs

from msgspec import Raw, Struct

from gateway.api.direct.request import DirectRequest, direct_tools, find_tool
from gateway.api.direct.run import DirectEncoder, DirectRun
from gateway.api.model_endpoint import Endpoint, Serving
from gateway.api.run_request import header_text, valid_idempotency_key
from gateway.auth.principal import Principal
from gateway.core.reading import read_json, require_utf8
from gateway.telemetry.report import Report


class _Body(Struct, forbid_unknown_fields=True):
    arguments: Raw = Raw(b"{}")
    user: str | None = None


class DirectEndpoint(Endpoint):
    operation = "tool"

    async def accept(self, principal: Principal, body: bytes, report: Report) -> Serving:
        context, toolset = self._context, direct_tools(self._snapshot, principal.key)
        tool = find_tool(toolset, self._path_params["name"])
        require_utf8(body)
        fields: _Body = read_json(body.removeprefix(codecs.BOM_UTF8) or b"{}", _Body)
        request = DirectRequest(
            context.caller(principal, fields.user, toolset.caller_headers),
            tool,
            "{}" if fields.arguments == Raw(b"null") else bytes(fields.arguments).decode(),
            valid_idempotency_key(header_text(context.headers, b"idempotency-key")),
        )
        responder = self.responder_for(encoder := DirectEncoder())
        return self.serve(DirectRun(request, self._snapshot.services, encoder, responder, report), responder)
