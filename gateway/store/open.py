"""Opens the store that the config names."""

import os
from pathlib import Path

from gateway.config.store import StoreConfig
from gateway.store.base import Store
from gateway.store.sqlite import SqliteStore

_REDIS_SCHEMES = [f"{scheme}{topology}" for topology in ("", "+sentinel", "+cluster") for scheme in ("redis", "rediss")]


def open_store(config: StoreConfig | None) -> Store:
    """The store, which connects at its first operation. Raises ValueError for a malformed URL."""
    config = config or StoreConfig()
    if not config.url:
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        return SqliteStore(state / "toolway" / "state.db", config.prefix, config.max_content)
    if config.url.startswith("sqlite:///"):
        return SqliteStore(Path(config.url.removeprefix("sqlite:///")), config.prefix, config.max_content)
    if config.url.partition("://")[0] not in _REDIS_SCHEMES:
        raise ValueError(f"the URL must start with sqlite:///, {'://, '.join(_REDIS_SCHEMES)}://")
    # redis-py takes a sixth of a second to import.
    from gateway.store.redis import RedisStore
    from gateway.store.redis_url import link_to

    return RedisStore(link_to(config.url), config.prefix, config.max_content)
