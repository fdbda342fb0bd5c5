"""Spots a tool call that a model server has left in the answer's text. It is never run: text may quote anyone."""

import re
from collections.abc import Container
from itertools import islice

from gateway.core.messages import ModelResponse
from gateway.telemetry import log

# How the common chat templates open a call, and then the stretch in which its name stands.
_OPENING = re.compile(
    r'(?:<tool_call|<function[= ]|<invoke |<[|｜]tool|\[TOOL_CALLS\]|=functions\.|\{\s*"name"\s*:'
    r'(?=\s*"[\w-]+",\s*"(?:arguments|parameters|input)"))(.{1,120})',
    re.DOTALL,
)
_MAX_OPENINGS = 20


def warn_of_stray_call(response: ModelResponse, tools: Container[str], request_id: str) -> None:
    if response.text and (name := _stray_call(response.text, tools)):
        cause = "the call was not run; check the model server's tool-call parser"
        log.event(
            "call_in_text",
            level="warning",
            request_id=request_id,
            target=response.target,
            tool=name,
            cause=cause,
        )


def _stray_call(text: str, tools: Container[str]) -> str | None:
    """The tool that the text seems to call."""
    for opening in islice(_OPENING.finditer(text), _MAX_OPENINGS):
        if name := next((word for word in re.findall(r"[\w-]+", opening[1]) if word in tools), None):
            return str(name)
    return None
