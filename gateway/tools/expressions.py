"""Runs a tool file's JMESPath expressions over JSON replies."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter

from gateway.config.yaml import Place
from gateway.core.reading import BAD_JSON
from gateway.tools.schema import Flaw, near_miss

# All that an expression can raise on data that it does not fit. The messages may quote that data.
MISFIT = (ValueError, TypeError, ArithmeticError, RecursionError)

_Step = Callable[[Any], Any]
_MAX_UNINTERRUPTED = 4 << 20  # msgspec lets no other thread run, which at this size is for about 10 ms
_yielding_decoder = json.JSONDecoder(object_hook=lambda members: members)  # other threads run during Python calls
_library: Any = TreeInterpreter()


class Expression:
    def __init__(self, source: str) -> None:
        """Raises ValueError for an expression that is not valid."""
        try:
            self.tree: Any = jmespath.compile(source).parsed
            for name in (node["value"] for node in _nodes(self.tree) if node["type"] == "function_expression"):
                if name not in Functions.FUNCTION_TABLE:  # jmespath itself finds this out only when it gets there
                    raise JMESPathError(f"there is no function {name}{near_miss(name, Functions.FUNCTION_TABLE)}")
            self.search = _compile(self.tree)
            self.fields = {node["value"] for node in _nodes(self.tree) if node["type"] == "field"}
        except (ValueError, RecursionError) as error:
            raise ValueError(f"not valid JMESPath: {str(error).splitlines()[0].rstrip(':')}") from None

    def missing(self, data: Any, result: Any) -> str | None:
        """If the result is empty only because the data lacks a field or a list, says which. Else None."""
        if not _holds_nothing(result):
            return None
        tracer = _Tracer()
        tracer.visit(self.tree, data)
        for node in _nodes(self.tree):  # a filter's condition and a default both allow for absent fields
            children = node["children"]
            if node["type"] == "filter_projection" or (node["type"] == "or_expression" and _is_literal(children[1])):
                for inner in _nodes(children[2] if node["type"] == "filter_projection" else children[0]):
                    tracer.found.pop(id(inner), None)
        lacking = next((node for node in _nodes(self.tree) if tracer.found.get(id(node)) is False), None)
        return lacking and (f"field {lacking['value']!r}" if lacking["type"] == "field" else "list at that place")


def compiled(source: str | None, path: Place, flaws: list[Flaw]) -> Expression | None:
    """The expression at `path` in a tool, if it has one. A mistake in it is added to `flaws`."""
    try:
        return None if source is None else Expression(source)
    except ValueError as error:
        flaws.append((path, str(error)))
        return None


class _Tracer(TreeInterpreter):
    def __init__(self) -> None:
        super().__init__()
        self.found: dict[int, bool] = {}  # whether each node that needs a field or a list ever got one, by its id
        self._results: dict[int, Any] = {}

    def visit(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        result = self._results[id(node)] = super().visit(node, *args, **kwargs)
        kind = node["type"]
        if kind in ("field", "index", "slice", "projection", "filter_projection", "flatten"):
            given = args[0] if kind in ("field", "index", "slice") else self._results[id(node["children"][0])]
            if given is not None and not self.found.get(id(node)):
                has_field = kind == "field" and isinstance(given, dict) and node["value"] in given
                self.found[id(node)] = has_field if kind == "field" else isinstance(given, list)
        return result


def _is_literal(node: Any) -> bool:
    return bool(node["type"] == "literal")


def _holds_nothing(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_holds_nothing, value.values() if isinstance(value, dict) else value))
    return value is None


def _nodes(node: Any) -> Iterator[Any]:
    yield node
    for child in node["children"]:
        if isinstance(child, dict):
            yield from _nodes(child)


def _compile(node: Any) -> _Step:
    """Turns the common kinds of node into closures, which are several times quicker than the library."""
    steps = [_compile(child) for child in node["children"] if isinstance(child, dict)]
    own = node.get("value")
    match node["type"], steps:
        case "field", _:
            return lambda value: value.get(own) if type(value) is dict else None
        case "identity" | "current", _:
            return lambda value: value
        case "key_val_pair", [step]:
            return step
        case "subexpression" | "index_expression" | "pipe", _:
            return partial(_chain, steps)
        case "multi_select_dict", _:
            named = [(child["value"], step) for child, step in zip(node["children"], steps, strict=True)]
            return lambda value: None if value is None else {name: step(value) for name, step in named}
        case "multi_select_list", _:
            return lambda value: None if value is None else [step(value) for step in steps]
        case "and_expression", [left, right]:
            return lambda value: first if is_false(first := left(value)) else right(value)
        case "or_expression", [left, right]:
            return lambda value: right(value) if is_false(first := left(value)) else first
        case "comparator", [left, _] if _is_literal(node["children"][1]):
            return _comparison(node, left)
        case "projection", [base, step]:
            return lambda value: _project(base(value), step, None)
        case "filter_projection", [base, step, condition]:
            return lambda value: _project(base(value), step, condition)
        case "function_expression", _ if all(child["type"] != "expref" for child in node["children"]):
            call = Functions().call_function
            return lambda value: call(own, [step(value) for step in steps])
    return partial(_library.visit, node)


def _chain(steps: list[_Step], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


def _comparison(node: Any, left: _Step) -> _Step:
    literal, compare = node["children"][1]["value"], _library.COMPARATOR_FUNC[node["value"]]
    kinds = (str,) if type(literal) is str else (int, float) if type(literal) in (int, float) else ()
    return lambda value: compare(item, literal) if type(item := left(value)) in kinds else _library.visit(node, value)


def _project(items: Any, step: _Step, condition: _Step | None) -> list[Any] | None:
    if type(items) is not list:
        return None
    if condition:
        items = [item for item in items if (holds := condition(item)) is not False and not is_false(holds)]
    return [value for value in map(step, items) if value is not None]


def is_false(value: object) -> bool:
    """Whether JMESPath counts the value as false. Unlike Python, it counts 0 as true."""
    return value is None or value is False or value in ("", [], {})


def decode(text: str) -> Any:
    """Parses JSON, also with the NaN and the half surrogate pairs that real APIs send and msgspec refuses."""
    if len(text) <= _MAX_UNINTERRUPTED:
        with suppress(*BAD_JSON):
            return msgspec.json.decode(text)
    return _yielding_decoder.decode(text)


def encode(value: object) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:  # half a surrogate pair, which only an escape can write
        return json.dumps(value, separators=(",", ":"))
