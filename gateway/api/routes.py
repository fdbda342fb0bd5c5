"""The route table: every path that the gateway serves."""

from fastapi import APIRouter
from starlette.routing import Route

from gateway.api import resource_metadata
from gateway.api.admin import approvals, audit, keys, routes, usage
from gateway.api.chat.embedding import EmbeddingsEndpoint
from gateway.api.chat.endpoint import ChatEndpoint
from gateway.api.console import routes as console
from gateway.api.direct.endpoint import DirectEndpoint
from gateway.api.mcp.endpoint import McpEndpoint
from gateway.api.messages.endpoint import CountTokensEndpoint, MessagesEndpoint
from gateway.api.responses import routes as responses
from gateway.api.responses.endpoint import ResponsesEndpoint

SERVED = (
    "POST /v1/chat/completions, /v1/responses, /v1/messages, /v1/embeddings, /v1/tools/NAME and /mcp, "
    "and GET /v1/models, /v1/tools, /v1/usage, /v1/keys, /v1/approvals and /v1/audit"
)

_PREFIXES = ("/v1", "")  # clients differ in whether their base URL has the version
_OPENAI_PREFIXES = (*_PREFIXES, "/openai/v1", "/openai")  # and Azure's clients add these
_AZURE_DEPLOYMENT = "/openai/deployments/{deployment:path}"


def add_routes(table: APIRouter) -> None:
    """Routes are tried in order, so the busiest come first. Those through which tokens flow are raw ASGI."""
    for slash in ("", "/"):  # a redirect would make the client send its body again
        for prefix in (*_OPENAI_PREFIXES, _AZURE_DEPLOYMENT):
            for path, endpoint in (("chat/completions", ChatEndpoint), ("embeddings", EmbeddingsEndpoint)):
                table.routes.append(Route(f"{prefix}/{path}{slash}", endpoint, methods=["POST"]))
        table.routes += [
            Route(f"{at}/responses{slash}", ResponsesEndpoint, methods=["POST"]) for at in _OPENAI_PREFIXES
        ]
        for prefix in _PREFIXES:
            table.routes.append(Route(f"{prefix}/messages{slash}", MessagesEndpoint, methods=["POST"]))
            table.routes.append(Route(f"{prefix}/messages/count_tokens{slash}", CountTokensEndpoint, methods=["POST"]))
        table.routes.append(Route(f"/mcp{slash}", McpEndpoint, methods=["POST"]))
        table.routes += [Route(f"{at}/tools/{{name}}{slash}", DirectEndpoint, methods=["POST"]) for at in _PREFIXES]
    table.include_router(routes.health)
    table.include_router(resource_metadata.router)
    for prefix in _OPENAI_PREFIXES:
        table.include_router(routes.listings, prefix=prefix)
        table.include_router(responses.router, prefix=prefix)
    for prefix in _PREFIXES:
        for module in (usage, keys, audit, approvals):
            table.include_router(module.router, prefix=prefix)
    table.include_router(console.router)
