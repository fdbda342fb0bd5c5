"""What the rounds of one run share."""

from dataclasses import dataclass
from typing import Protocol

from gateway.calls.path import CallPath
from gateway.loop.choice import ToolChoice
from gateway.loop.offer import Offer
from gateway.policy.conversation import TOKEN_LENGTH
from gateway.policy.keys import Caller
from gateway.protocol.answer import Answer
from gateway.protocol.errors import ApiError
from gateway.protocol.request import ChatRequest
from gateway.protocol.turns import SERVER_CALL_PREFIX
from gateway.telemetry.report import Report


class Outlet(Protocol):
    """Takes an answer to its client."""

    async def flush(self) -> None:
        """Send what the answer holds, waiting for a slow reader."""

    def flush_soon(self) -> None:
        """The same, for those that must not wait."""

    def expect_silence(self) -> None:
        """There will be an answer, so keep the line alive even if none of it comes for a while."""

    async def end(self, error: ApiError | None) -> bool:
        """Send the rest, or the error. Returns whether the client was there for it."""


@dataclass(slots=True)
class Scene:
    request: ChatRequest
    caller: Caller
    offer: Offer
    choice: ToolChoice
    path: CallPath
    answer: Answer
    outlet: Outlet
    report: Report
    relays: bool
    records_content: bool
    token: str  # names the run in the ids of its calls
    calls_named: int = 0

    def next_call_id(self) -> str:
        self.calls_named += 1
        return f"{SERVER_CALL_PREFIX}{self.token[:TOKEN_LENGTH]}{self.calls_named}"
