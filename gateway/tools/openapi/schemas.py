"""Turns OpenAPI's dialects of JSON Schema into the plain one that providers accept.

What is left out for size is left for the API to check, so trimming never refuses a valid value.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jsonschema_rs
import msgspec

from gateway.core.messages import Json
from gateway.tools.openapi.document import Document
from gateway.tools.openapi.errors import Unusable
from gateway.tools.openapi.flattening import LOWER_BOUNDS, UNIONS, UPPER_BOUNDS, fields, flatten, is_file, types
from gateway.tools.openapi.wording import plain, sentences, unique

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_COPIED = ("enum", "const", "multipleOf")
_CHECKED_FORMATS = ("date", "email", "ipv4", "ipv6", "uuid")
# APIs take more under these names than the standards do, such as +0000 for a time zone or 5s for a duration.
_MENTIONED_FORMATS = ("date-time", "duration", "hostname", "time", "uri")
_MAX_NODES = 2000  # of one argument; a few references can stand for millions


class SchemaTooLarge(Exception):
    pass


class NeedsFile(Unusable):
    pass


@dataclass(frozen=True)
class Detail:
    """How much of a schema to keep."""

    text: int  # the characters of a description
    optional_text: bool = True  # whether optional fields keep theirs
    depth: int = 8  # an object inside more optional fields than this is only outlined
    optional_fields: bool = True  # whether objects list theirs


class Converter:
    """Converts one argument. References are inlined, except those in a cycle, which go to `definitions`."""

    def __init__(self, document: Document, detail: Detail, names: dict[str, str]) -> None:
        self._document = document
        self._detail = detail
        self._names = names  # of the references in cycles, shared by the arguments of a tool
        self._nodes = 0
        self.definitions: Json = {}
        self.trimmed = False

    def convert(self, raw: Any, depth: int = 0, inside: tuple[str, ...] = (), described: bool = True) -> Json:
        self._nodes += 1
        if self._nodes > _MAX_NODES:
            raise SchemaTooLarge
        if not isinstance(raw, dict):
            return {}
        if "$ref" in raw or "allOf" in raw:
            meaning = {key: value for key, value in raw.items() if key not in ("description", "title")}
            if str(meaning) in inside:
                return self._define(meaning)
            inside = (*inside, str(meaning))
        source = flatten(self._document, raw)
        if is_file(source):
            raise NeedsFile("it needs a file that a model cannot write")
        union = next((key for key in UNIONS if source.get(key)), None)
        outline = ""
        if depth > self._detail.depth and source.get("properties"):
            self.trimmed = True
            schema: Json = {"type": "object", "additionalProperties": True}
            outline = plain(f"Fields: {', '.join(name for name, _, _ in fields(self._document, source))}", 400)
        else:
            schema = self._union(source, union, depth, inside) if union else self._single(source, depth, inside)
        if source.get("nullable") is True or source.get("x-nullable") is True or "null" in types(source):
            schema = _or_null(schema)
        text = _describe(source, self._detail.text if described else 0)
        if text := sentences(text, outline) if outline else text:
            schema = dict.fromkeys(schema.keys() & {"type"}) | {"description": text} | schema | {"description": text}
        return schema

    def _define(self, raw: Json) -> Json:
        if (name := self._names.get(str(raw))) is None:
            named = re.search(r"/(\w+)'", str(raw), re.ASCII)
            name = self._names[str(raw)] = unique(named[1] if named else "Node", self._names.values())
        if name not in self.definitions:
            self.definitions[name] = {}
            self.definitions[name] = self.convert(raw, 1)
        return {"$ref": f"#/$defs/{name}"}

    def _union(self, source: Json, union: str, depth: int, inside: tuple[str, ...]) -> Json:
        # Objects refuse fields that they do not list, so each branch must list the shared ones too.
        shared = {key: source[key] for key in ("type", "properties", "required", "items") if key in source}
        branches = []
        for branch in source[union]:
            parts = [part for part in (shared, _tag(source, branch)) if part]
            branches.append(self.convert({"allOf": [*parts, branch]} if parts else branch, depth, inside))
        others = [branch for branch in branches if branch.get("type") != "null"]
        if len(others) == 1:
            return _or_null(others[0]) if len(branches) > 1 else others[0]
        return {"anyOf": branches}  # not oneOf: what tells its branches apart may be among the keywords left out

    def _single(self, source: Json, depth: int, inside: tuple[str, ...]) -> Json:
        kinds = [kind for kind in types(source) if kind in _TYPES]
        if source.get("format") == "int-or-string" or source.get("x-kubernetes-int-or-string"):
            kinds = ["integer", "string"]
        schema: Json = {"type": kinds[0] if len(kinds) == 1 else kinds} if kinds else {}
        schema |= {key: source[key] for key in _COPIED if source.get(key) not in (None, [])}
        schema |= {key: source[key] for key in (*LOWER_BOUNDS, *UPPER_BOUNDS) if _is_real_bound(source.get(key))}
        for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
                schema[exclusive] = schema.pop(bound)
        if source.get("format") in _CHECKED_FORMATS:
            schema["format"] = source["format"]
        elif source.get("format") == "date-time":
            schema["pattern"] = r"^\d{4}-\d\d-\d\d"
        elif source.get("format") == "byte" or source.get("contentEncoding") == "base64":
            schema["pattern"] = "^[A-Za-z0-9+/_-]*={0,2}$"  # base64
        with suppress(KeyError, ValueError):  # a pattern in another dialect is left to the API
            jsonschema_rs.validator_for({"pattern": source["pattern"]})
            schema["pattern"] = source["pattern"]
        if "array" in kinds:
            schema |= {"uniqueItems": True} if source.get("uniqueItems") else {}
            schema["items"] = self.convert(source.get("items"), depth, inside, self._detail.optional_text)
            if "prefixItems" in source:
                schema["prefixItems"] = [self.convert(item, depth, inside) for item in source["prefixItems"]]
        if "object" in kinds:
            schema |= self._fields(source, depth, inside)
        return schema

    def _fields(self, source: Json, depth: int, inside: tuple[str, ...]) -> Json:
        properties, required = {}, []
        extras = source.get("additionalProperties", not source.get("properties"))
        for name, raw, needed in fields(self._document, source):
            if not needed and not self._detail.optional_fields:
                self.trimmed = extras = True
                continue
            with suppress(*() if needed else [NeedsFile]):
                properties[name] = self.convert(raw, depth + (not needed), inside, needed or self._detail.optional_text)
                required += [name] if needed else []
        schema: Json = {"properties": properties} if source.get("properties") or properties else {}
        schema |= {"required": required} if required else {}
        if extras is not False:
            schema["additionalProperties"] = self.convert(extras, depth + 1, inside) or True
        elif not properties:
            schema["additionalProperties"] = False
        return schema


def _tag(source: Json, branch: Json) -> Json:
    """The value of the discriminator that selects a branch."""
    if not isinstance(rule := source.get("discriminator"), dict) or "$ref" not in branch:
        return {}
    names = (branch["$ref"], branch["$ref"].rpartition("/")[2])
    values = [value for value, target in (rule.get("mapping") or {}).items() if target in names]
    name = rule["propertyName"]
    return {"properties": {name: {"enum": values} if values else {"example": names[1]}}, "required": [name]}


def _is_real_bound(bound: object) -> bool:
    """Whether it is more than a number type's limit, such as 1.8e308, which generators write for no bound."""
    return isinstance(bound, int | float) and (bound == 0 or 1e-18 < abs(bound) < 1e18)


def _or_null(schema: Json) -> Json:
    if "null" in types(schema):
        return schema
    if "type" not in schema or "const" in schema:
        return {"anyOf": [schema, {"type": "null"}]} if schema else schema
    choices = {"enum": [*schema["enum"], None]} if None not in schema.get("enum", [None]) else {}
    return schema | {"type": [*types(schema), "null"]} | choices


def _describe(source: Json, limit: int) -> str:
    """A schema's description. A default is only named here: if it were sent, a partial update would reset it."""
    if source.get("deprecated"):
        return "Deprecated."
    form = f"Format: {source['format']}" if source.get("format") in _MENTIONED_FORMATS else ""
    if not limit:
        return form
    text = plain(source.get("description"), limit)
    text = sentences(text, form) if form else text
    for key in ("default", "example"):
        value = source.get(key)
        if isinstance(value, str | int | float) and 0 < len(str(value)) < 60 and key not in text.lower():
            return sentences(text, f"{key.title()}: {msgspec.json.encode(value).decode()}.")
    return text
