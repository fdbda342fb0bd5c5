"""The limits of one version of the config: makes each request's meter, and reports how full the limits are."""

import asyncio
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import islice

from gateway.auth.key import Key
from gateway.auth.principal import Principal
from gateway.config.gateway import GatewayConfig
from gateway.config.service import ServiceConfig
from gateway.core.messages import Json
from gateway.limits.budgets import Announce, BudgetWatch
from gateway.limits.estimates import AnswerSizes
from gateway.limits.ledger import Ledger
from gateway.limits.meter import Meter
from gateway.limits.prices import Prices
from gateway.limits.rules import KeyRules, Rule, for_now, levels_of, tool_rules
from gateway.store.base import Store

_MODELS_PER_KEY = 100  # models whose answer sizes are kept. It is bounded since clients choose the names
_KEYS_AT_ONCE = 500  # keys whose limits are read together, so that a large report does not hold up requests


class Limits:
    def __init__(self, config: GatewayConfig, store: Store, announce: Announce | None = None) -> None:
        self.prices = Prices(config)
        self._config = config
        self._ledger = Ledger(store, fail_open=config.store is not None and config.store.on_error == "allow")
        self._watch = BudgetWatch(store, announce) if announce and config.alerts.webhook else None
        # Filled on first use, since keys also come and go at run time.
        self._by_key: dict[str, tuple[KeyRules, Callable[[str], AnswerSizes]]] = {}
        self._by_tool: dict[tuple[str, str], list[Rule]] = {}

    def meter(self, caller: Principal) -> Meter:
        rules, answer_sizes = self._of(caller.key)
        return Meter(rules.of(caller), self._ledger, self.prices, self._tool_rules, answer_sizes, self._watch)

    async def standing(self, keys: Iterable[Key]) -> list[Json]:
        """What is used of each limit of these keys, their teams and the gateway. Raises StoreError."""
        rows: dict[Rule, Json] = {}
        remaining = iter(keys)
        while some := list(islice(remaining, _KEYS_AT_ONCE)):
            rules = list(dict.fromkeys(rule for key in some for rule in self._of(key)[0].shared.all))
            rows.update(zip(rules, await self._read(rules), strict=True))
            await asyncio.sleep(0)  # keys with no limits take time too
        return list(rows.values())

    async def user_standing(self, caller: Principal) -> list[Json]:
        """What is used of each of the caller's `user_limits`. Raises StoreError."""
        return await self._read(self._of(caller.key)[0].of_user(caller))

    async def _read(self, rules: list[Rule]) -> list[Json]:
        if not rules:
            return []
        rules = for_now(rules)
        verdict = await self._ledger.store.charge([rule.claim(0) for rule in rules])
        levels = zip(rules, levels_of(rules, verdict.levels), strict=True)
        return [rule.standing(level.used) | {"reset": level.reset_ms / 1000} for rule, level in levels]

    def _of(self, key: Key) -> tuple[KeyRules, Callable[[str], AnswerSizes]]:
        found = self._by_key.get(key.name)
        if not found or found[0].key_config is not key.config:
            answer_sizes = found[1] if found else lru_cache(_MODELS_PER_KEY)(lambda _target: AnswerSizes())
            found = self._by_key[key.name] = KeyRules(key, self._config), answer_sizes
        return found

    def _tool_rules(self, service: ServiceConfig, tool_name: str) -> list[Rule]:
        name = (service.service, tool_name)
        if name not in self._by_tool:
            self._by_tool[name] = tool_rules(service, tool_name, self._config.timezone)
        return self._by_tool[name]
