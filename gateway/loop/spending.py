"""Reserves tokens and cost before each round, and settles on what it used."""

from collections.abc import Sequence
from functools import cached_property

from gateway.loop.offer import Offer
from gateway.policy.limits import Estimate, Meter, estimate_tokens
from gateway.protocol.request import ChatRequest
from gateway.protocol.turns import Json, Round, Turn
from gateway.telemetry.report import Step

_CHARACTERS_PER_TOKEN = 4
_IMAGE_TOKENS = 1000


class Spending:
    def __init__(self, meter: Meter, request: ChatRequest, offer: Offer) -> None:
        self._meter = meter
        self._request = request
        self._offer = offer

    @cached_property
    def _request_tokens(self) -> int:
        return estimate_tokens(self._request.body)

    def estimate(self, rounds: Sequence[Round]) -> Estimate | None:
        if not self._meter.counts_tokens:
            return None
        most = self._request.max_tokens
        return Estimate(self._input_tokens(rounds), most * self._request.choices if most and most > 0 else None)

    def settle(self, step: Step, target: str, rounds: Sequence[Round], turn: Turn | None, heard: int) -> None:
        """`heard` is how many characters came of a turn that did not end."""
        usage = turn.usage if turn else None
        if not usage:
            output = -(-max(heard, _characters(turn) if turn else 0) // _CHARACTERS_PER_TOKEN)
            usage = {"prompt_tokens": self._input_tokens(rounds), "completion_tokens": output}
        charge(self._meter, step, target, usage)

    def _input_tokens(self, rounds: Sequence[Round]) -> int:
        outcomes = [outcome for round in rounds for outcome in round.outcomes if outcome]
        characters = sum(len(definition.chat) for definition in self._offer.definitions)
        characters += sum(_characters(round.turn) for round in rounds) + sum(len(o.text) for o in outcomes)
        images = sum(len(outcome.images) for outcome in outcomes)
        return self._request_tokens + characters // _CHARACTERS_PER_TOKEN + images * _IMAGE_TOKENS


def charge(meter: Meter, step: Step, target: str, usage: Json) -> None:
    step.name = target
    step.cost = meter.spent(target, usage)
    step.input_tokens = usage.get("prompt_tokens") or 0
    step.output_tokens = usage.get("completion_tokens") or 0
    step.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0


def _characters(turn: Turn) -> int:
    return len(turn.text or "") + sum(len(call.arguments) for call in turn.calls)
