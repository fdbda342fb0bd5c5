"""The schema and description that the model is offered."""

import json

from gateway.tools.definition import portable_form
from gateway.wire.chat.tools import write_tool
from tests.harness.tools import prepare, refusal, schema


def test_a_strict_tool_offers_optional_arguments_as_nullable_and_drops_only_those_nulls(make):
    parameters = schema(
        ["id"],
        id="string",
        size={"type": "integer", "default": 20},
        owner={"type": ["string", "null"]},
        to=schema(city={"enum": ["Rome"]}),
    )
    tool = make("POST /x", parameters, strict=True)
    offered = json.loads(tool.definition.encoded("chat", write_tool))["function"]
    assert offered["strict"] is True
    assert offered["parameters"]["required"] == ["id", "size", "owner", "to"]
    assert offered["parameters"]["properties"]["size"] == {"anyOf": [{"type": "integer"}, {"type": "null"}]}
    inner = offered["parameters"]["properties"]["to"]["anyOf"][0]
    assert (inner["required"], inner["additionalProperties"]) == (["city"], False)
    given = {"id": "a", "size": None, "owner": None, "to": {"city": None}}
    assert prepare(tool, given).arguments == {"id": "a", "size": 20, "owner": None, "to": {}}
    assert "id: null" in refusal(tool, given | {"id": None}).text


def test_the_description_says_when_a_call_needs_approval(make):
    assert "approval" in make("POST /x", description="Refunds.", approval="caller").definition.description
    assert make("POST /x", description="Refunds.").definition.description == "Refunds."


def test_a_schema_that_is_one_reference_is_offered_with_its_properties(make):
    tool = make("POST /x", {"$ref": "#/$defs/a", "$defs": {"a": schema(["q"], q="string")}}, strict=True)
    assert tool.definition.parameters["properties"] == {"q": {"type": "string"}}
    assert "$ref" not in tool.definition.parameters
    assert prepare(tool, {"q": "a"}).arguments == {"q": "a"}


def test_a_servers_union_at_the_top_is_offered_with_the_properties_of_all_its_choices():
    choices = [schema(by={"const": "id"}, id="integer"), schema(by={"const": "name"}, id="integer", name="string")]
    offered, _ = portable_form({"type": "object", "anyOf": choices})
    assert offered["properties"] == {
        "by": {"anyOf": [{"const": "id"}, {"const": "name"}]},
        "id": {"type": "integer"},
        "name": {"type": "string"},
    }
