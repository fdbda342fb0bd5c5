"""The ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import APIRouter
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.asyncexitstack import AsyncExitStackMiddleware
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from gateway.agent.endings import as_api_error
from gateway.api.access import CONTEXT, RequestContext, refuse_web_pages
from gateway.api.gateway import Gateway
from gateway.api.responses.background.worker import JobWorker
from gateway.api.routes import SERVED, add_routes
from gateway.auth.authenticator import Authenticator
from gateway.core.errors import ApiError
from gateway.server.last_good import LastGood
from gateway.server.reload import Reloader
from gateway.store.open import open_store
from gateway.transport.pool import Pool
from gateway.wire.errors import error_shape_for


class App:
    """FastAPI's router without its usual middleware, each layer of which would wrap the sending of every token."""

    def __init__(self, gateway: Gateway, reloader: Reloader) -> None:
        self.gateway = gateway
        self._reloader = reloader
        self._authenticator = Authenticator(gateway.pool, gateway.store)
        table = APIRouter(lifespan=self._lifespan)
        add_routes(table)
        self._route = AsyncExitStackMiddleware(table)  # FastAPI's endpoints need it, and it does not wrap `send`

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self  # with this, the router raises its 404 and 405, and does not send them as plain text
        if scope["type"] != "http":
            return await self._route(scope, receive, send)
        context = scope[CONTEXT] = RequestContext(self.gateway, self._authenticator, scope, send)
        try:
            if not self.gateway.snapshot.keys.required:
                refuse_web_pages(scope["method"], context.headers)
            return await self._route(scope, receive, context.send_with_id)
        except Exception as failure:
            if context.started:
                raise
            context.error_shape = error_shape_for(scope["path"])
            return await context.send_error(_explain(failure, scope))
        finally:
            del scope[CONTEXT]  # `send` refers to the scope, and a cycle would wait for the collector

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        await self.gateway.start()
        self._reloader.start()
        (jobs := JobWorker(self.gateway)).start()
        yield
        await jobs.close()
        await self.gateway.runs.end_all()
        await self._reloader.close()
        await self.gateway.close()


def create_app(config: Path | LastGood, *, public: bool = False) -> App:
    """Starts from gateway.yaml, or from the versions that a supervisor holds. `public`: not only on loopback."""
    pool = Pool()
    if isinstance(config, LastGood):
        config.read_keys()
        files, compiled = config, config.compile(pool, always=True)
        assert compiled
    else:
        files, compiled = LastGood.load(config, pool, public=public)
    gateway = Gateway(files.with_keys(compiled), open_store(compiled.settings.config.store), pool)
    return App(gateway, Reloader(gateway, files, compiled))


def _explain(failure: Exception, scope: Scope) -> ApiError:
    if isinstance(failure, HTTPException):
        message = f"{scope['method']} {scope['path'][:200]} is not served. This gateway serves {SERVED}."
        return ApiError(failure.status_code, message, code="unknown_url", headers=dict(failure.headers or {}))
    if isinstance(failure, RequestValidationError):
        first = failure.errors()[0]
        name = next(part for part in reversed(first["loc"]) if isinstance(part, str))  # not a list's index
        return ApiError(400, f"'{name}' is not valid: {first['msg']}.", param=name)
    return as_api_error(failure)
