"""OpenAI's Responses API, used without state: each request carries the whole conversation."""

from gateway.upstreams.responses.adapter import ResponsesAdapter

__all__ = ["ResponsesAdapter"]
