"""A ToolExecutor outside any gateway, for `toolway call`."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from gateway.audit.trail import AuditTrail
from gateway.auth.key import LOCAL_KEY
from gateway.auth.principal import Principal
from gateway.config.limits import LimitsConfig
from gateway.config.settings import Settings
from gateway.execution.call import CallContext
from gateway.execution.executor import ToolExecutor
from gateway.execution.services import Services
from gateway.execution.standalone import UnstoredRun
from gateway.runs.heartbeat import Heartbeat
from gateway.store.open import open_store
from gateway.store.sqlite import SqliteStore
from gateway.telemetry.report import Report, new_request_id
from gateway.tools.catalog import Catalog
from gateway.transport.pool import Pool


@asynccontextmanager
async def local_executor(settings: Settings, principal: Principal) -> AsyncIterator[tuple[ToolExecutor, Catalog]]:
    """The executor and its tools. It applies no key's limits, and uses the config's store only for audit."""
    unlimited = {"keys": {}, "issuers": {}, "limits": LimitsConfig()}
    settings = replace(settings, config=settings.config.model_copy(update=unlimited))
    async with AsyncExitStack() as stack:
        store, pool = SqliteStore(Path(stack.enter_context(TemporaryDirectory())) / "state.db", "call"), Pool()
        heartbeat, catalog = Heartbeat(store), Catalog(settings, pool)
        for part in (pool, store, heartbeat, catalog):
            stack.push_async_callback(part.close)
        services: Services = Services(settings, catalog, store, pool, heartbeat, lambda: services)
        if any(tool.writes for tool in catalog.tools.values()):
            services.audit = AuditTrail(open_store(settings.config.store), settings, source="cli")
            stack.push_async_callback(services.audit.store.close)
        meter = services.limits.meter(Principal(services.keys.by_name[LOCAL_KEY]))
        context = CallContext(principal, UnstoredRun(services, principal), meter, Report(new_request_id()))
        yield ToolExecutor(services, context), catalog
