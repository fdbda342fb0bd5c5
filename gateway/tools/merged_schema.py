"""What validation leaves undone: undeclared arguments, defaults, and values of the wrong type that can be mended."""

from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any

import msgspec

from gateway.config.yaml import Place
from gateway.core.messages import Json
from gateway.core.reading import BAD_JSON
from gateway.tools.schema import allows_type, resolve, types_of

_CONTAINERS = (dict, list)


class Inspection(msgspec.Struct):
    undeclared: list[tuple[Place, str, Json]] = []  # an object's place, the name, and the declared ones
    defaults: list[tuple[Json, Json]] = []  # an object, and the defaults for its members


class MergedSchema:
    """The schemas for one place in the arguments, over every $ref and branch. Inner ones are merged on first use."""

    def __init__(self, schemas: list[tuple[Any, bool]], root: Json, known: dict[object, "MergedSchema"]) -> None:
        self._root = root
        self._known = known
        self._schemas = [schema for schema, _ in schemas]
        self._allowed: dict[type, bool] = {}
        self._parts: list[tuple[Json, bool]] = []  # each with whether it is certain to apply
        for schema, certain in schemas:
            self._gather(schema, certain)

    def _gather(self, schema: Any, certain: bool) -> None:
        if not isinstance(schema, dict) or any(schema is part for part, _ in self._parts):
            return
        self._parts.append((schema, certain))
        if "$ref" in schema:
            self._gather(resolve(schema["$ref"], self._root), certain)
        for part in schema.get("allOf", ()):
            self._gather(part, certain)
        choices = [part for part in (*schema.get("anyOf", ()), *schema.get("oneOf", ())) if part != {"type": "null"}]
        for part in choices:
            self._gather(part, certain and len(choices) == 1)
        for part in (schema.get("then"), schema.get("else"), *schema.get("dependentSchemas", {}).values()):
            self._gather(part, False)

    def _inner(self, schemas: list[tuple[Any, bool]]) -> "MergedSchema":
        key = tuple((id(schema), certain) for schema, certain in schemas)
        if key not in self._known:
            self._known[key] = MergedSchema(schemas, self._root, self._known)
        return self._known[key]

    def _under(self, *keywords: str) -> list[tuple[Any, bool]]:
        return [(part[word], certain) for part, certain in self._parts for word in keywords if word in part]

    @cached_property
    def properties(self) -> dict[str, list[tuple[Any, bool]]]:
        found: dict[str, list[tuple[Any, bool]]] = {}
        for properties, certain in self._under("properties"):
            for name, schema in properties.items():
                found.setdefault(name, []).append((schema, certain))
        return {name: [] for names, _ in self._under("required") for name in names} | found

    @cached_property
    def _members(self) -> dict[str, "MergedSchema"]:
        return {name: self._inner(schemas) for name, schemas in self.properties.items()}

    @cached_property
    def _items(self) -> "MergedSchema":
        return self._inner([] if self._under("prefixItems") else self._under("items"))

    @cached_property
    def _extras(self) -> "MergedSchema | None":
        """The shape of members that are not declared, or None if there may be none."""
        extras = [pair for pair in self._under("additionalProperties", "unevaluatedProperties") if pair[0] is not False]
        if extras or self._under("patternProperties"):
            return self._inner(extras)
        if self._parts and self._parts[0][0] is self._root:
            return None
        free_form = any(
            not certain and "object" in types_of(part) and not part.keys() & {"properties", "allOf", "$ref"}
            for part, certain in self._parts
        )
        return self._inner([]) if free_form or not self._under("properties") else None

    @cached_property
    def defaults(self) -> Json:
        return {
            name: default
            for name, member in self._members.items()
            for default, certain in reversed(member._under("default"))
            if certain and default is not None
        }

    @cached_property
    def _never_null(self) -> set[str]:
        required = {name for names, certain in self._under("required") if certain for name in names}
        return {
            name
            for name, schemas in self.properties.items()
            if name not in required and not any(allows_type(schema, None, self._root) for schema, _ in schemas)
        }

    def mended(self, value: Any) -> Any:
        """The value, with each part that is of the wrong type replaced by its one lossless reading, if it has one."""
        if not self._parts:
            return value
        if not self._allows_type(value) and self._allows_type(reading := _other_reading(value)):
            value = reading
        if isinstance(value, list):
            return list(map(self._items.mended, value))
        if not isinstance(value, dict):
            return value
        return {
            name: member.mended(item) if (member := self._members.get(name, self._extras)) else item
            for name, item in value.items()
            if not (item is None and name in self._never_null)
        }

    def _allows_type(self, value: object) -> bool:
        if type(value) not in self._allowed:
            self._allowed[type(value)] = any(allows_type(schema, value, self._root) for schema in self._schemas)
        return self._allowed[type(value)]

    def visit(self, value: Json | list[Any], path: Place, drop_nulls: bool, inspection: Inspection) -> None:
        """Moves undeclared members to `inspection`, and notes defaults. `drop_nulls` drops strict mode's nulls."""
        if not self._parts:
            return
        if isinstance(value, list):
            for index, item in enumerate(value):
                if type(item) in _CONTAINERS:
                    self._items.visit(item, (*path, index), drop_nulls, inspection)
            return
        for name, item in list(value.items()):
            member = self._members.get(name, self._extras)
            if member is None:
                inspection.undeclared.append((path, name, self.properties))
                del value[name]
            elif item is None and drop_nulls and name in self._never_null:
                del value[name]
            elif type(item) in _CONTAINERS:
                member.visit(item, (*path, name), drop_nulls, inspection)
        if self.defaults:
            inspection.defaults.append((value, self.defaults))


def _other_reading(value: Any) -> Any:
    """An integer as text, or text as the JSON that it spells. A float's spelling is lost: 1.10 is not "1.1"."""
    if type(value) is int:
        return str(value)
    with suppress(*BAD_JSON, ArithmeticError):
        reading = _exact_decoder.decode(value) if isinstance(value, str) else None
        if not (reading is None or isinstance(reading, str)):
            return reading
    return value


def _exact_float(text: str) -> float:
    """Refuses a number that would be rounded, and one such as 12e3, which is more likely a hexadecimal id."""
    number = float(text)
    if Decimal(repr(number)) != Decimal(text) or text.lower().replace("e", "").isdigit():
        raise ValueError
    return number


_exact_decoder = msgspec.json.Decoder(float_hook=_exact_float)
