"""What a fault means: a read has failed, but a write that may have arrived is `unknown`."""

from gateway.catalog.tool import Attempt
from gateway.protocol.turns import Outcome


def not_sent(cause: str) -> Attempt:
    return Attempt(Outcome("failed", f"The call was not sent: {cause}."), 0)


def lost(writes: bool, cause: str) -> Attempt:
    return in_doubt(f"No answer: {cause}.") if writes else Attempt(Outcome("failed", f"No answer: {cause}."), 0)


def timed_out(writes: bool, timeout: float) -> Attempt:
    return lost(writes, f"the call timed out after {round(timeout, 1):g} s")


def in_doubt(what_happened: str, retry_after: float = 0) -> Attempt:
    advice = "The outcome is unknown: the change may have happened. Do not repeat it; check, or tell the user."
    return Attempt(Outcome("unknown", f"{what_happened}\n{advice}"), retry_after)
