"""What the model is told of arguments that break their schema."""

import random

import jsonschema_rs
import pytest

from gateway.tools.argument_errors import ViolationFinder
from gateway.tools.arguments import MAX_DEPTH
from tests.harness.tools import refusal, schema


def random_schema(rng, depth):
    def inner():
        return random_schema(rng, depth - 1)

    leaves = [{"type": rng.choice(["string", "integer", "object", "array"])}, {"enum": [1, [1]]}, {"const": "a"}]
    if not depth:
        return rng.choice([*leaves, {"required": ["type"]}, {"minItems": 2}, True, False])
    makers = {
        "properties": lambda: {"a": inner(), "type": rng.choice([inner(), {"$ref": "#"}])},
        "items": lambda: rng.choice([inner(), {"$ref": "#"}]),
        "patternProperties": lambda: {"^t": inner()},
        **dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], lambda: [inner(), inner()]),
        **dict.fromkeys(["additionalProperties", "not", "if", "then", "else", "contains"], inner),
    }
    return {keyword: makers[keyword]() for keyword in rng.sample(sorted(makers), 2)}


def random_value(rng, depth):
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(3) if depth else 0)]
    return rng.choice([1, "a", None, items, dict(zip(rng.sample(["a", "b", "type"], 3), items, strict=False))])


def test_a_violation_is_found_exactly_when_the_validator_refuses():
    rng = random.Random(1)
    for _ in range(300):
        described = random_schema(rng, rng.randint(1, 3))
        finder, validator = ViolationFinder(described), jsonschema_rs.validator_for(described)
        for value in (random_value(rng, 3) for _ in range(10)):
            assert any(finder.find(value)) != validator.is_valid(value), (described, value)


ORDER = schema(
    ["order_id", "amount"],
    order_id="string",
    amount={"type": "number", "minimum": 1},
    reason={"enum": ["damaged", "late"]},
    day={"type": "string", "format": "date"},
    lines={"type": "array", "items": schema(["sku"], sku="string")},
)


def test_all_faults_are_listed_at_once_with_suggestions(make):
    arguments = {"orderId": "A", "amount": 0, "reason": "Damaged", "day": "today", "lines": [{"skus": "a"}]}
    lines = refusal(make("POST /x", ORDER), arguments).text.split("\n- ")[1:]
    said = dict(line.split(": ", 1) for line in lines)
    assert said.keys() == {"orderId", "order_id", "amount", "reason", "day", "lines[0].skus", "lines[0].sku"}
    assert "did you mean order_id?" in said["orderId"]
    assert "required" in said["order_id"]
    assert "minimum of 1" in said["amount"]
    assert '"damaged", "late" (did you mean damaged?)' in said["reason"]


@pytest.mark.parametrize("count", [50, 200_000])
def test_a_flood_of_faults_gives_a_short_message(make, count):
    numbers = {"anyOf": [{"type": "array", "items": {"type": "integer"}}, {"type": "null"}]}
    text = refusal(make("POST /x", schema(n=numbers)), {"n": [1, *["x"] * count]}).text
    assert 'n[1]: "x" is not of type "integer"' in text
    assert len(text) < 1000


def test_a_fault_late_in_large_arguments_is_found(make):
    tool = make("POST /x", schema(n={"type": "array", "items": {"type": "integer"}}))
    assert "n[5000]" in refusal(tool, {"n": [*range(5000), "x"]}).text


def test_a_fault_in_a_union_is_explained_by_its_closest_choice(make):
    tool = make("POST /x", schema(to={"anyOf": [schema(["city"], city="string"), {"type": "null"}]}))
    assert "to.city: required" in refusal(tool, {"to": {}}).text
    assert 'not of type "object", or 3 is not of type "null"' in refusal(tool, {"to": 3}).text


def test_a_fault_in_a_tagged_union_is_explained_by_the_choice_that_the_tag_selects(make):
    methods = [schema(["type", "number"], type={"enum": [f"kind{n}"]}, number="string") for n in range(9)]
    tool = make("POST /x", schema(method={"oneOf": methods}))
    assert refusal(tool, {"method": {"type": "kind7"}}).text.endswith(":\n- method.number: required, but missing")
    assert "5 other choices" in refusal(tool, {"method": {"type": "none of them"}}).text


NODE, NODES = {"$ref": "#/$defs/node"}, {"type": "array", "items": {"$ref": "#/$defs/node"}}
LEAF = schema(["field"], field="string")
TAGGED = {op: schema(["op", "args"], args=NODES, op={"const": op}) for op in ("and", "or", "not")}
RECURSIVE = {
    "anyOf": {"anyOf": [*TAGGED.values(), LEAF]},
    "oneOf of references": {"oneOf": [*({"$ref": f"#/$defs/{op}"} for op in TAGGED), LEAF]},
    "untagged": {"anyOf": [*(schema(["args"], args=NODES, op="string") for _ in TAGGED), LEAF]},
    "allOf": {"allOf": [schema(args=NODES, op="string"), schema(args=NODES), schema(args=NODES, field="string")]},
}


@pytest.mark.parametrize("siblings", [0, 30])
@pytest.mark.parametrize("kind", RECURSIVE)
def test_one_wrong_leaf_is_named_at_the_greatest_depth(make, kind, siblings):
    """Trying every choice at every level would take 3**30 steps."""
    tool = make("POST /x", schema(q=NODE) | {"$defs": {"node": RECURSIVE[kind], **TAGGED}})
    tree = {"field": []}
    for _ in range(MAX_DEPTH // 2 - 2):
        tree = {"args": [*[{"field": "a"}] * siblings, tree], "op": "not"}
    (problem,) = refusal(tool, {"q": tree}).text.split("\n- ")[1:]
    assert problem.endswith(f'.args[{siblings}].field: [] is not of type "string"')


@pytest.mark.parametrize(
    ("rule", "value", "says"),
    [
        (NODE, {"op": "xor", "args": []}, 'v: op: "and" was expected, or op: "or" was expected'),
        ({"oneOf": [{"type": "integer"}, {"minimum": 0}]}, 1, "v: fits more than one"),
        ({"not": {"const": 1}}, 1, 'v: must not fit {"const":1}'),
        ({"contains": {"const": 1}}, [2], "v: needs an item"),
        ({"if": {"minimum": 5}, "then": {"multipleOf": 5}}, 6, "v: 6 is not a multiple of 5"),
        ({"prefixItems": [{}, {"type": "string"}]}, [1, 2], "v[1]: 2 is not"),
        ({"patternProperties": {"^x/": {"type": "string"}}}, {"x/a": 1}, "v.x/a: 1 is not"),
        ({"propertyNames": {"maxLength": 1}}, {"ab": 1}, "v.ab: "),
        ({"dependentSchemas": {"a": schema(["b"], a={})}}, {"a": 1}, "v.b: required"),
        ({"anyOf": [{"$ref": "#/properties/v"}, {"type": "string"}], "minimum": 2}, 1.5, "v: 1.5 is less"),
        ({"unevaluatedItems": False}, [1], "do not fit the schema"),
    ],
)
def test_each_kind_of_rule_is_explained(make, rule, value, says):
    tool = make("POST /x", schema(v=rule) | {"$defs": {"node": RECURSIVE["anyOf"]}})
    assert says in refusal(tool, {"v": value}).text
