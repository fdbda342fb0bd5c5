"""A tool's interface to the model: its definition, in a form that providers accept, and the check of its arguments."""

import copy
from typing import Any

from jsonschema_rs import ValidationError

from gateway.config.service import ToolConfig
from gateway.core.examples import Example
from gateway.core.messages import Json
from gateway.core.prompt import ToolDefinition
from gateway.tools.argument_errors import explain
from gateway.tools.arguments import Parameters
from gateway.tools.schema import NESTED, Flaw, allows_type, near_miss, resolved, subschemas, types_of
from gateway.tools.tool import ToolInterface

_APPROVAL = "A call may wait for a person's approval, and may be denied."
_NOT_AT_ROOT = ("oneOf", "anyOf", "allOf", "enum", "not")
_NOT_STRICT = ("allOf", "not", "if", "dependentRequired", "dependentSchemas", "patternProperties")


def build_interface(name: str, description: str, schema: Json, config: ToolConfig) -> ToolInterface:
    try:
        parameters = Parameters(schema, config.strict)
    except ValueError as error:
        path, cause = (error.instance_path, explain(error)) if isinstance(error, ValidationError) else ([], str(error))
        return ToolInterface(flaws=((("parameters", *path), f"not a valid JSON Schema: {cause}"),))
    offered, flaws = portable_form(schema)
    strict_schema, obstacles = strict_form(offered) if config.strict else (offered, [])
    flaws = [(("parameters", *path), why) for path, why in flaws + parameters.drop_bad_defaults() + obstacles]
    examples = []
    for index, example in enumerate(config.examples):
        if faults := example.call and parameters.faults(example.arguments):
            flaws += [(("examples", index, "arguments"), fault) for fault in faults]
        else:
            examples.append(Example(example.user, example.arguments if example.call else None))
    if config.approval:
        description = f"{description.rstrip()} {_APPROVAL}".lstrip()
    strict = config.strict and not obstacles
    offered = strict_schema if strict else offered
    definition = ToolDefinition(name, description, offered, strict, examples=tuple(examples))
    return ToolInterface(definition, parameters, tuple(flaws))


def portable_form(schema: Json) -> tuple[Json, list[Flaw]]:
    """The nearest schema that providers accept, and what had to change. The schema must be a valid one."""
    flaws: list[Flaw] = [
        ((keyword,), f"providers refuse {keyword} at the top of a schema; move it into a property")
        for keyword in _NOT_AT_ROOT
        if keyword in schema
    ]
    if schema.get("type", "object") != "object":
        flaws.append((("type",), "a tool's arguments are an object: write type: object, and list its properties"))
    if "properties" not in schema:
        strays = [
            name for name, value in schema.items() if name not in NESTED and isinstance(value, dict) and "type" in value
        ]
        flaws += [((name,), "is no keyword of JSON Schema; arguments go under properties") for name in strays]
    elif not schema.get("additionalProperties") and not flaws:
        known = schema["properties"]
        unknown = [name for name in schema.get("required", ()) if name not in known]
        flaws += [(("required",), f"{name} is not in properties{near_miss(name, known)}") for name in unknown]
    portable = {keyword: value for keyword, value in resolved(schema, schema).items() if keyword not in _NOT_AT_ROOT}
    branches = [resolved(branch, schema) for union in ("oneOf", "anyOf", "allOf") for branch in schema.get(union, ())]
    portable |= {"type": "object", "properties": _properties_of(branches) | portable.get("properties", {})}
    if any(map(_lacks_items, (node for _, node in subschemas(portable)))):
        portable = copy.deepcopy(portable)
        for path, node in subschemas(portable):
            if _lacks_items(node):
                flaws.append((path, "providers refuse an array with no items; add one, such as items: {type: string}"))
                node["items"] = {}
    return portable, flaws


def _properties_of(branches: list[Json]) -> Json:
    forms: dict[str, list[Any]] = {}
    for branch in branches:
        for name, form in branch.get("properties", {}).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    return {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in forms.items()}


def _lacks_items(schema: Json) -> bool:
    return "array" in types_of(schema) and "items" not in schema


def strict_form(schema: Json) -> tuple[Json, list[Flaw]]:
    """Every object closed and every property required, with null for "not given"; and what has no such form."""
    strict = copy.deepcopy(schema)
    flaws: list[Flaw] = []
    for path, node in {id(node): (path, node) for path, node in subschemas(strict)}.values():  # YAML anchors share
        flaws += [((*path, word), f"strict mode has no {word}") for word in _NOT_STRICT if word in node]
        if not node.keys() & {"type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"}:
            flaws.append((path, "strict mode needs a type here"))
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
        node.pop("default", None)
        if "object" in types_of(node) or "properties" in node:
            if node.get("additionalProperties", "properties" not in node) is not False:
                flaws.append((path, "strict mode has no free-form objects: list the properties, and allow no others"))
            properties = node.setdefault("properties", {})
            for name in properties.keys() - node.get("required", ()):
                if not allows_type(properties[name], None, schema):
                    properties[name] = {"anyOf": [properties[name], {"type": "null"}]}
            node |= {"required": list(properties), "additionalProperties": False}
    return strict, flaws
