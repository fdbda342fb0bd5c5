"""How a call's arguments are read: parsing, unknown names, defaults and type conversion."""

import json

import pytest

from gateway.tools.arguments import MAX_DEPTH, MAX_LENGTH
from tests.harness.tools import prepare, refusal, schema


@pytest.mark.parametrize("text", ["", " \n", "{}"])
def test_blank_arguments_are_an_empty_object(make, text):
    assert prepare(make("GET /x"), text).arguments == {}


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('{"q": "cut', 'You sent: {"q": "cut'),
        ('{"q":1}{"q":2}', "one JSON object for each call"),
        ("[1]", "must be a JSON object"),
        ("null", "must be a JSON object"),
        ('{"q": NaN}', "not valid JSON"),
        ('{"q": 1e999}', "out of range"),
        pytest.param('{"q": ' + "9" * 5000 + "}", "out of range", id="huge integer"),
        pytest.param('{"q":' + "[" * MAX_DEPTH + "1" + "]" * MAX_DEPTH + "}", "nested", id="deep"),
        pytest.param("[" * 100_000, "nested", id="very deep"),
        pytest.param('{"q": "' + "x" * MAX_LENGTH + '"}', "Send less", id="long"),
    ],
)
def test_unreadable_arguments_are_refused_briefly(make, text, says):
    refused = refusal(make("POST /x", schema(q={})), text)
    assert refused.status == "invalid"
    assert says in refused.text
    assert len(refused.text.encode()) < 500


@pytest.mark.parametrize("half", ["\ud83d", "\\ud83d", "\\uDC80"], ids=["raw", "high", "low"])
def test_half_a_surrogate_pair_becomes_a_replacement_character(make, half):
    call = prepare(make("GET /x", schema(q="string")), f'{{"q": "a{half} \\ud83d\\ude00"}}')
    assert call.arguments == {"q": "a\ufffd 😀"}
    assert "q=a%EF%BF%BD" in call.preview()["url"]


def test_numbers_keep_their_value_and_whole_ones_have_one_spelling(make):
    tool = make("POST /x/{id}", schema(["id"], id="integer", big="integer", price="number"))
    shown = prepare(tool, '{"id": 2.0, "big": 123456789012345678901234567890, "price": 19.99}').preview()
    assert shown["url"].endswith("/x/2")
    assert shown["body"] == {"big": 123456789012345678901234567890, "price": 19.99}


def test_unknown_arguments_are_refused_unless_the_schema_allows_them(make):
    assert "unknown argument" in refusal(make("POST /x", {"type": "object"}), {"a": 1}).text
    tool = make("POST /x", schema() | {"additionalProperties": {"type": "integer"}})
    assert prepare(tool, {"a": 1}).preview()["body"] == {"a": 1}
    assert "integer" in refusal(tool, {"a": "x"}).text


def test_nested_objects_are_closed_if_they_list_properties(make):
    both = {"allOf": [{"$ref": "#/$defs/node"}, schema(b="integer")]}
    node = schema(a="integer", next={"$ref": "#/$defs/node"})
    tool = make("POST /x", schema(both=both, free="object") | {"$defs": {"node": node}})
    good = {"both": {"a": 1, "b": 2, "next": {"next": {"a": 3}}}, "free": {"any": {"thing": 1}}}
    assert prepare(tool, good).arguments == good
    assert "both.next.next.admin: unknown" in refusal(tool, {"both": {"next": {"next": {"admin": True}}}}).text


def test_defaults_are_sent_at_any_depth_but_null_is_no_default(make):
    parameters = schema(
        size={"type": "integer", "default": 20},
        note={"type": "string", "default": None},
        lines={"type": "array", "items": schema(["sku"], sku="string", count={"type": "integer", "default": 1})},
    )
    body = prepare(make("POST /x", parameters), {"lines": [{"sku": "a"}, {"sku": "b", "count": 3}]}).preview()["body"]
    assert body == {"size": 20, "lines": [{"sku": "a", "count": 1}, {"sku": "b", "count": 3}]}


@pytest.mark.parametrize(
    ("rule", "given", "sent"),
    [
        ("integer", '"20"', 20),
        ("integer", '"123456789012345678901234"', 123456789012345678901234),
        ("string", "123456789012345678901234", "123456789012345678901234"),
        ("number", '"1.50"', 1.5),
        ("boolean", '"false"', False),
        ("string", "1042", "1042"),
        ({"enum": [1, 2]}, '"2"', 2),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, '"3"', 3),
        ({"type": "integer", "default": 5}, "null", 5),
        ({"type": "array", "items": {"type": "integer"}}, r'"[1, \"2\"]"', [1, 2]),
        (schema(a="integer", b="string"), r'"{\"a\": \"1\", \"b\": null}"', {"a": 1}),
        ({"type": ["string", "integer"]}, '"20"', "20"),
        ({"type": ["string", "null"]}, "null", None),
        ({}, '"20"', "20"),
    ],
)
def test_a_mistyped_value_is_converted_without_loss_and_a_valid_one_is_left_alone(make, rule, given, sent):
    text = f'{{"v": {given}, "wrong": "1"}}'
    for written in (text, json.dumps(text)):
        assert prepare(make("POST /x", schema(v=rule, wrong="integer")), written).arguments == {"v": sent, "wrong": 1}


@pytest.mark.parametrize(
    ("rule", "given"),
    [
        ("integer", '"007"'),
        ("integer", '"1.5"'),
        ("integer", '"1,000"'),
        ("integer", '"12e3"'),
        ("integer", "9007199254740993.0"),
        (schema(id="integer"), r'"{\"id\": 9007199254740993.0}"'),
        ("integer", "null"),
        ("number", '"0.12345678901234567890"'),
        ("number", '"1e999"'),
        ("string", "2.0"),
        ("boolean", "1"),
        ("boolean", '"no"'),
        ({"type": "array", "items": {}}, '"a,b"'),
        ({"type": "array", "items": {}}, f'"{"[" * 100}{"]" * 100}"'),
        (schema(a="integer"), r'"{\"b\": 1}"'),
        ({"type": "integer", "maximum": 5}, '"20"'),
    ],
)
def test_a_value_whose_conversion_would_be_a_guess_is_refused(make, rule, given):
    assert refusal(make("POST /x", schema(["v"], v=rule)), f'{{"v": {given}}}').status == "invalid"
