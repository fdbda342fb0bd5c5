"""The steps that the Responses and Anthropic adapters have in common."""

import re
from abc import abstractmethod
from typing import ClassVar

import msgspec

from gateway.core.errors import ApiError
from gateway.core.events import Envelope
from gateway.core.messages import Json, ModelResponse, Round
from gateway.core.options import ModelSettings, ToolChoice
from gateway.core.prompt import Prompt
from gateway.providers.adapter import Adapter
from gateway.providers.tools import with_choice_among
from gateway.providers.translation.reply import BlockReader
from gateway.providers.translation.transcript import Entry, Transcript
from gateway.wire.fields import unsupported


class TranslatingAdapter(Adapter):
    signs_reasoning = True
    reader_type: ClassVar[type[BlockReader]]
    tool_choices: ClassVar[tuple[str, ...]]  # the forms that the API has; a server's profile may have fewer
    stale_reasoning: ClassVar[re.Pattern[str]]  # how the API refuses reasoning that it no longer trusts

    @abstractmethod
    def body(self, settings: ModelSettings, entries: list[Entry], prompt: Prompt, choice: ToolChoice) -> Json:
        """The request's fields, except `model` and `stream`."""

    def request(self, prompt: Prompt, model: str) -> bytes:
        api = self.reader_type.api
        prompt = with_choice_among(prompt, [form for form in self.tool_choices if form in self.profile.tool_choices])
        settings, choice = prompt.options.settings(api), prompt.tool_choice or ToolChoice()
        if choice.fault and api not in choice.native:
            raise choice.fault
        if settings.output_format and not self.profile.formats_beyond_chat:
            raise unsupported("response_format", api, "'response_format' on this server", "Use `api: chat`")
        try:
            body = self.body(settings, Transcript(prompt, self.upstream, api).entries, prompt, choice)
            return msgspec.json.encode(body | {"model": model, "stream": prompt.stream})
        except RecursionError:
            raise ApiError(400, "The request is nested too deeply.", code="invalid_json") from None

    def reader(self, prompt: Prompt, envelope: Envelope) -> BlockReader:
        return self.reader_type(prompt, envelope)

    def parse(self, body: bytes, prompt: Prompt, envelope: Envelope) -> ModelResponse:
        reader = self.reader(prompt, envelope)
        reader.read_whole(body)
        return reader.response()

    def drop_stale_reasoning(self, refusal: ApiError, prompt: Prompt) -> bool:
        """Drop signed reasoning that was refused, as happens when the account, the tools or an earlier message changes.

        It is taken out of the responses themselves, so that the run's later rounds are not refused as well.
        """
        if not self.stale_reasoning.search(refusal.message):
            return False
        responses = [part.response for part in prompt.history if isinstance(part, Round)]
        signed = [response for response in responses if response.upstream == self.upstream and response.provider_state]
        for response in signed:
            response.provider_state = {}
        return bool(signed)
