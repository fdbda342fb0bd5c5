"""A model name's targets, in order, and the one place that decides whether to send a model request again."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext

from msgspec import Raw

from gateway.core.errors import ApiError
from gateway.core.events import Envelope
from gateway.core.messages import Json, ModelResponse
from gateway.core.prompt import Prompt
from gateway.providers import causes
from gateway.providers.exchange import Listener
from gateway.providers.target import Target, Untranslatable
from gateway.providers.workarounds import Workaround

# Gives a smaller prompt, if there is one, when a provider may have refused this one for its size.
_Shorten = Callable[[], Prompt | None]
# Given a target's name, a context that is entered around each attempt on it.
_Watch = Callable[[str], AbstractContextManager[object]]

# Each target has one attempt budget per request. A refusal is immediate and unbilled, so it costs less than a failure.
BUDGET = 12
_FAILURE_COST = 4
_REFUSAL_COST = 1
BACKOFF = 0.25  # seconds, doubled for each retry
_LONGEST_WAIT = 5.0  # a longer Retry-After is left to the next target, or to the client
_SLOW = 60.0  # seconds after which a request that was cut off is taken to have been generating


class Route:
    def __init__(self, targets: list[Target]) -> None:
        self._targets = targets
        self.targets = [target.name for target in targets]

    @property
    def hides_reasoning(self) -> bool:
        """Whether a later request needs reasoning that a client of another API cannot carry."""
        return any(target.signs_reasoning for target in self._targets)

    async def ask(
        self,
        prompt: Prompt,
        envelope: Envelope,
        listener: Listener,
        shorten: _Shorten = lambda: None,
        watch: _Watch = nullcontext,
    ) -> ModelResponse:
        """Get the model's response from the first target that gives one."""
        attempts = _Attempts(self._targets)
        while True:
            target = attempts.target
            try:
                with watch(target.name):
                    response = await target.ask(prompt, envelope, listener, attempts.trials)
            except ApiError as error:
                if not listener.shown and (revised := attempts.revise(prompt, error, shorten)):
                    prompt = revised
                else:
                    await attempts.go_on_after(error, shown=listener.shown)
            else:
                target.answered()
                return response

    async def count_tokens(self, prompt: Prompt) -> int:
        """Count with the first target. Counting has its own rate limits, so a failure opens no breaker."""
        target, trials = self._targets[0], list[Workaround]()
        while True:
            try:
                return await target.count_tokens(prompt, trials)
            except ApiError as error:
                if not target.work_around(error, prompt, trials):
                    raise

    async def embed(
        self, fields: dict[str, Raw], headers: Mapping[str, str], watch: _Watch = nullcontext
    ) -> tuple[str, bytes, Json | None]:
        """The target that answered, its reply untouched, and the usage in it."""
        attempts = _Attempts(self._targets)
        while True:
            target = attempts.target
            try:
                with watch(target.name):
                    body, usage = await target.embed(fields, headers)
            except ApiError as error:
                await attempts.go_on_after(error, shown=False)
            else:
                target.answered()
                return target.name, body, usage


class _Attempts:
    """One request's way through a route: the target to ask now, and how much of its budget is spent."""

    def __init__(self, targets: list[Target]) -> None:
        self._first = targets[0]
        self._untried = list(targets)
        self._postponed: list[Target] = []
        self._failure: ApiError | None = None  # the one that the client gets if no target answers
        self._choose_target()

    def _choose_target(self) -> None:
        """Move to the next target. One whose breaker is open comes last, since it may answer when no other does."""
        while self._untried and not self._untried[0].breaker.allow():
            self._postponed.append(self._untried.pop(0))
        self.target = (self._untried or self._postponed).pop(0)
        self.trials: list[Workaround] = []
        self._failures = self._spent = 0
        self._sent = time.monotonic()

    @property
    def _has_spare(self) -> bool:
        return bool(self._untried or self._postponed)

    def revise(self, prompt: Prompt, error: ApiError, shorten: _Shorten) -> Prompt | None:
        """The prompt to send again at once, if it or the way of sending it could be changed to avoid the error."""
        if isinstance(error, Untranslatable) or self._spent + _REFUSAL_COST >= BUDGET:
            return None
        if not self.target.work_around(error, prompt, self.trials):
            if self._has_spare and causes.is_retryable(error):
                return None  # the next target may have room for the whole prompt
            if not (shorter := causes.may_be_too_long(error) and shorten()):
                return None
            prompt = shorter
        self._spent += _REFUSAL_COST
        self._sent = time.monotonic()
        return prompt

    async def go_on_after(self, error: ApiError, *, shown: bool) -> None:
        """Wait to ask the same target again, or choose the next, or raise. `shown`: the client has seen output."""
        if isinstance(error, Untranslatable):
            if self.target is self._first:
                raise error
            self._failure = self._failure or error
        elif causes.is_retryable(error) and await self._waited_to_retry(error, shown):
            return
        elif shown:
            raise error
        elif causes.is_account_fault(error):
            self.target.refused(error)
            self._failure = self._failure or error  # an earlier target's outage is one that the client can wait out
        elif causes.is_retryable(error):
            self._failure = error
        else:
            raise error
        if not self._has_spare:
            raise self._failure
        self._choose_target()

    async def _waited_to_retry(self, error: ApiError, shown: bool) -> bool:
        self._failures += 1
        self._spent += _FAILURE_COST
        if timed_out := causes.is_timeout(error, was_slow=time.monotonic() - self._sent > _SLOW):
            error.headers["x-should-retry"] = "false"  # or an SDK would have the answer generated twice more
        wait = causes.asked_wait(error)
        hopeless = timed_out or error.code == causes.MISCONFIGURED or wait > _LONGEST_WAIT
        if shown or hopeless or self._spent >= BUDGET or (self._has_spare and self.target.breaker.is_open):
            self.target.failed(error)
            return False
        await asyncio.sleep(max(wait, BACKOFF * 2 ** (self._failures - 1) * random.uniform(0.5, 1)))
        self._sent = time.monotonic()
        return True
