"""One model on one upstream: how it is asked, what it has refused before, and whether it has been failing."""

import time
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw, Struct

from gateway.core.errors import ApiError
from gateway.core.events import Envelope
from gateway.core.messages import Json, ModelResponse
from gateway.core.prompt import Prompt
from gateway.core.threads import to_thread_if_large
from gateway.limits import estimate_tokens
from gateway.providers import causes
from gateway.providers.adapter import Adapter
from gateway.providers.aliases import AliasingAdapter
from gateway.providers.breaker import COOLDOWN, CircuitBreaker
from gateway.providers.error_words import recorded_code
from gateway.providers.exchange import Listener, read_response
from gateway.providers.failures import reported_error
from gateway.providers.fitting import fitted
from gateway.providers.incoming import Incoming
from gateway.providers.upstream import Upstream
from gateway.providers.usage import checked_usage
from gateway.providers.workarounds import REFUSED, Workaround
from gateway.telemetry import log

_MAX_CONDITIONS = 256  # remembered for each workaround; requests determine them, so they are bounded


class Untranslatable(ApiError):
    """The target's API cannot express the request, so nothing was sent."""


class _Embeddings(Struct):
    data: Raw = Raw()
    usage: Any = None
    error: Any = None


class _TokenCount(Struct):
    input_tokens: int


class Target:
    def __init__(self, upstream: Upstream, model: str) -> None:
        self.name = f"{upstream.name}/{model}"
        self.breaker = CircuitBreaker()
        self.signs_reasoning = upstream.adapter().signs_reasoning
        self._upstream = upstream
        self._model = model
        self._learned: dict[Workaround, set[Hashable]] = {}  # the conditions under which each was needed
        self._next_refusal_log = 0.0

    def answered(self) -> None:
        if self.breaker.is_open:
            log.event("target_recovered", target=self.name)
            self.breaker.close()

    def failed(self, error: ApiError) -> None:
        if not causes.is_bad_generation(error):
            self._log_failure(error)
            self.breaker.open(causes.asked_wait(error))

    def refused(self, error: ApiError) -> None:
        """Note a fault of the account. It opens no breaker, since one odd request can bring the same error."""
        if time.monotonic() >= self._next_refusal_log:
            self._next_refusal_log = time.monotonic() + COOLDOWN
            self._log_failure(error)

    def _log_failure(self, error: ApiError) -> None:
        # A fallback hides the failure from the run's own log line. The message is left out: it may quote the prompt.
        code = error.code and recorded_code(error)
        log.event("target_failed", level="warning", target=self.name, status=error.status, code=code)

    async def ask(
        self, prompt: Prompt, envelope: Envelope, listener: Listener, trials: Sequence[Workaround]
    ) -> ModelResponse:
        """Send the prompt once. `trials` are workarounds to try, which are kept if the model answers."""
        adapter, sent, body = await self._encoded(prompt, trials)
        read = partial(read_response, adapter, sent, envelope, listener)
        headers = prompt.options.headers(adapter.profile.api) | prompt.headers
        response = await self._upstream.send(adapter.path, body, headers, read, plain=not prompt.stream)
        response.upstream, response.model = self._upstream.name, self._model
        for workaround in trials:
            conditions = self._learned.setdefault(workaround, set())
            if len(conditions) >= _MAX_CONDITIONS:
                conditions.pop()
            conditions.add(workaround.condition(prompt))
        return response

    async def count_tokens(self, prompt: Prompt, trials: Sequence[Workaround]) -> int:
        """The provider's own count of the prompt, or an estimate where it gives none."""
        adapter, (*_, body) = self._adapter(prompt, trials), await self._encoded(prompt, trials)

        async def read(incoming: Incoming) -> int:
            return msgspec.json.decode(await incoming.rest(), type=_TokenCount).input_tokens

        try:
            if adapter.count_path:
                headers = prompt.options.headers(adapter.profile.api)
                return await self._upstream.send(adapter.count_path, adapter.count_request(body), headers, read)
        except ApiError as error:
            if error.status not in (404, 405, 501):  # many servers that speak the API lack this part of it
                raise
        return estimate_tokens(body)

    async def _encoded(self, prompt: Prompt, trials: Sequence[Workaround]) -> tuple[Adapter, Prompt, bytes]:
        try:
            adapter = self._adapter(prompt, trials)
            sent = fitted(prompt, adapter.profile)
            self.signs_reasoning |= adapter.signs_reasoning
            if not adapter.profile.any_argument_name:
                adapter = AliasingAdapter(adapter, sent)
            return adapter, sent, await to_thread_if_large(prompt.size, adapter.request, sent, self._model)
        except ApiError as error:
            raise Untranslatable(error.status, error.message, code=error.code, param=error.param) from None

    def work_around(self, error: ApiError, prompt: Prompt, trials: list[Workaround]) -> bool:
        """If the prompt can be sent in a way that avoids this refusal, arrange that, mostly by adding to `trials`."""
        for workaround in self._upstream.workarounds:
            if workaround not in trials and workaround.fits(error, prompt):
                trials.append(workaround)
                return True
        return error.status in REFUSED and self._adapter(prompt, trials).drop_stale_reasoning(error, prompt)

    def _adapter(self, prompt: Prompt, trials: Sequence[Workaround]) -> Adapter:
        if self._learned:
            trials = [*(each for each, known in self._learned.items() if each.condition(prompt) in known), *trials]
        return self._upstream.adapter(*trials)

    async def embed(self, fields: dict[str, Raw], headers: Mapping[str, str]) -> tuple[bytes, Json | None]:
        if not self._upstream.adapter().has_embeddings:
            raise Untranslatable(400, f"The upstream '{self._upstream.name}' has no embeddings.", param="model")

        async def read(incoming: Incoming) -> tuple[bytes, Json | None]:
            body = await incoming.rest()
            reply = msgspec.json.decode(body, type=_Embeddings)
            if reply.error or not reply.data:
                raise reported_error(reply.error or "The upstream sent no embeddings.")
            return body, checked_usage(reply.usage)

        body = msgspec.json.encode({**fields, "model": self._model})
        return await self._upstream.send("/embeddings", body, headers, read)
