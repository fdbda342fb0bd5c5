"""Runs a model's JMESPath, of which a few characters can ask for exponential time and memory."""

from typing import Any

from jmespath import Options
from jmespath.functions import Functions, signature
from jmespath.visitor import TreeInterpreter

from gateway.tools.expressions import Expression, encode

_BUDGET = 64 << 20  # characters of JSON, over all the values that a search looks at or makes
_STEP = 64  # what each step costs besides, which allows a million of them
_TOO_COSTLY = "it takes too much work. Use a simpler one."
_PASSING_ON = ("pipe", "subexpression", "index_expression", "key_val_pair", "or_expression", "and_expression", "expref")


def bounded_search(expression: Expression, data: Any) -> Any:
    """Raises one of MISFIT if the expression does not fit the data, or takes too much work."""
    return _Interpreter(Options(custom_functions=_Functions())).visit(expression.tree, data)


class _Functions(Functions):
    @signature({"types": ["string"]}, {"types": ["array-string"]})
    def _func_join(self, separator: str, array: list[str]) -> str:
        """`join`, checked beforehand, since its result can be many times as large as its input."""
        if len(separator) * len(array) > _BUDGET:
            raise ValueError(_TOO_COSTLY)
        return separator.join(array)


class _Interpreter(TreeInterpreter):
    """Charges each value to the budget at its size as JSON, which counts a part as often as it is repeated."""

    _left = _BUDGET

    def visit(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        value = super().visit(node, *args, **kwargs)
        self._left -= _STEP
        if type(value) is str:
            self._left -= len(value)
        elif type(value) in (list, dict) and node["type"] not in _PASSING_ON:
            self._left -= len(encode(value))
        if self._left < 0:
            raise ValueError(_TOO_COSTLY)
        return value
