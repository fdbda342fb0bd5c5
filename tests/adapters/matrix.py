"""What the scenarios share: their tools, and the marks that choose client API, upstream API and streaming."""

import itertools

import pytest

from tests.harness.apis import MODELS
from tests.harness.callers import CALLERS
from tests.harness.gateway import tool

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
LOCATE = {"type": "function", "function": {"name": "locate", "parameters": {"type": "object", "properties": {}}}}
TOOLS = {
    "get_order": tool("GET /orders/{id}", {"id": "string"}),
    "get_label": tool("GET /label"),
    "refund": tool("POST /refunds", {"id": "string"}, strict=True),
}
translated = pytest.mark.parametrize("model", ["responses", "anthropic"], indirect=True)
from_chat = pytest.mark.parametrize("caller", ["chat"], indirect=True)


def upstream(model):
    return {"base_url": model.base_url, "api": model.api, "api_key": f"key-of-{model.api}"}


def thoughts(model):
    return [entry[1] for entry in model.heard() if entry[0] == "reasoning"]


# For what streaming hardly touches. Each client API and each upstream API is still run both ways.
each_pair_once = pytest.mark.parametrize(
    ("caller", "model", "stream"),
    [(caller, model, n % 2 == 0) for n, (caller, model) in enumerate(itertools.product(CALLERS, MODELS))],
    indirect=True,
)
