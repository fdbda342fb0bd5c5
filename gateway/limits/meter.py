"""Charges one request, its rounds and its tool calls to the limits that apply."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence

from gateway.config.service import ServiceConfig
from gateway.core.messages import Json
from gateway.limits.budgets import BudgetWatch
from gateway.limits.errors import RETRY_SOON_MS, limit_headers, over_limit, refusal
from gateway.limits.estimates import AnswerSizes, Estimate
from gateway.limits.leases import NO_SLOT, Slot
from gateway.limits.ledger import Ledger
from gateway.limits.prices import NANOS, Prices, Tokens, cost_of
from gateway.limits.reservation import Reservation, in_flight_claims, reserve, reserved_claim
from gateway.limits.rules import Rule, Rules, for_now, levels_of
from gateway.store.base import Claim, Level
from gateway.telemetry.report import Step

_FIRST_POLL, _SLOWEST_POLL = 0.01, 0.1  # seconds between the checks of a tool call that waits for room
_MARGIN_WAIT, _MARGIN_POLL = 30.0, 0.5  # how long a round waits for other rounds' margins, and how often it tries


class Meter:
    def __init__(
        self,
        rules: Rules,
        ledger: Ledger,
        prices: Prices,
        tool_rules: Callable[[ServiceConfig, str], list[Rule]],
        answer_sizes: Callable[[str], AnswerSizes],
        watch: BudgetWatch | None,
    ) -> None:
        self.counts_tokens = bool(rules.round)
        self.counts_cost = rules.counts_cost
        self.headers: dict[str, str] = {}
        self.answer_sizes = answer_sizes  # gives this key's averages for a route's first target
        self.is_resumed = False  # True for a background run that goes on: its request is not charged again
        self._rules = rules
        self._ledger = ledger
        self._prices = prices
        self._tool_rules = tool_rules
        self._watch = watch
        self._slots: list[Slot] = []
        self._closed = False
        # What has been reserved and used since the last settlement:
        self._reserved: Sequence[Reservation] = ()
        self._stamp = 0
        self._tokens = self._cost = 0

    async def admit(self, estimate: Estimate | None, targets: Sequence[str]) -> None:
        """Charge the request and take its slots. With an estimate, also reserve its first round."""
        await self._prices.loaded()
        if rules := self._rules.resumption if self.is_resumed else self._rules.admission:
            await self._charge(rules, estimate, targets)

    async def reserve(self, estimate: Estimate, targets: Sequence[str]) -> None:
        """Replace the last reservation with what was really used, and reserve the next round."""
        if self._rules.round:
            self.settle()
            await self._charge(self._rules.round, estimate, targets)

    def spent(self, target: str, tokens: Tokens, tier: Json | None = None) -> float:
        """Record what one request to a model used, and return its cost."""
        price = self._prices.of(target, tokens.input)
        cost = cost_of(tokens, target, price, tier or {}) if price else 0
        self._tokens += tokens.input + tokens.output
        self._cost += cost
        if self._closed:
            self.settle()
        return cost / NANOS

    def spent_in(self, step: Step, target: str, tokens: Tokens, tier: Json | None = None) -> None:
        """Record what was used against the limits, and in the step that feeds usage, the log and the metrics."""
        step.name = target
        step.cost += self.spent(target, tokens, tier)
        step.input_tokens += tokens.input
        step.output_tokens += tokens.output
        step.cached_tokens += tokens.cached

    async def admit_call(self, service: ServiceConfig, tool_name: str, write: bool, timeout: float) -> Slot:
        """Charge one tool call, waiting for room for up to `timeout`."""
        applying = self._rules.call + self._tool_rules(service, tool_name)
        if not applying:
            return NO_SLOT
        deadline, poll = time.monotonic() + timeout, _FIRST_POLL
        while True:
            rules = for_now(applying)
            claims = [rule.claim(1) for rule in rules]
            verdict, slot = await self._ledger.charge(claims, write=write)
            if self._watch:
                self._watch.check(rules)
            if verdict is None or verdict.granted:
                self._keep(slot)
                return slot
            refused = refusal(rules, claims, levels_of(rules, verdict.levels))
            wait, left = max(level.wait_ms for level in verdict.levels) / 1000, deadline - time.monotonic()
            if refused.retry_after is None or wait >= left:
                raise refused
            await asyncio.sleep(min(left, max(wait, poll * random.uniform(0.5, 1))))
            poll = min(poll * 2, _SLOWEST_POLL)

    def close(self) -> Awaitable[object] | None:
        """Settle, and free all slots. Awaiting the result, which never raises, lets the next request find them free."""
        self._closed = True
        self.settle()
        if not self._slots:
            return None
        freeing = [future for slot in self._slots if (future := slot.release())]
        return asyncio.gather(*freeing, return_exceptions=True) if freeing else None

    async def _charge(self, applying: list[Rule], estimate: Estimate | None, targets: Sequence[str]) -> None:
        """Reserve a round under the rules that count rounds, and charge 1 to the others, all or nothing."""
        deadline = time.monotonic() + _MARGIN_WAIT
        while True:
            rules, claims, reserved = for_now(applying), [], []
            for rule in rules:
                if rule.counts_rounds:
                    reserved.append(
                        reserve(rule, estimate, targets, self._prices, self.answer_sizes(targets[0]))
                        if estimate
                        else Reservation(rule)
                    )
                    claims.append(reserved[-1].claim())
                else:
                    claims.append(rule.claim(1))
            with_counts = claims + in_flight_claims(reserved, 1)
            verdict, slot = await self._ledger.charge(with_counts)
            if verdict is None:
                return None
            levels = levels_of(rules, verdict.levels)
            self.headers |= limit_headers(rules, levels)
            if verdict.granted:
                self._reserved, self._stamp = reserved, verdict.stamp
                if self._watch:
                    self._watch.check([rule for rule in rules if not rule.counts_rounds])
                return self._keep(slot)
            _shorten_waits(reserved, with_counts, verdict.levels)
            refused = refusal(rules, claims, levels)
            if self._watch and refused.status == 429:
                self._watch.check(rules, {each.rule.name: each.needed for each in reserved})
            full = [rule for rule, level in zip(rules, levels, strict=True) if level.wait_ms]
            only_tokens = refused.status == 429 and all(rule.counts_rounds for rule in full)
            if only_tokens and await self._fits_without_margins(reserved):
                if time.monotonic() < deadline:
                    await asyncio.sleep(_MARGIN_POLL * random.uniform(0.5, 1))
                    continue
                refused = over_limit(refused.rule)
            refused.headers |= self.headers
            raise refused

    async def _fits_without_margins(self, wanted: Sequence[Reservation]) -> bool:
        """Whether a refused round would fit if the rounds in flight took no more than answers usually do."""
        verdict, _ = await self._ledger.charge(
            [claim for each in wanted for claim in (each.rule.claim(0), each.margin_claim(0))]
        )
        return bool(verdict and all(map(Reservation.fits_without, wanted, verdict.levels[::2], verdict.levels[1::2])))

    def _keep(self, slot: Slot) -> None:
        if slot is not NO_SLOT:
            self._slots.append(slot)
        if self._closed:  # the request ended while the charge was under way
            self.close()

    def settle(self) -> None:
        """Replace the last reservation with what was really used. A round counts in the month in which it began."""
        changes = in_flight_claims(self._reserved, -1)
        reserved = self._reserved or list(map(Reservation, for_now(self._rules.round)))
        for each in reserved:
            if difference := (self._tokens if each.rule.kind == "tokens" else self._cost) - each.amount:
                changes.append(each.rule.claim(difference))
        if changes:
            self._ledger.store.settle(changes, self._stamp)
        if self._watch and self._tokens:
            self._watch.check([each.rule for each in reserved])
        self._reserved, self._tokens, self._cost = (), 0, 0


def _shorten_waits(wanted: list[Reservation], claims: list[Claim], levels: list[Level]) -> None:
    """A budget that is full only of reservations may have room as soon as a round ends, long before its window does."""
    by_name = {claim.name: level for claim, level in zip(claims, levels, strict=True)}
    for each in wanted:
        limit = by_name[each.rule.name]
        if each.rule.is_budget and each.fits_without(limit, by_name[reserved_claim(each.rule, 0).name]):
            limit.wait_ms = min(limit.wait_ms, RETRY_SOON_MS)
