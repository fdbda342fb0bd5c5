"""Reads the token counts in a provider's `usage`, and prices them."""

import asyncio
import logging
import re
from collections.abc import Callable

from msgspec import Struct

from gateway.config.gateway import GatewayConfig
from gateway.config.limits import Price
from gateway.core.messages import Json

NANOS = 10**9  # money is added up in whole billionths

_MOST_TOKENS = 10**9
# Multiples of the standard price, from OpenAI's and Anthropic's price lists, for what `prices` leaves out.
_CACHE_WRITE, _CACHE_WRITE_1H, _FAST = 1.25, 2.0, 2.0
_FAST_BY_MODEL = ((re.compile(r"gpt-5\.5"), 2.5), (re.compile(r"claude-opus-4[-.][67]"), 6.0))
_PREPAID_PRIORITY = re.compile(r"[^/]*/claude")  # Anthropic's priority tier is capacity bought ahead, not a premium

# The profiles that name a provider, with its id in the price lists. Other upstreams are known by their address.
_PROVIDERS = {name: name for name in ("openai", "anthropic", "deepseek", "mistral", "groq", "openrouter")} | {
    "gemini": "google",
    "kimi": "moonshotai",
}


class Prices:
    """The configured prices, with list prices as the fallback. Those are slow to load, so a thread loads them."""

    def __init__(self, config: GatewayConfig) -> None:
        self._configured = config.prices
        wanted = not config.prices if config.default_prices is None else config.default_prices
        self._unloaded = {
            name: (_PROVIDERS.get(upstream.profile or ""), upstream.base_url)
            for name, upstream in config.upstreams.items()
            if wanted and (upstream.profile in _PROVIDERS or upstream.base_url.startswith("https://"))
        }
        self._listed: dict[str, Callable[[str, int], Price | None]] = {}  # by upstream
        self._loading: asyncio.Future[None] | None = None

    def of(self, target: str, input_tokens: int) -> Price | None:
        if price := self._configured.get(target):
            return price
        upstream, _, model = target.partition("/")
        return self._listed[upstream](model, input_tokens) if upstream in self._listed else None

    def start_loading(self) -> None:
        if self._unloaded and not self._loading:
            self._loading = asyncio.get_running_loop().run_in_executor(None, self._load)

    async def loaded(self) -> None:
        """Wait until the list prices are loaded, so that a worker's first requests do not go uncharged."""
        if self._unloaded:
            self.start_loading()
            assert self._loading
            await asyncio.shield(self._loading)

    def _load(self) -> None:
        try:
            from gateway.limits.list_prices import price_list

            lists = {name: price_list(*provider) for name, provider in self._unloaded.items()}
            self._listed = {name: found.price for name, found in lists.items() if found}
        except Exception:  # requests are still served, except under a cost limit
            logging.getLogger("toolway").exception("The list prices could not be loaded")
        self._unloaded = {}


class Tokens(Struct, frozen=True):
    """What a provider bills for one request."""

    input: int
    output: int = 0  # with reasoning
    cached: int = 0  # these three are separate parts of `input`
    cache_write: int = 0
    cache_write_1h: int = 0

    @classmethod
    def from_usage(cls, usage: Json) -> "Tokens":
        """Read a `usage` in OpenAI's shape. `checked_usage` has validated all of it but the cache writes."""
        prompt = min(usage["prompt_tokens"], _MOST_TOKENS)
        # Some providers count reasoning in the total only.
        output = min(max(usage.get("completion_tokens", 0), (usage.get("total_tokens") or 0) - prompt), _MOST_TOKENS)
        if not (details := usage.get("prompt_tokens_details")):
            return cls(prompt, output)
        cached = min(_count(details, "cached_tokens"), prompt)
        for_an_hour = min(_count(details, "cache_write_1h_tokens"), prompt - cached)
        written = min(_count(details, "cache_write_tokens"), prompt - cached)
        return cls(prompt, output, cached, max(0, written - for_an_hour), for_an_hour)


def cost_of(tokens: Tokens, target: str, price: Price, tier: Json) -> int:
    """The cost in billionths. `tier` may hold OpenAI's `service_tier` and Anthropic's `speed`."""
    per_million = (
        (tokens.input - tokens.cached - tokens.cache_write - tokens.cache_write_1h) * price.input
        + tokens.cached * _or(price.cached_input, price.input)
        + tokens.cache_write * _or(price.cache_write, price.input * _CACHE_WRITE)
        + tokens.cache_write_1h * _or(price.cache_write_1h, price.input * _CACHE_WRITE_1H)
        + tokens.output * price.output
    )
    priority = tier.get("service_tier") in ("priority", "fast") and not _PREPAID_PRIORITY.match(target)
    if priority or tier.get("speed") == "fast":
        listed = next((multiple for model, multiple in _FAST_BY_MODEL if model.search(target)), _FAST)
        per_million *= _or(price.fast_multiplier, listed)
    return round(per_million * (NANOS // 10**6))


def _or(configured: float | None, default: float) -> float:
    return default if configured is None else configured


def _count(usage: Json, field: str) -> int:
    value = usage.get(field)
    return int(min(value, _MOST_TOKENS)) if isinstance(value, int | float) and value > 0 else 0
