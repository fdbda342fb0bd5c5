"""Which limits apply to whom."""

import math
import time
from collections.abc import Iterable, Sequence

from msgspec import Struct, structs

from gateway.auth.key import Key
from gateway.auth.principal import Principal
from gateway.config.gateway import GatewayConfig
from gateway.config.limits import LimitsConfig
from gateway.config.service import CallLimits, ServiceConfig
from gateway.config.values import Rate
from gateway.core.digest import digest
from gateway.limits.calendar import calendar_of
from gateway.limits.prices import NANOS
from gateway.store.base import MAX_AMOUNT, Claim, Level

_LARGEST = MAX_AMOUNT // 2  # the largest size, so that used plus claimed is still exact in Lua
_SHORTEST_BUDGET_MS = 3_600_000


class Rule(Struct, frozen=True):
    """One limit of one scope. A monthly one is stored as a window that outlasts the month, and is named after it."""

    scope: str  # "gateway", "key helpdesk", ...
    kind: str  # the field of the config
    text: str  # the rate as the config writes it
    name: str  # its name in the store. That leaves out the size, so that a new size keeps what was counted
    size: int  # for cost, in billionths
    window_ms: int  # 0 for `concurrent`
    counts_rounds: bool  # True for tokens and cost, which each model round is charged
    timezone: str | None = None  # of a monthly rule
    month: str | None = None  # these two are set by `for_now`
    month_end: float = 0
    user: str | None = None

    @property
    def label(self) -> str:
        return f"{self.scope}: {self.kind} {self.text}"

    @property
    def is_budget(self) -> bool:
        """Whether it is a budget and not a rate limit: monthly, or on tokens or cost for an hour or more."""
        return bool(self.timezone) or (self.counts_rounds and self.window_ms >= _SHORTEST_BUDGET_MS)

    def claim(self, amount: int) -> Claim:
        return Claim(self.name, self.size, self.window_ms, min(amount, _LARGEST + 1))

    def shown(self, amount: int) -> float:
        return amount / NANOS if self.kind == "cost" else amount

    def standing(self, used: int) -> dict[str, object]:
        amounts = {"limit": self.size, "used": used, "remaining": max(0, self.size - used)}
        named = {"scope": self.scope, "kind": self.kind, "text": self.text}
        return named | {name: self.shown(amount) for name, amount in amounts.items()}


def for_now(rules: list[Rule]) -> list[Rule]:
    """The rules to charge at this moment, with each monthly one named after its month."""
    current = rules.copy()
    for at, rule in enumerate(rules):
        if rule.timezone:
            day = calendar_of(rule.timezone).day()
            current[at] = structs.replace(
                rule, name=f"{rule.name}:{day.month}", month=day.month, month_end=day.month_end
            )
    return current


def levels_of(rules: Sequence[Rule], levels: list[Level]) -> list[Level]:
    """The levels of `rules`, which come first in a verdict. A monthly one's waits are set to the end of the month."""
    for rule, level in zip(rules, levels, strict=False):
        if rule.month:
            level.reset_ms = max(1, math.ceil((rule.month_end - time.time()) * 1000))
            level.wait_ms = level.wait_ms and level.reset_ms
    return levels[: len(rules)]


class Rules:
    """A caller's rules, by when they are charged."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.all = list(rules)
        self.round = [rule for rule in self.all if rule.counts_rounds]
        self.admission = [rule for rule in self.all if rule.kind in ("requests", "concurrent")] + self.round
        self.resumption = [rule for rule in self.admission if rule.kind != "requests"]  # of a background run
        self.counts_cost = any(rule.kind == "cost" for rule in self.round)
        self.call = [rule for rule in self.all if rule.kind == "tool_calls"]


class KeyRules:
    def __init__(self, key: Key, config: GatewayConfig) -> None:
        self.key_config = key.config
        scopes = {"gateway": config.limits}
        if key.team in config.teams:
            scopes[f"team {key.team}"] = config.teams[key.team].limits
        scopes[f"key {key.name}"] = key.config.limits
        self.shared = Rules(rule for scope, each in scopes.items() for rule in _compile(scope, each, config.timezone))
        self._each_user = _compile(f"user of key {key.name}", key.config.user_limits, config.timezone)

    def of(self, caller: Principal) -> Rules:
        return Rules(self.shared.all + self.of_user(caller)) if self._each_user else self.shared

    def of_user(self, caller: Principal) -> list[Rule]:
        """The caller's `user_limits`. Requests that name no user share one set, so that they escape no limit."""
        who = digest(caller.user_id)
        return [structs.replace(rule, name=f"{rule.name}:{who}", user=caller.user) for rule in self._each_user]


def tool_rules(service: ServiceConfig, tool_name: str, timezone: str) -> list[Rule]:
    rules = _compile(f"service {service.service}", service.limits, timezone)
    if tool := service.tools.get(tool_name):
        rules += _compile(f"tool {tool_name}", tool.limits, timezone)
    return rules


def _compile(scope: str, limits: LimitsConfig | CallLimits, timezone: str) -> list[Rule]:
    rules: dict[str, Rule] = {}
    for kind, value in limits:
        rates = [Rate(value, 0, str(value))] if isinstance(value, int) else value or ()
        # Of two rates with one window, the smaller comes last and is kept.
        for rate in sorted(rates, key=lambda rate: -rate.amount):
            size = int(min(round(rate.amount * (NANOS if kind == "cost" else 1), 3), _LARGEST))
            window_ms = math.ceil(rate.window * 1000)
            name = f"{kind}:{'month' if rate.monthly else window_ms}:{scope}"
            counts_rounds, zone = kind in ("tokens", "cost"), timezone if rate.monthly else None
            rules[name] = Rule(scope, kind, rate.text, name, size, window_ms, counts_rounds, zone)
    return list(rules.values())
