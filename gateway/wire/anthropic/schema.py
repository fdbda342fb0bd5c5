"""The JSON Schemas that Anthropic's strict tools and structured output accept, and how they differ from OpenAI's."""

from typing import Any

import msgspec

_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
_KEPT = {"type", "enum", "const", "$ref", "required", "additionalProperties", "pattern", "default", "title"}


def narrowed(schema: Any) -> Any:
    """The schema for Anthropic. A constraint that it would refuse moves to the description, for the model to read."""
    if not isinstance(schema, dict):
        return schema
    kept: dict[str, Any] = {}
    moved = {}
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs", "definitions") and isinstance(value, dict):
            kept[keyword] = {name: narrowed(member) for name, member in value.items()}
        elif keyword in ("anyOf", "oneOf", "allOf") and isinstance(value, list):
            kept[keyword.replace("oneOf", "anyOf")] = [narrowed(member) for member in value]
        elif keyword == "items":
            kept[keyword] = narrowed(value)
        elif (
            keyword in _KEPT
            or (keyword == "format" and value in _FORMATS)
            or (keyword == "minItems" and value in (0, 1))
        ):
            kept[keyword] = value
        elif keyword not in ("description", "$schema"):
            moved[keyword] = value
    if "properties" in kept:  # an object that lists none stays open, and is refused: closed, it could only be {}
        kept.setdefault("additionalProperties", False)
    if "enum" in kept and isinstance(kept.get("type"), list):  # refused together, and the values say it all
        del kept["type"]
    notes = [str(schema.get("description") or ""), msgspec.json.encode(moved).decode() if moved else ""]
    if description := "\n\n".join(filter(None, notes)):
        kept["description"] = description
    return kept


def can_be_strict(schema: object) -> bool:
    """Whether OpenAI can enforce the schema, which takes objects that are closed and have no optional field."""
    if not isinstance(schema, dict):
        return not isinstance(schema, list) or all(map(can_be_strict, schema))
    match schema:
        case {"properties": dict(properties), "required": list(required), "additionalProperties": False}:
            members = [*properties.values(), schema.get("$defs")]
            return all(name in required for name in properties) and can_be_strict(members)
        case {"type": "object"} | {"properties": _} | {"allOf": _} | {"oneOf": _}:
            return False
    return can_be_strict(list(schema.values()))
