"""All that is built from one reading of the config. A run keeps the snapshot that it started with."""

from collections.abc import Callable

from gateway.agent.agents import Agents
from gateway.api.compiled_config import CompiledConfig
from gateway.auth.stored_keys import StoredKeys
from gateway.execution.services import Services
from gateway.runs.heartbeat import Heartbeat
from gateway.store.base import Store
from gateway.tools.search.semantic import OwnReport, SemanticSearch
from gateway.tools.toolset import Toolsets
from gateway.transport.pool import Pool


class Snapshot:
    def __init__(
        self,
        compiled: CompiledConfig,
        store: Store,
        pool: Pool,
        heartbeat: Heartbeat,
        current: Callable[[], Services],
        stored_keys: StoredKeys,
        own_report: OwnReport,
    ) -> None:
        self.settings = compiled.settings
        self.catalog = compiled.catalog
        self.router = compiled.router
        self.services = Services(compiled.settings, compiled.catalog, store, pool, heartbeat, current, stored_keys)
        self.keys = self.services.keys
        self.limits = self.services.limits
        config, route = compiled.settings.config, compiled.router.embeddings
        self.semantic_search = SemanticSearch(route, config, store, self.limits, own_report) if route else None
        self.toolsets = Toolsets(compiled.catalog, self.semantic_search)
        self.agents = Agents(config.agents, self.router, self.toolsets)
        self.transient_headers = frozenset(map(str.lower, config.transient_headers))
        self.users = 0  # requests under way
