"""What an upstream's error says about its cause, which decides between a retry, a fallback and giving up."""

import re

from gateway.core.errors import ApiError

# The codes of errors that the gateway raises about an upstream.
MISCONFIGURED = "upstream_misconfigured"
TIMEOUT = "upstream_timeout"
UNREACHABLE = "upstream_unreachable"

_ACCOUNT_STATUSES = (402, 403, 404, 410)
_ACCOUNT_CODES = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_usage_limit_exceeded",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "api_key_spend_limit_exceeded",
    "enforced_spend_limit_reached",
    "billing_hard_limit_reached",
    "billing_not_active",
    "Arrearage",
    "model_not_found",
    "model_decommissioned",
    "invalid_model",
)
_ACCOUNT_WORDS = re.compile(
    r"credit balance|insufficient (balance|credit|funds)|usage limits?\b|spend(ing)? (limit|cap)|billing hard limit"
    r"|enable billing|organization has been (disabled|restricted)|location is not supported|been decommissioned",
    re.IGNORECASE,
)
# A 403 or 404 can also be about the request: its text was flagged, or it names a file that does not exist.
_REQUEST_WORDS = re.compile(r"\bflagged\b|\bmoderation\b|\bguardrail|\bfile\b", re.IGNORECASE)
_BAD_KEY = re.compile(r"API key (not valid|expired)|Please pass a valid API key")
_TOO_LONG = re.compile(r"context[ _](length|size|window)|too large", re.IGNORECASE)


def is_bad_key(error: ApiError) -> bool:
    """Whether the upstream rejected the gateway's key, which Gemini does with a 400."""
    return error.status in (401, 407) or (error.status == 400 and bool(_BAD_KEY.match(error.message)))


def is_account_fault(error: ApiError) -> bool:
    """Whether our account cannot use the model: no credit, no access, or the model is retired. Another target can."""
    if error.status in _ACCOUNT_STATUSES:
        return not _REQUEST_WORDS.search(error.message)
    return _has_account_code(error) or (error.status == 400 and bool(_ACCOUNT_WORDS.search(error.message)))


def _has_account_code(error: ApiError) -> bool:
    """Whether a code blames the account, as a spent budget's 429 does. Anthropic's code is in `details`."""
    details = error.extra.get("details")
    codes = (error.code, error.kind, details.get("error_code") if isinstance(details, dict) else None)
    return any(code in _ACCOUNT_CODES for code in codes)


def is_bad_generation(error: ApiError) -> bool:
    """Whether the provider rejected what its own model wrote, which says nothing about the target's health."""
    return error.code == "tool_use_failed"


def is_retryable(error: ApiError) -> bool:
    """Whether the same request could succeed on the same target a moment later."""
    transient = error.status >= 500 or error.status in (408, 429) or is_bad_generation(error)
    return transient and not _has_account_code(error)


def is_timeout(error: ApiError, *, was_slow: bool) -> bool:
    """Whether the gateway, or a proxy on the way, stopped waiting for an answer that may be billed all the same."""
    return error.code == TIMEOUT or (was_slow and (error.status in (408, 504, 524) or error.code == UNREACHABLE))


def may_be_too_long(error: ApiError) -> bool:
    """Whether a shorter prompt might be accepted. Providers' words for that vary, so the status is enough."""
    return (error.status in (400, 413, 422) or bool(_TOO_LONG.search(error.message))) and not is_account_fault(error)


def asked_wait(error: ApiError) -> float:
    """The upstream's Retry-After in seconds, or 0."""
    return float(error.headers.get("retry-after-ms", 0)) / 1000
