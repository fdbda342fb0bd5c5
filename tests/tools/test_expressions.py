"""JMESPath: the same results as the library, at a bounded cost."""

import jmespath
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gateway.tools.bounded_search import bounded_search
from gateway.tools.expressions import MISFIT, Expression

SCALARS = st.sampled_from([None, True, False, 0, 1, 1.0, 2.5, "", "a", "b"])
DATA = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner))
FORMS = [
    *("X | Y", "(X).a", "(X)[0]", "(X)[].b", "(X)[*].[Y]", "(X)[?Y]", "(X).*", "(X)[1:]", "(X) && (Y)", "(X) || (Y)"),
    *("!(X)", "[X, Y]", "{a: X, b: Y}", "(X) == `1`", "(X) != 'a'", "(X) < `2`", "(X) >= 'a'", "(X) == `true`"),
    *("(X) == (Y)", "length(X)", "not_null(X, Y)", "map(&X, Y)", "join('-', X)"),
]
SOURCES = st.recursive(
    st.sampled_from(["a", "b", "@", "`0`", "[@, a, b]"]),
    lambda inner: st.builds(
        lambda form, x, y: form.replace("X", x).replace("Y", y), st.sampled_from(FORMS), inner, inner
    ),
    max_leaves=6,
)


def result(search, *arguments):
    try:
        return repr(search(*arguments))
    except MISFIT as error:
        return type(error)


@settings(max_examples=400)
@given(SOURCES, DATA)
@example("join('-', @)", ["a", "b"])
def test_both_ways_to_search_agree_with_the_library(source, data):
    expected, expression = result(jmespath.search, source, data), Expression(source)
    assert result(expression.search, data) == result(bounded_search, expression, data) == expected


@pytest.mark.parametrize(
    "source",
    [
        "[@,@]|" * 100 + "@ == @",
        "[@,@][]|" * 100 + "@",
        "to_string([@])|" * 60 + "@",
        f"[{','.join('@' * 400)}]",
        "join(to_string(@), @)",
    ],
    ids=["doubling", "flattening", "escaping", "wide", "join"],
)
def test_a_hostile_search_is_stopped(source):
    with pytest.raises(ValueError, match="too much work"):
        bounded_search(Expression(source), ["x" * 100] * 10_000)
