"""The errors and headers that tell a client about its limits."""

import math
from collections.abc import Sequence

from gateway.core.errors import ApiError
from gateway.limits.rules import Rule
from gateway.store.base import Claim, Level

STORE_UNAVAILABLE = "store_unavailable"
RETRY_SOON_MS = 1000  # the wait to suggest when room comes free only as other requests end
_HEADERS = {
    kind: [f"x-ratelimit-{part}-{kind}" for part in ("limit", "remaining", "reset")] for kind in ("requests", "tokens")
}


class OverLimit(ApiError):
    """A refusal by a limit. `retry_after` is in seconds, and None where waiting cannot help."""

    def __init__(self, rule: Rule, status: int, code: str, message: str, wait_ms: int | None = None) -> None:
        headers = {"x-should-retry": "false"}
        if wait_ms is not None:
            headers = {"retry-after": str(math.ceil(wait_ms / 1000)), "retry-after-ms": str(wait_ms)}
        super().__init__(status, message, code=code, headers=headers)
        self.rule = rule
        self.limit = rule.label
        self.retry_after = None if wait_ms is None else wait_ms / 1000


def refusal(rules: Sequence[Rule], claims: Sequence[Claim], levels: Sequence[Level]) -> OverLimit:
    """The error for a refused charge. Of the limits that are full, it names the one that stays full longest."""
    for rule, claim in zip(rules, claims, strict=True):
        if claim.amount > claim.size:
            message = f"This can never fit the limit '{rule.label}'"
            if rule.size and rule.counts_rounds:
                message += f": it needs about {rule.shown(claim.amount)}. Shorten the input or lower max_tokens"
            return OverLimit(rule, 400, "exceeds_limit", f"{message}.")
    rule, claim, level = max(zip(rules, claims, levels, strict=True), key=lambda each: each[2].wait_ms)
    need = ""
    if rule.counts_rounds and claim.amount:
        left = max(0, rule.size - level.used)
        need = f": this needs about {rule.shown(claim.amount):.10g}, and {rule.shown(left):.10g} is left"
    return over_limit(rule, level.wait_ms if rule.window_ms else RETRY_SOON_MS, need)


def over_limit(rule: Rule, wait_ms: int = RETRY_SOON_MS, need: str = "") -> OverLimit:
    message = f"The limit '{rule.label}' is reached{need}. Try again in {_duration(wait_ms)}."
    return OverLimit(rule, 429, "rate_limit_exceeded", message, wait_ms)


def unpriced(rule: Rule, target: str) -> OverLimit:
    message = f"The limit '{rule.label}' applies, but '{target}' has no price. Add it to the gateway's `prices`."
    return OverLimit(rule, 403, "model_not_priced", message)


def store_unavailable() -> ApiError:
    message = "The gateway's store is unavailable. Try again shortly."
    return ApiError(503, message, code=STORE_UNAVAILABLE, headers={"retry-after": "1"})


def limit_headers(rules: Sequence[Rule], levels: Sequence[Level]) -> dict[str, str]:
    """The x-ratelimit headers. For requests and for tokens, they describe the limit with the least left."""
    headers: dict[str, str] = {}
    least: dict[str, int] = {}
    for rule, level in zip(rules, levels, strict=True):
        left = rule.size - level.used
        if rule.kind in _HEADERS and left <= least.get(rule.kind, left):
            least[rule.kind] = left
            limit, remaining, reset = _HEADERS[rule.kind]
            headers[limit] = str(rule.size)
            headers[remaining] = str(max(0, left))
            headers[reset] = _duration(level.reset_ms)
    return headers


def _duration(ms: int) -> str:
    """A duration as OpenAI writes it: 20ms, 1.5s, 6m0s, 24h0m0s."""
    if ms < 1000:
        return f"{ms}ms"
    minutes, seconds = ms // 60_000, ms % 60_000 / 1000
    if minutes < 60:
        return f"{minutes}m{seconds:g}s" if minutes else f"{seconds:g}s"
    return f"{minutes // 60}h{minutes % 60}m{seconds:g}s"
