"""A gateway in this process that reaches only the models. Its store is temporary, and it has no limits or webhooks."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from gateway.api.compiled_config import compile_settings
from gateway.api.gateway import Gateway
from gateway.auth.grants import any_of
from gateway.auth.key import LOCAL_KEY, Key
from gateway.config.gateway import GatewayConfig
from gateway.config.keys import KeyConfig
from gateway.config.load import load
from gateway.config.settings import ConfigError, Settings
from gateway.config.store import StoreConfig
from gateway.evals.mock_tools import MockTool
from gateway.store.open import open_store
from gateway.telemetry import log
from gateway.transport.pool import Pool

# All that is taken from gateway.yaml. Any other field, and any that is added later, keeps its default.
_USED = {"upstreams", "models", "agents", "prices", "default_prices", "tool_search", "loop"}
_GRANTS = {"tools", "read_only", "models", "loop"}
_MCP_PATIENCE = 60


def load_for_eval(path: Path) -> Settings:
    """Raises ConfigError. Variables need values only for the models, and for MCP servers to list their tools."""
    try:
        return load(path)
    except ConfigError as error:
        settings, unset = load(path, offline=True), error.problems
    needed = [problem for problem in settings.sources[None].among(unset) if problem.field.partition(".")[0] in _USED]
    for service in settings.services:
        needed += settings.sources[service.service].among(unset) if service.mcp else []
    if needed:
        raise ConfigError(needed)
    return settings


def without_examples(settings: Settings, patterns: Sequence[str]) -> Settings:
    is_chosen, services = any_of(patterns), []
    for service in settings.services:
        bare = {n: tool.model_copy(update={"examples": []}) for n, tool in service.tools.items() if is_chosen(n)}
        services.append(service.model_copy(update={"tools": service.tools | bare}))
    return replace(settings, services=services)


def eval_key(config: GatewayConfig, name: str) -> Key:
    """The key that cases run as. It has the named key's grants, or all grants, and no limits."""
    granted = Key.resolve(name, config.keys[name], config).config if name else KeyConfig(tools=["*"])
    grants = {field: getattr(granted, field) for field in _GRANTS}
    return Key.resolve(LOCAL_KEY, KeyConfig(show_results=True).model_copy(update=grants), config)


@asynccontextmanager
async def sandbox(settings: Settings) -> AsyncIterator[Gateway]:
    """A started gateway whose tools are mocks. Raises ConfigError."""
    with TemporaryDirectory() as folder:
        used = {field: value for field, value in settings.config if field in _USED}
        store = StoreConfig(url=f"sqlite:///{folder}/state.db")
        settings = replace(settings, config=GatewayConfig(upstreams={}, store=store).model_copy(update=used))
        compiled = compile_settings(settings, pool := Pool())
        catalog = compiled.catalog
        catalog.tools = {name: MockTool(tool) for name, tool in catalog.tools.items()}
        gateway = Gateway(compiled, open_store(store), pool)
        if search := gateway.snapshot.semantic_search:  # wait for embeddings, so that all cases get the same tools
            search.timeout = settings.config.loop.timeout
        log.muted.add("write")  # or the log would tell of writes that were never made
        try:
            await catalog.start(_MCP_PATIENCE)  # the servers are asked only for their lists of tools
            yield gateway
        finally:
            await gateway.close()
            log.muted.discard("write")
