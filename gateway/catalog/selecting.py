"""JMESPath over a JSON reply."""

from typing import Any

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.parser import ParsedResult
from msgspec import Raw

from gateway.catalog.schema import near_miss
from gateway.protocol.large import LARGE

# All that running an expression can raise. The messages quote the data.
MISFIT = (ValueError, TypeError, ArithmeticError, RecursionError)


def compile_expression(expression: str) -> ParsedResult:
    """Raises ValueError."""
    try:
        compiled = jmespath.compile(expression)
        _check_functions(compiled.parsed)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JMESPath: {str(error).splitlines()[0].rstrip(':')}") from None
    return compiled


def _check_functions(node: Any) -> None:
    """jmespath itself checks a function only when it runs it."""
    if node["type"] == "function_expression":
        name, known = node["value"], Functions.FUNCTION_TABLE
        if name not in known:
            raise JMESPathError(f"there is no function {name}{near_miss(name, known)}")
    for child in node["children"]:
        if isinstance(child, dict):
            _check_functions(child)


def is_false(value: object) -> bool:
    """As JMESPath has it: 0 is true."""
    return value is None or value is False or value in ("", [], {})


def decode(data: str | Raw, depth: int = 0) -> Any:
    """One call into the parser holds the interpreter throughout, so a large value takes many calls."""
    if len(data) > LARGE and depth < 6:
        outer = msgspec.json.decode(data, type=dict[str, Raw] | list[Raw] | str | int | float | bool | None)
        if isinstance(outer, dict):
            return {key: decode(value, depth + 1) for key, value in outer.items()}
        return [decode(item, depth + 1) for item in outer] if isinstance(outer, list) else outer
    return msgspec.json.decode(data)
