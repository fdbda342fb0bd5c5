"""Limits on requests, tokens, cost, tool calls and concurrency, which hold across workers and replicas."""

from gateway.policy.limits.leases import Slot
from gateway.policy.limits.limits import Limits
from gateway.policy.limits.meter import Meter
from gateway.policy.limits.replies import OverLimit
from gateway.policy.prices import Estimate, estimate_tokens

__all__ = ["Estimate", "Limits", "Meter", "OverLimit", "Slot", "estimate_tokens"]
