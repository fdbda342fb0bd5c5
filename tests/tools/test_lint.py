"""What `toolway check` warns of in a tool that is valid."""

import pytest
import yaml

from gateway.config.load import load
from gateway.tools.lint import lint

GOOD = "Use when the user names one order. Do not use it to search."


@pytest.fixture
def findings(tmp_path):
    """The findings for one tool, whose argument `a` is required unless told otherwise."""

    def run(name="get_order", a=None, required=("a",), **fields):
        properties = {"a": {"type": "string", "description": "An id."} | (a or {})}
        parameters = {"type": "object", "properties": properties, "required": list(required)}
        tool = {"description": GOOD, "request": "GET /orders", "parameters": parameters} | fields
        service = {"service": "shop", "base_url": "https://shop.test", "tools": {name: tool}}
        (tmp_path / "shop.yaml").write_text(yaml.dump(service, sort_keys=False))
        (tmp_path / "gateway.yaml").write_text("upstreams: {m: {base_url: 'https://model.test'}}\ntools: [shop.yaml]")
        return lint(load(tmp_path / "gateway.yaml", offline=True))

    return run


@pytest.mark.parametrize(
    ("tool", "says"),
    [
        ({"description": "Gets an order."}, "when to use it or when not to"),
        ({"description": "Use when the user names an order."}, "does not say when not to"),
        ({"description": "查询订单。"}, "when to use it or when not to"),
        ({"description": GOOD * 20}, "1,024 characters"),
        ({"a": {"description": ""}}, "has no description"),
        ({"a": {"description": "One of open, paid or shipped."}}, "enum: [open, paid, shipped]"),
        ({"a": {"description": "The order. Can be `asc` or `desc`. It matters."}}, "enum: [asc, desc]"),
        ({"a": {"description": "Status: open, paid, shipped"}}, "enum: [open, paid, shipped]"),
        ({"a": {"description": "可选值：待付款、已发货或已完成。"}}, "enum: [待付款, 已发货, 已完成]"),
        ({"a": {"description": "Required. The id."}, "required": []}, "add a to required"),
        ({"request": "POST /orders", "body": "{a}", "required": []}, "add a to required"),
        ({"required": ["a", "b"]}, "b is not in properties"),
        ({"parameters": {"type": "object", "properties": {"a[]": {"description": "Ids."}}}}, "refuses this name"),
        ({"query": {"jql": "project = SHOP AND text ~ {a}"}}, "{a|json}"),
        ({"query": {"q": "repo:shop {a}"}}, "free text inside a query"),
        ({"request": "POST /graphql", "body": {"query": "query($a: ID) { order(id: $a) {a} }"}}, "GraphQL selection"),
        ({"request": "POST /graphql", "body": {"doc": '{ order(id: "{a}") { total } }'}}, "free text inside a query"),
        ({"query": {"jql": 'text ~ "{a|json}"'}}, "no quotes around it"),
        ({"a": {"maxlenght": 5}}, "did you mean maxLength?"),
        ({"name": "search_tools"}, "rename it"),
        ({"request": "DELETE /orders"}, "approval: caller"),
        ({"name": "refundOrder", "request": "POST /refunds"}, "approval: caller"),
        ({"name": "delete_order"}, "effect: write"),
        ({"a": {"enum": [f"choice-{n}" for n in range(400)]}}, "tokens in every round"),
    ],
)
def test_each_flaw_gets_one_finding_with_its_fix(findings, tool, says):
    (finding,) = findings(**tool)
    assert says in finding.message


@pytest.mark.parametrize(
    "tool",
    [
        {},
        {"description": "Use only when the user asks for a refund."},
        {"description": "用户询问某个订单时使用。不要用于搜索。"},
        {"description": "Nur verwenden, wenn eine bestimmte Bestellung genannt wird."},
        {"a": {"description": "One of open, paid or shipped.", "enum": ["open", "paid", "shipped"]}},
        {"a": {"description": "A city, such as: Paris, Rome or Oslo."}},
        {"a": {"description": "Name or id."}},
        {"a": {"x-order": 1, "$comment": "Ours.", "examples": ["A-1"]}},
        {"a": {"description": "Either a channel or a user."}},
        {"a": {"description": "Required if b is given."}, "required": []},
        {"query": {"jql": "text ~ {a|json}"}},
        {"query": {"q": "{a}"}},
        {"query": {"q": "id = {a}"}, "a": {"pattern": "^[0-9]+$"}},
        {"request": "POST /messages", "body": {"text": "Hello {a}, it has shipped."}},
        {"request": "DELETE /orders", "approval": "caller"},
        {"request": "DELETE /orders", "approval": None},
        {"name": "refund_status", "request": "POST /status"},
    ],
)
def test_a_sound_tool_gets_no_finding(findings, tool):
    assert findings(**tool) == []


def test_a_finding_has_its_file_and_line(findings):
    (finding,) = findings(a={"description": ""})
    assert finding.file.read_text().splitlines()[finding.line - 1].strip() == "a:"
