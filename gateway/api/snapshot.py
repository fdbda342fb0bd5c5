"""All that is built from one reading of the config. A run keeps the snapshot that it started with."""

from collections.abc import Iterator
from contextlib import contextmanager

from gateway.agent.agents import Agents
from gateway.api.compiled_config import CompiledConfig
from gateway.execution.services import Services
from gateway.tools.search.semantic import OwnReport, SemanticSearch
from gateway.tools.toolset import Toolsets


class Snapshot:
    def __init__(self, compiled: CompiledConfig, services: Services, own_report: OwnReport) -> None:
        self.settings = compiled.settings
        self.catalog = compiled.catalog
        self.router = compiled.router
        self.services = services
        self.keys = services.keys
        self.limits = services.limits
        config, route = compiled.settings.config, compiled.router.embeddings
        self.semantic_search = SemanticSearch(route, config, services.store, self.limits, own_report) if route else None
        self.toolsets = Toolsets(compiled.catalog, self.semantic_search)
        self.agents = Agents(config.agents, self.router, self.toolsets)
        self.transient_headers = frozenset(map(str.lower, config.transient_headers))
        self.users = 0  # the requests and workers that use it. After a reload it is closed once there are none

    @contextmanager
    def in_use(self) -> Iterator[Services]:
        self.users += 1
        try:
            yield self.services
        finally:
            self.users -= 1
