"""What one model refuses although its provider's other models accept it, and how to ask it instead.

A list of such models would be out of date at the next release, and would miss deployments and proxies. So the
gateway recognizes the provider's refusal, sends the request again under a changed profile, and remembers the change
for that model if it brought an answer. Errors can quote a client's text, so a pattern whose workaround changes
other clients' answers is anchored to the start of the message.
"""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

from gateway.core.errors import ApiError
from gateway.core.messages import Json, Round
from gateway.core.prompt import Prompt
from gateway.providers.chat.adapter import client_stream_options
from gateway.providers.profiles import Profile
from gateway.wire.chat.options import ChatOptions
from gateway.wire.fields import NULL

_EFFORT_FIELDS = ("reasoning_effort", "reasoning", "thinking", "output_config")
_SAMPLING = ("temperature", "top_p", "top_k")
_UNKNOWN_FIELD = r"^(Unknown parameter: '{0}'|Unrecognized request argument supplied: {0} |{0}: Extra inputs are not)"
REFUSED = (400, 404, 422)
# llama.cpp and Ollama refuse with a 500. Elsewhere that is a passing fault, whose message may quote the whole request.
_REFUSED_OR_500 = (*REFUSED, 500)
_RELAYED_BY = re.compile(r'^(Provider returned error: .*?"message": ?"|The model returned the following errors: )')


@dataclass(frozen=True, eq=False)
class Workaround:
    refusal: str  # a pattern, searched for in "<message> [<param>]"
    changes: Json = field(default_factory=dict)  # to the fields of the Profile
    without: tuple[str, ...] = ()  # the request's fields to leave out
    # What the refusal depends on. Only prompts with an equal value share the workaround; a false one never gets it.
    condition: Callable[[Prompt], Hashable] = lambda prompt: True
    statuses: tuple[int, ...] = REFUSED

    def fits(self, error: ApiError, prompt: Prompt) -> bool:
        text = f"{_RELAYED_BY.sub('', error.message)} [{error.param}]"
        return bool(error.status in self.statuses and re.search(self.refusal, text) and self.condition(prompt))

    def applied_to(self, profile: Profile) -> Profile:
        return replace(profile, refused_fields=profile.refused_fields + self.without, **self.changes)


def _effort(prompt: Prompt) -> Hashable:
    """Equal for requests that ask for the same reasoning, in any client's API."""
    return tuple([hash(bytes(prompt.options.fields.get(name, NULL))) for name in _EFFORT_FIELDS])


def _tools_and_effort(prompt: Prompt) -> Hashable:
    """Sets apart the requests that chat completions would serve, since only it has `n`, `logprobs` and audio."""
    return bool(prompt.server_tools or prompt.client_tools), _effort(prompt)


def _chat_request(prompt: Prompt) -> Hashable:
    """False for a client of another API, whose field of that name is translated and so must stay."""
    return isinstance(prompt.options, ChatOptions) and _tools_and_effort(prompt)


def _has_temperature(prompt: Prompt) -> bool:
    return prompt.options.fields.get("temperature", NULL) != NULL


def _only_our_stream_options(prompt: Prompt) -> bool:
    """False if the client set `stream_options`, since its mistake must not switch usage reports off for all."""
    return prompt.stream and client_stream_options(prompt).keys() <= {"include_usage"}


def _has_tool_images(prompt: Prompt) -> bool:
    rounds = [part for part in prompt.history if isinstance(part, Round)]
    return any(result and result.images for round in rounds for result in round.results)


def _strict_server_tools(prompt: Prompt) -> Hashable:
    return tuple([tool.name for tool in prompt.server_tools if tool.strict])


USE_RESPONSES = Workaround(
    r"^(Function tools|This model) .*v1/responses", {"api": "responses"}, condition=_tools_and_effort
)

WORKAROUNDS = (
    # OpenAI
    USE_RESPONSES,
    Workaround(r"^Unsupported parameter: 'max_tokens'", {"max_tokens_field": "max_completion_tokens"}),
    Workaround(r"\[include\]$", {"encrypted_reasoning": False}),
    Workaround(r"^Unsupported (parameter|value): '(temperature|top_p)'", without=_SAMPLING, condition=_effort),
    # Gemini
    Workaround(r'(?m)^Invalid JSON payload received\. Unknown name "seed":', without=("seed",)),
    # Anthropic
    Workaround(r"^`?(temperature|top_p|top_k)`? is deprecated for this model", without=_SAMPLING),
    Workaround(r"^`temperature` and `top_p` cannot both be", without=("top_p",), condition=_has_temperature),
    Workaround(r"^tool_choice: type .* not supported for this model", {"forces_tools": False}),
    Workaround(
        r"^(adaptive thinking is not supported|This model does not support the effort)", {"adaptive_thinking": False}
    ),
    Workaround(r"^To turn thinking off on this model.*between_tools", {"least_thinking": "between_tools"}),
    Workaround(r"^\W*thinking\.type\.disabled\W+is not supported", {"least_thinking": "adaptive"}),
    Workaround(r"Property keys should match pattern", {"any_argument_name": False}),
    Workaround(
        r"too many (parameters with union types|optional parameters)|Too many strict tools"
        r"|compiled grammar is too large|too complex for compilation",
        {"strict_server_tools": False},
        condition=_strict_server_tools,
    ),
    # A field that the client meant for another provider on the route
    Workaround(_UNKNOWN_FIELD.format("thinking"), without=("thinking",), condition=_chat_request),
    Workaround(_UNKNOWN_FIELD.format("reasoning"), without=("reasoning",), condition=_chat_request),
    # Models that read only text, at OpenAI, DeepSeek, OpenRouter, Groq, vLLM and others. Some start with the model's
    # name, so these are not anchored. A client's text that an error quotes would be refused without the images too.
    Workaround(
        r"image_url is only supported by|unknown variant `image_url`"
        r"|(not|that) support (images?|vision)( inputs?)?\b(?! \w)"
        r"|content must be a string|not a multimodal model|[Ii]mage input is not (supported|enabled)",
        {"sees_images": False},
        condition=_has_tool_images,
        statuses=_REFUSED_OR_500,
    ),
    # The chat templates of Qwen and Gemma, in vLLM, llama.cpp, Ollama and Fireworks
    Workaround(
        r"(?s)^(-+\sWhile executing .*|Unable to generate parser .*|jinja template rendering failed. )?"
        r"([Ss]ystem message must be at the beginning|Unexpected message role|Conversation roles must alternate)",
        {"many_system_messages": False},
        statuses=_REFUSED_OR_500,
    ),
    # Older and self-hosted servers
    Workaround(r"stream_options|include_usage", {"stream_options": False}, condition=_only_our_stream_options),
)
