"""An error's body in each API."""

import re
from collections.abc import Callable

from gateway.core.errors import ApiError
from gateway.core.messages import Json

ErrorShape = Callable[[ApiError], Json]
_ANTHROPIC_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    424: "api_error",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}
# As OpenAI, vLLM, llama.cpp, Anthropic, Bedrock, Gemini, Kimi and Qwen word it.
_OVERFLOW = re.compile(
    r"maximum (context|prompt) length|exceeds the (available )?context|(prompt|input) is too long"
    r"|exceeds the maximum number of tokens|exceeded model token limit|range of input length",
    re.IGNORECASE,
)


def overflows_context(error: ApiError) -> bool:
    return error.code == "context_length_exceeded" or (error.status == 400 and bool(_OVERFLOW.search(error.message)))


def openai_error(error: ApiError) -> Json:
    known = {"message": error.message, "type": error.kind, "param": error.param, "code": error.code}
    return {"error": error.extra | known}


def anthropic_error(error: ApiError) -> Json:
    kind = _ANTHROPIC_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    message = error.message
    if overflows_context(error) and "prompt is too long" not in message:  # on which Claude Code compacts its history
        message = f"prompt is too long: {message}"
    known = {"type": kind, "message": message} | ({"code": error.code} if error.code else {})
    return {"type": "error", "error": error.extra | known}


def error_shape_for(path: str) -> ErrorShape:
    """The shape for an error that is raised before any endpoint is reached."""
    return anthropic_error if path.removeprefix("/v1").startswith("/messages") else openai_error
