"""Says where invalid arguments break their schema, briefly and precisely enough for a model to repair its call.

The validator's own list of errors tries every choice of every anyOf, which is exponential in a recursive schema. So
this walks the schema itself, into only the choice that the model most likely meant, and stops when enough is found.
"""

import re
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import jsonschema_rs
import msgspec
from jsonschema_rs import ValidationError, ValidationErrorKind

from gateway.config.yaml import Place
from gateway.core.messages import Json
from gateway.tools.schema import near_miss, resolve, resolved

_UNIONS = ("anyOf", "oneOf")
# The keywords that apply no other schema, and so are checked without looking further down.
_OWN = re.compile(
    r"type|enum|const|required|dependentRequired|pattern|format|multipleOf|uniqueItems"
    r"|(min|max)(imum|Length|Items|Properties)|exclusiveM(in|ax)imum"
)
_COMPARE_CONTENT = {"enum", "const", "uniqueItems"}
_MAX_CHOICES_TOLD = 4
_MAX_SECONDS = 0.5  # of CPU; only megabytes of deeply nested arguments take as long
_MAX_RANKED = 50  # violations of one choice


def brief(text: str, length: int = 200) -> str:
    text = text if len(text) <= length else f"{text[: length // 2]} … {text[-length // 2 :]}"
    return text.encode(errors="replace").decode()


def place(path: Sequence[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return brief("".join(steps).removeprefix("."), 100) or "arguments"


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _listed(names: Iterable[object]) -> str:
    return brief(", ".join(map(as_json, names)), 600)


def undeclared(path: Place, name: str, declared: Collection[str]) -> str:
    known = f"The known ones are {_listed(declared)}" if declared else "There are none"
    return f"{place((*path, name))}: unknown argument{near_miss(name, declared)}. {known}."


def explain(error: ValidationError) -> str:
    kind = error.kind
    if isinstance(kind, ValidationErrorKind.Enum):
        words = [option for option in kind.options if isinstance(option, str)]
        hint = near_miss(error.instance, words) if isinstance(error.instance, str) else ""
        return f"{brief(_listed([error.instance]), 80)} is not one of {_listed(kind.options)}{hint}"
    if isinstance(kind, ValidationErrorKind.AnyOf):
        return brief(", or ".join(explain(errors[0]) for errors in kind.context), 800)
    return brief(error.message) + ("; if you have no value, leave it out" if error.instance is None else "")


class Violation(NamedTuple):
    path: Place
    text: str
    keyword: str = ""  # `const` also stands for an enum of one value

    def __str__(self) -> str:
        return f"{place(self.path)}: {self.text}"


class _OutOfTime(Exception):
    """Its argument is the path that the search had reached."""


class ViolationFinder:
    def __init__(self, schema: Json) -> None:
        self._root = schema
        self._whole = jsonschema_rs.validator_map_for(schema, validate_formats=True, offline=True)
        self._pointers = dict(_pointers(schema, "#"))
        self._validator_class = jsonschema_rs.validator_cls_for(schema)
        self._deadline = 0.0
        self._own: dict[int, jsonschema_rs.Validator] = {}

    def find(self, arguments: Json) -> Iterator[Violation]:
        self._deadline = time.thread_time() + _MAX_SECONDS
        try:
            yield from self._walk(self._root, arguments, (), set(), None)
        except _OutOfTime as stop:
            yield Violation(stop.args[0], "too long to search further; check all of it against the schema")

    def _walk(self, schema: Any, value: Any, path: Place, seen: set[object], depth: int | None) -> Iterator[Violation]:
        """With a `depth`, it looks only that many levels into the value."""
        if schema is False:
            yield Violation(path, "not allowed here")
        if not isinstance(schema, dict) or (id(schema), path) in seen:
            return
        if depth is None and self._is_valid(schema, value):
            return
        if time.thread_time() > self._deadline:
            raise _OutOfTime(path)
        seen.add((id(schema), path))
        yield from self._own_violations(schema, value, path, deep=depth is None)
        for inner in self._also_applied(schema, value):
            yield from self._walk(inner, value, path, seen, depth)
        for step, inner in () if depth == 0 else _member_schemas(schema, value):
            yield from self._walk(inner, value[step], (*path, step), seen, depth and depth - 1)
        if depth == 0 and isinstance(value, dict | list):
            return
        for keyword in filter(schema.get, _UNIONS):
            fitting = sum(self._is_valid(choice, value) for choice in schema[keyword])
            if not fitting:
                yield from self._likeliest(schema[keyword], value, path, seen, depth)
            elif fitting > 1 and keyword == "oneOf":
                yield Violation(path, "fits more than one of the schema's oneOf choices, but must fit exactly one")

    def _likeliest(
        self, choices: list[Any], value: Any, path: Place, seen: set[object], depth: int | None
    ) -> Iterator[Violation]:
        """The violations of the choice that fits best one level down. In a tie, the first of each choice."""
        glance = 0 if depth == 0 else 1
        ranked: dict[tuple[bool, ...], list[tuple[Any, list[Violation]]]] = {}
        for choice in choices:
            found = list(islice(self._walk(choice, value, path, seen.copy(), glance), _MAX_RANKED))
            ranked.setdefault(self._misfit(choice, value, path, found), []).append((choice, found))
        best = ranked[min(ranked)]
        choice, found = best[0]
        if len(best) == 1 or not found:
            yield from self._walk(choice, value, path, seen, None) if depth is None else found
            return
        firsts = [found[0] for _, found in best[:_MAX_CHOICES_TOLD]]
        texts = [f"{place(one.path[len(path) :])}: {one.text}" if one.path != path else one.text for one in firsts]
        others = f", or see the schema's {len(best) - len(firsts)} other choices" if len(best) > len(firsts) else ""
        yield Violation(path, brief(", or ".join(texts), 800) + others, found[0].keyword)

    def _misfit(self, choice: Any, value: Any, path: Place, found: list[Violation]) -> tuple[bool, ...]:
        """The signs that another choice was meant, strongest first."""
        wrong_type = any(one.keyword == "type" and one.path == path for one in found)
        wrong_tag = any(one.keyword == "const" and one.path != path for one in found)  # such as `kind: card`
        missing = any(one.keyword == "required" for one in found)
        declared = resolved(choice, self._root).get("properties")
        unrelated = bool(missing and declared and isinstance(value, dict) and not declared.keys() & value.keys())
        return wrong_type, wrong_tag or unrelated, missing, bool(found)

    def _own_violations(self, schema: Json, value: Any, path: Place, deep: bool) -> Iterator[Violation]:
        """The violations of the keywords that `_walk` does not follow."""
        if id(schema) not in self._own:
            own = {word: schema[word] for word in schema if _OWN.fullmatch(word)}
            self._own[id(schema)] = self._validator_class(own, validate_formats=True, offline=True)
        for error in self._own[id(schema)].iter_errors(value if schema.keys() & _COMPARE_CONTENT else _shallow(value)):
            if isinstance(error.kind, ValidationErrorKind.Required):
                yield Violation((*path, error.kind.property), "required, but missing", "required")
            else:
                yield Violation(path, explain(error), "const" if len(schema.get("enum", ())) == 1 else error.kind.name)
        if not deep:
            return
        if "not" in schema and self._is_valid(schema["not"], value):
            yield Violation(path, f"must not fit {brief(as_json(schema['not']))}")
        needs_item = isinstance(value, list) and "contains" in schema and schema.get("minContains", 1)
        if needs_item and not any(self._is_valid(schema["contains"], item) for item in value):
            yield Violation(path, f"needs an item that fits {brief(as_json(schema['contains']))}")
        for name in value if isinstance(value, dict) and "propertyNames" in schema else ():
            yield from self._walk(schema["propertyNames"], name, (*path, name), set(), None)

    def _also_applied(self, schema: Json, value: Any) -> Iterator[Any]:
        """The other schemas that the value itself must fit."""
        if reference := schema.get("$ref") or schema.get("$dynamicRef") or schema.get("$recursiveRef"):
            yield resolve(reference, self._root)
        yield from schema.get("allOf", ())
        if "if" in schema:
            yield schema.get("then" if self._is_valid(schema["if"], value) else "else")
        if isinstance(value, dict):
            yield from (inner for name, inner in schema.get("dependentSchemas", {}).items() if name in value)

    def _is_valid(self, schema: Any, value: Any) -> bool:
        if isinstance(schema, bool):
            return schema
        validator = self._whole.get(self._pointers.get(id(schema), "none"))
        return validator is None or validator.is_valid(value)


def _shallow(value: Any) -> Any:
    """The value without what is nested in it, which every error would copy."""
    if isinstance(value, dict):
        return {name: "…" if isinstance(item, dict | list) else item for name, item in value.items()}
    return ["…" if isinstance(item, dict | list) else item for item in value] if isinstance(value, list) else value


def _member_schemas(schema: Json, value: Any) -> Iterator[tuple[Any, Any]]:
    """Each name or index of the value, with a schema that applies there."""
    if isinstance(value, list):
        first, rest = schema.get("prefixItems", ()), schema.get("items")
        if isinstance(rest, list):  # drafts before 2020-12
            first, rest = rest, schema.get("additionalItems")
        for index in range(len(value) if rest is not None else min(len(first), len(value))):
            yield index, first[index] if index < len(first) else rest
    elif isinstance(value, dict):
        declared, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
        for name in value:
            matched = [inner for pattern, inner in patterns.items() if _matcher(pattern).is_valid(name)]
            matched += [declared[name]] if name in declared else []
            yield from ((name, inner) for inner in matched or [schema.get("additionalProperties")])


@lru_cache(maxsize=256)
def _matcher(pattern: str) -> jsonschema_rs.Validator:
    """A matcher for a schema's pattern, which is in JavaScript's dialect and not in that of `re`."""
    return jsonschema_rs.validator_for({"pattern": pattern})


def _pointers(node: Any, pointer: str) -> Iterator[tuple[int, str]]:
    """The JSON pointer of each object in the schema, by its `id`."""
    if isinstance(node, dict):
        yield id(node), pointer
    for step, inner in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield from _pointers(inner, f"{pointer}/{str(step).replace('~', '~0').replace('/', '~1')}")
