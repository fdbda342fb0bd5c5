"""The YAML reader."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.config.yaml import MAX_DEPTH, YamlDocument, YamlError, parse


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *((word, word) for word in ("no", "on", "y", "2026-01-31", "12:30", "1_000", "=", "1.2.3", ".inf", "1e999")),
        ("true", True),
        ("FALSE", False),
        ("~", None),
        ("", None),
        ("010", 10),
        ("0o10", 8),
        ("0x1f", 31),
        ("1e3", 1000.0),
        ("-.5", -0.5),
        ("'1'", "1"),
        ("!!str 1", "1"),
        ("9" * 5000, "9" * 5000),
    ],
    ids=lambda value: str(value)[:12],
)
def test_scalars_follow_yaml_1_2(written, value):
    read = parse(f"a: {written}".encode())["a"]
    assert (read, type(read)) == (value, type(value))


def test_keys_are_text():
    assert parse(b"200: a\nnull: b\ntrue: c") == {"200": "a", "null": "b", "true": "c"}


def test_own_keys_win_over_merged_ones_and_earlier_merges_over_later():
    document = YamlDocument(b"a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc:\n  <<: [*a, *b]\n  x: 3\n")
    assert document.root.value["c"] == {"x": 3, "y": 1, "z": 2}
    assert not document.duplicates
    assert [document.root.find(("c", key)).line for key in ("x", "y", "z", "absent")] == [5, 1, 2, 3]


def doubling(first):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (doubling("[x]"), "aliases expand"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", "aliases expand"),
        ("[" * 200_000, "nested more than|nesting depth"),
        ("a: &a " + "[" * 60 + "]" * 60 + "\nb: " + "[" * 60 + "*a" + "]" * 60, "nested more than"),
        ("a: &a [*a]", "no whole anchor"),
        ("a: !!python/object/apply:os.getcwd []", "tags are not supported"),
        ("ok_if: !errors", "in quotes"),
        ("a: 1\n---\nb: 2", "line 3: a second document"),
        ("a:\n\tb: 1", "line 2: .*not tabs"),
        ("a: {b: ${C}}", "in quotes"),
        ("a: Use when: asked", "in quotes"),
        ("a: 1\nb:\xa0c\nd: e", "no-break spaces"),
        ("```yaml\na: 1\n```", "Markdown fence"),
        ("Here it is.\n\n```yaml\na: 1\n```", "line 3: .*Markdown fence"),
        ("  ~~~yaml\n  a: 1\n  ~~~", "Markdown fence"),
        ("a: {{b}}", "a key must be text"),
        ("<<: 1", "takes a mapping"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_read_is_named(text, message):
    with pytest.raises(YamlError, match=message):
        YamlDocument(text.encode())


def test_the_deepest_allowed_value_is_read():
    assert YamlDocument(b"[" * MAX_DEPTH + b"]" * MAX_DEPTH).root.height == MAX_DEPTH


def test_json_that_yaml_would_refuse_is_parsed():
    assert parse(b'\xef\xbb\xbf{\n\t"a": "\\ud83d\\ude00"}') == {"a": "😀"}


TEXT = st.text(st.characters(exclude_categories=["Cs", "Cc", "Cn", "Zl", "Zp"]), max_size=20)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT.filter(lambda key: key != "<<"), inner),
    max_leaves=20,
)


@given(DATA)
def test_json_reads_as_itself(data):
    assert YamlDocument(json.dumps(data, ensure_ascii=False).encode()).root.value == data


@given(st.lists(st.sampled_from([*"[]{}:,-?&*!|>'\"#\n\t a1", "<<", "&a ", "*a", ": ", "---", "\xff"]), max_size=30))
def test_any_text_gives_data_or_an_error_with_a_line(pieces):
    try:
        json.dumps(parse("".join(pieces).encode("latin-1")))
    except YamlError as error:
        assert error.line >= 1
