"""Raises an alert when a budget is nearly used, and when it is used up. What is only reserved does not count."""

import time
from asyncio import Future
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from gateway.core.messages import Json
from gateway.limits.reservation import reserved_claim
from gateway.limits.rules import Rule
from gateway.store.base import Store, Verdict

WARN_AT = 0.8
_MAX_RECENT, _RECENT_FOR = 10_000, 60.0  # how many alerts a worker remembers having raised, and for how many seconds

# Queues an alert, given its name, type and data, and the seconds for which to drop further alerts of that name.
Announce = Callable[[str, str, Json, float], Future[object]]


class BudgetWatch:
    def __init__(self, store: Store, announce: Announce) -> None:
        self._store = store
        self._announce = announce
        self._announced: dict[str, float] = {}

    def check(self, rules: Sequence[Rule], refused: Mapping[str, int] | None = None) -> None:
        """Check the budgets among `rules`, in the background. `refused` has what a refused round needed of each."""
        if budgets := [rule for rule in rules if rule.is_budget]:
            reading = self._store.charge(
                [claim for rule in budgets for claim in (rule.claim(0), reserved_claim(rule, 0))]
            )
            reading.add_done_callback(partial(self._alert_if_due, budgets, refused or {}))

    def _alert_if_due(self, budgets: list[Rule], refused: Mapping[str, int], reading: Future[Verdict]) -> None:
        if reading.cancelled() or reading.exception():
            return  # the next request checks again
        levels = reading.result().levels
        for rule, level, reserved in zip(budgets, levels[::2], levels[1::2], strict=True):
            used = level.used - reserved.used
            if used >= rule.size * WARN_AT:
                self._alert("budget.warning", rule, used)
                if used + refused.get(rule.name, 1) > rule.size:
                    self._alert("budget.exhausted", rule, used)

    def _alert(self, event_type: str, rule: Rule, used: int) -> None:
        name, now = f"{event_type}:{rule.size}:{rule.name}", time.monotonic()
        if self._announced.get(name, 0) > now:
            return
        if len(self._announced) >= _MAX_RECENT:
            self._announced.clear()
        self._announced[name] = now + _RECENT_FOR
        data = rule.standing(used) | {"user": rule.user, "month": rule.month}
        stored = self._announce(name, event_type, data, rule.window_ms / 1000)
        stored.add_done_callback(partial(self._forget_if_failed, name))

    def _forget_if_failed(self, name: str, stored: Future[object]) -> None:
        if stored.cancelled() or stored.exception():
            self._announced.pop(name, None)
