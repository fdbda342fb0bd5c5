"""Providers' list prices in USD, from the `genai-prices` package. This module is slow to import."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache, lru_cache

from genai_prices import types
from genai_prices.data import providers

from gateway.config.limits import Price

_DATE = re.compile(r"[-@](\d{8}|\d{4}-\d\d-\d\d)$")
_FIELDS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}


class PriceList:
    def __init__(self, provider: types.Provider) -> None:
        self._by_name: dict[str, list[types.ModelInfo]] = {}
        for model in provider.models:
            for name in {model.id.lower(), *_names_in(model.match)}:
                self._by_name.setdefault(name, []).append(model)
        self._models = provider.models
        self._find = lru_cache(1024)(self._exact_match)

    def price(self, model_name: str, input_tokens: int) -> Price | None:
        """The model's price at this moment and for a prompt of this length, or None if it is not listed."""
        name = model_name.lower().removeprefix("models/")  # as Gemini lists its models
        is_listed = name in self._by_name or _DATE.sub("", name) in self._by_name
        if not (is_listed and (model := self._find(name))):
            return None
        listed = vars(model.get_prices(datetime.now(UTC)))
        if listed and not listed.get("input_mtok") and not listed.get("output_mtok"):
            return None if any(listed.values()) else Price(input=0, output=0)  # priced by the page or minute, or free
        found = {
            field: _rate(listed[key], input_tokens) for field, key in _FIELDS.items() if listed.get(key) is not None
        }
        plain = found.get("input", 0)
        return Price.model_validate({"input": plain, "output": 0, "cache_write": plain} | found)

    def _exact_match(self, name: str) -> types.ModelInfo | None:
        """The package would give `gpt-4o-my-tuning` the price of `gpt-4o`. Here only a date may follow a name."""
        model = next((model for model in self._models if model.is_match(name)), None)
        named = self._by_name.get(name) or self._by_name[_DATE.sub("", name)]
        return model if any(model is each for each in named) else None


@cache
def price_list(provider_id: str | None, base_url: str) -> PriceList | None:
    """The price list of the provider with this id or, with no id, of the one at this address."""
    for provider in providers:
        if provider.id == provider_id if provider_id else re.match(provider.api_pattern, base_url):
            return PriceList(provider)
    return None


def _names_in(clause: object) -> Iterator[str]:
    match clause:
        case types.ClauseEquals(name) | types.ClauseStartsWith(name) | types.ClauseContains(name):
            yield name.lower()
        case types.ClauseOr(parts) | types.ClauseAnd(parts):
            for part in parts:
                yield from _names_in(part)


def _rate(listed: object, input_tokens: int) -> float:
    if isinstance(listed, types.TieredPrices):
        listed = next((tier.price for tier in reversed(listed.tiers) if input_tokens > tier.start), listed.base)
    return float(str(listed))
