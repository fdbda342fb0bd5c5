"""How much of a token or cost limit to set aside for a round.

A request with no `max_tokens` reserves what its key's answers from that model have taken. While this process has seen
few of them it adds a *margin*. The store also counts the margins, and a budget's whole reservations, in windows of
their own, so that any replica can tell a limit that is spent from one that is only held by rounds in flight.
"""

from collections.abc import Sequence

from msgspec import Struct

from gateway.limits.errors import unpriced
from gateway.limits.estimates import AnswerSizes, Estimate
from gateway.limits.prices import Prices, Tokens, cost_of
from gateway.limits.rules import Rule
from gateway.store.base import MAX_AMOUNT, Claim, Level

# Before the first answer, one is taken to be this many tokens long, or this share of the limit if that is less.
_FIRST_ANSWER, _FIRST_SHARE = 16_000, 0.1
# An answer of unknown length is let in while this share of the limit is left, so that a budget can be used up.
_LAST_SHARE = 0.02
_IN_FLIGHT_MS = 600_000  # how long the rounds of a replica that died count as being in flight


class Reservation(Struct, frozen=True):
    rule: Rule
    amount: int = 0
    needed: int = 0  # the part of `amount` that must fit for the round to start
    margin: int = 0  # the part of `amount` that is there only because few answers have been seen

    def claim(self) -> Claim:
        """The claim on the limit. It takes the whole amount, but is granted as soon as the needed part fits."""
        claim = self.rule.claim(self.amount)
        claim.size += min(self.amount - self.needed, self.rule.size)
        return claim

    def margin_claim(self, amount: int) -> Claim:
        """A claim on the count of this limit's margins, which refuses nothing."""
        return Claim(f"margin:{self.rule.name}", MAX_AMOUNT, min(self.rule.window_ms, _IN_FLIGHT_MS), amount)

    def fits_without(self, limit: Level, held: Level) -> bool:
        """Whether the round would fit the limit if what is `held` by rounds in flight were given back."""
        return limit.used - held.used + self.needed <= self.rule.size


def reserved_claim(rule: Rule, amount: int) -> Claim:
    """A claim on the count of a budget's reservations, which refuses nothing."""
    return Claim(f"reserved:{rule.name}", MAX_AMOUNT, _IN_FLIGHT_MS, amount)


def in_flight_claims(reservations: Sequence[Reservation], sign: int) -> list[Claim]:
    """Claims that add a round to the counts of margins and reservations, or with -1 take it off."""
    claims = []
    for each in reservations:
        if each.margin:
            claims.append(each.margin_claim(sign * each.margin))
        if each.rule.is_budget:
            claims.append(reserved_claim(each.rule, sign * each.amount))
    return claims


def reserve(rule: Rule, estimate: Estimate, targets: Sequence[str], prices: Prices, sizes: AnswerSizes) -> Reservation:
    """What a round reserves under one rule. Cost is reserved at the price of the most expensive target."""
    priced = []
    for target in targets if rule.kind == "cost" else ():
        if not (price := prices.of(target, estimate.input_tokens)):
            raise unpriced(rule, target)
        priced.append((target, price))

    def amount(output: float) -> int:
        prompt, answer = estimate.input_tokens, round(min(output * min(estimate.choices, MAX_AMOUNT), MAX_AMOUNT))
        if rule.kind == "tokens":
            return prompt + answer
        tokens = Tokens(prompt, answer, cache_write_1h=prompt if estimate.caches_for_an_hour else 0)
        return max([cost_of(tokens, target, price, estimate.tier) for target, price in priced])

    if estimate.max_output is not None:
        most = amount(estimate.max_output)
        return Reservation(rule, most, most)
    prompt = amount(0)
    room = max(0, rule.size - prompt)
    usual = min(amount(sizes.output) - prompt, room)
    cautious = sizes.uncertainty and min(amount(_FIRST_ANSWER) - prompt, rule.size * _FIRST_SHARE, room)
    answer = max(usual, int(cautious * sizes.uncertainty))
    return Reservation(rule, prompt + answer, prompt + min(usual, int(rule.size * _LAST_SHARE)), answer - usual)
