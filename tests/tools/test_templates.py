"""What holds for any template and any value."""

import json
from urllib.parse import parse_qsl, unquote, urlsplit

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gateway.tools.templates import Template, TemplateContext
from gateway.tools.tool import Refused
from tests.harness.tools import CALLER, prepare, schema

reusing_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
PIECES = [*"{}\\|+/.%?#&=@[] \r\né", "a", "..", "%2e", "{a}", "{caller.user}", "|json", "//evil.example"]
texts = st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.text(max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


def expand(source, value):
    return Template(source, {"a"}).value(TemplateContext({"a": value}, CALLER, "key"))


@given(texts)
def test_any_text_can_be_written_literally(text):
    assert expand(text.replace("{", "\\{"), None) == text


@given(texts, texts, texts)
def test_a_value_is_inserted_once_as_it_is(before, value, after):
    escaped = [text.replace("{", "\\{") for text in (before, after)]
    assert expand(" {a}".join(escaped), value) == f"{before} {value}{after}"


@given(values)
def test_a_whole_value_is_itself_and_json_quotes_it(value):
    assert expand("{a}", value) is value
    assert json.loads(expand("[{a|json}]", value)) == [value]


def test_unclosed_braces_cost_one_pass():
    source = "{a|" * 300_000 + "{" * 300_000
    assert expand(source, None) == source


@reusing_fixtures
@given(one=texts, many=texts, query=texts)
def test_no_value_leaves_its_place_in_a_url(make, api, one, many, query):
    tool = make("GET /a/{one}/b/{+many}", schema(["one", "many"], one="string", many="string", q="string"))
    segments = ["", "a", one, "b", *many.split("/")]
    try:
        url = urlsplit(prepare(tool, {"one": one, "many": many, "q": query}).preview()["url"])
    except Refused:
        assert {"", ".", ".."} & set(segments[1:])
        return
    assert not {"", ".", ".."} & set(segments[1:])
    assert (f"http://{url.netloc}", url.fragment) == (api.url, "")
    assert [unquote(segment) for segment in url.path.split("/")] == segments
    assert parse_qsl(url.query, keep_blank_values=True) == [("q", query)]


@reusing_fixtures
@given(extras=st.dictionaries(texts | st.sampled_from(["owner", "OWNER", "owner[]", "[owner]"]), values, max_size=3))
def test_no_extra_changes_what_the_caller_fixes(make, extras):
    tool = make("GET /x", {"type": "object", "additionalProperties": True}, query={"owner": "{caller.user}"})
    try:
        query = parse_qsl(urlsplit(prepare(tool, extras).preview()["url"]).query, keep_blank_values=True)
    except Refused:
        return
    assert [value for key, value in query if key.lower().strip("[]").partition("[")[0] == "owner"] == ["ana"]
