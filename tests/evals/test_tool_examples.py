"""A tool's examples: what `check` makes of them, and how each provider is sent them."""

from contextlib import closing

import pytest

from tests.harness.apis import MODELS
from tests.harness.backend import eventually
from tests.harness.cli import toolway
from tests.harness.gateway import service, tool, write_config
from tests.harness.model import call, calls
from tests.harness.programs import MCP_SERVER

EXAMPLES = [{"user": "Where is A-7?", "arguments": {"id": "A-7"}}, {"user": "What do you sell?", "call": False}]
LINES = 'Examples:\n- User: "Where is A-7?" -> call it with {}\n- User: "What do you sell?" -> do not call this tool'


@pytest.mark.parametrize(
    ("name", "profile"),
    [("chat", "anthropic"), ("responses", "openai"), ("anthropic", "ollama"), ("anthropic", "anthropic")],
)
def test_each_provider_gets_examples_in_its_own_form(serve, api, name, profile):
    tools = {
        "get_order": tool("GET /orders/{id}", {"id": "string"}, examples=EXAMPLES),
        "strictly": tool("GET /orders/{id}", {"id": "string"}, examples=EXAMPLES, strict=True),
    }
    with closing(MODELS[name]()) as model:
        upstream = {"base_url": model.base_url, "api": model.api, "profile": profile}
        model.script(calls(call("get_order", id="A-1")), "Done.")
        serve(service(api, tools), upstreams={"up": upstream}).ask()
    assert model.refusals == []
    assert model.tools(0) == model.tools(1)
    in_text = (LINES.format('{"id":"A-7"}'), None)
    apart = (LINES.format("input example 1"), [{"id": "A-7"}])
    sent = {n: (t["description"].partition("\n")[2], t.get("input_examples")) for n, t in model.tools().items()}
    assert sent == {"get_order": apart if name == profile else in_text, "strictly": in_text}


def test_check_finds_examples_that_break_the_schema(tmp_path):
    config = write_config(tmp_path, {"upstreams": {"up": {"base_url": "http://127.0.0.1:1/v1"}}}, [])
    (tmp_path / "tools/shop.yaml").write_text(
        """service: shop
base_url: http://127.0.0.1:1
tools:
  pay:
    request: POST /pay
    parameters: {type: object, properties: {amount: {type: number}, zip: {type: string}}, required: [amount]}
    examples:
      - {user: Pay 19.90, arguments: {amount: 19.90}}
      - {user: Pay, arguments: {amout: 1}}
      - {user: Pay there, arguments: {amount: 1, zip: 12345}}
  refund:
    request: POST /refund
    examples:
      - {user: Hello, call: false, arguments: {a: 1}}
  list:
    request: GET /list
    examples:
      - {usr: Hello}
"""
    )
    errors = toolway("check", "-c", config).stderr
    assert ":8:" not in errors
    assert ":9: tools.pay.examples.1.arguments: amout: unknown argument" in errors
    assert ":9: tools.pay.examples.1.arguments: amount: " in errors
    assert ':10: tools.pay.examples.2.arguments: zip: 12345 is not of type "string"' in errors
    assert ":14: tools.refund.examples.0.arguments: cannot be used with `call: false`" in errors
    assert ":18: tools.list.examples.0.usr: unknown field. Did you mean 'user'?" in errors


def test_an_example_that_breaks_an_mcp_servers_schema_is_left_out(serve, model, log_file):
    pytest.importorskip("mcp")
    examples = [{"user": "Read Plans", "arguments": {"title": "Plans"}}, {"user": "Read 5", "arguments": {"title": 5}}]
    gateway = serve(
        {"service": "notes", "mcp": {"command": MCP_SERVER}, "tools": {"read_note": {"examples": examples}}}
    )
    (offered,) = eventually(lambda: gateway.ask() and model.requests[-1].get("tools"), timeout=90)
    assert offered["function"]["description"].endswith('"Read Plans" -> call it with {"title":"Plans"}')
    eventually(lambda: "example_left_out" in log_file.read())
