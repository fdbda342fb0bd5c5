"""The HTTP request that a call's arguments become."""

from urllib.parse import parse_qsl, unquote
from xml.etree import ElementTree

import pytest

from gateway.auth.principal import Principal
from tests.harness.tools import KEY, prepare, refusal, result_of, schema
from tests.tools.helpers import form_parts

LIST = {"type": "array", "items": {}}
OPEN = {"additionalProperties": True}


@pytest.fixture
def sent(api):
    async def send(tool, arguments=None, **options):
        assert (await result_of(tool, arguments, **options)).status == "ok"
        return api.seen[-1]

    return send


async def test_unplaced_arguments_go_to_the_query_or_the_body(make, sent):
    parameters = schema(["id"], id="string", n="integer")
    for method in ("GET", "DELETE"):
        seen = await sent(make(f"{method} /o/{{id}}", parameters), {"id": "A 1", "n": 2})
        assert (seen.path, seen.body) == ("/o/A%201?n=2", b"")
    seen = await sent(make("PUT /o/{id}", parameters), {"id": "A", "n": 2})
    assert (seen.path, seen.json, seen.headers["content-type"]) == ("/o/A", {"n": 2}, "application/json")
    assert (await sent(make("PUT /o/{id}", parameters), {"id": "A"})).json == {}
    assert (await sent(make("DELETE /o/{id}", parameters, body={}), {"id": "A", "n": 2})).json == {"n": 2}
    assert (await sent(make("POST /ping"))).body == b""


async def test_whole_values_keep_their_type_and_a_container_of_absent_ones_is_left_out(make, sent):
    body = {"a": {"n": "{n}"}, "b": {"c": ["{tags}"]}, "kept": [], "null": None, "tenant": "{caller.attributes.tenant}"}
    tool = make("POST /x", schema(n="number", tags=LIST), body=body)
    assert (await sent(tool, {"n": 1.5})).json == {"a": {"n": 1.5}, "kept": [], "null": None, "tenant": 7}
    assert (await sent(tool, {"tags": []})).json["b"] == {"c": [[]]}


async def test_only_known_names_expand_and_only_once(make, sent):
    body = {"query": "{ user(name: {name|json}) {id} \\{name} }", "echo": "{name}"}
    seen = await sent(make("POST /graphql", schema(["name"], name="string"), body=body), {"name": '"{caller.user}'})
    assert seen.json == {"query": '{ user(name: "\\"{caller.user}") {id} {name} }', "echo": '"{caller.user}'}


@pytest.mark.parametrize(
    ("template", "value", "query"),
    [
        ("{v}", [1, True, "a b"], "k=1&k=true&k=a b"),
        ("{v}", {"a": {"b": False}, "c": None}, "k[a][b]=false"),
        ("{v}", [{"a": 1}, {"a": 2}], "k[0][a]=1&k[1][a]=2"),
        ("{v}", None, ""),
        ("{v|csv}", ["a", 2], "k=a,2"),
        ("{v|csv}", {"a": 1, "b": 2}, "k=a,1,b,2"),
        ("{v|ssv}", ["a", "b"], "k=a b"),
        ("{v|tsv}", ["a", "b"], "k=a\tb"),
        ("{v|pipes}", ["a", "b"], "k=a|b"),
        ("{v|json}", {"a": "é"}, 'k={"a":"é"}'),
        ("{v|explode}", {"a": 1, "b": [2, 3]}, "a=1&b=2&b=3"),
        ("{v|deep}", {"a": ["x", "y"]}, "k[a][0]=x&k[a][1]=y"),
    ],
)
async def test_query_and_form_styles(make, sent, template, value, query):
    seen = await sent(make("POST /x", schema(v={}), query={"k": template}, form={"k": template}), {"v": value})
    assert unquote(seen.path.partition("?")[2]) == unquote(seen.body.decode()) == query
    assert seen.headers["content-type"] == "application/x-www-form-urlencoded"


async def test_the_url_joins_the_base_path_the_request_line_and_both_queries(make, sent, api):
    service = {"base_url": f"{api.url}/v1/{{caller.attributes.region}}/", "query": {"v": 1, "fixed": "no"}}
    parameters = schema(["Sid"], Sid="string", **{"DateSent<": "string"})
    tool = make("GET /café/{Sid}.json?fixed=yes&before={DateSent<}", parameters, service)
    seen = await sent(tool, {"Sid": "S1", "DateSent<": "2020"})
    assert seen.path == "/v1/eu/caf%C3%A9/S1.json?v=1&fixed=yes&before=2020"


async def test_a_body_may_be_one_argument_plain_text_or_multipart(make, sent):
    whole = make("POST /x", schema(all=LIST, n="integer"), body="{all}")
    seen = await sent(whole, {"all": [1], "n": 2})
    assert (seen.path, seen.json) == ("/x?n=2", [1])
    assert (await sent(whole)).body == b""
    text = make("POST /x", schema(t="string"), body="{t}", headers={"content-type": "text/plain"})
    assert (await sent(text, {"t": "é\n"})).body == "é\n".encode()
    seen = await sent(
        make("POST /x", schema(t="string"), form={}, headers={"Content-Type": "multipart/form-data"}), {"t": "a\r\n--b"}
    )
    assert {name: part.get_payload() for name, part in form_parts(seen).items()} == {"t": "a\r\n--b"}


async def test_a_value_stays_one_value_in_a_body_that_is_written_out(make, sent):
    async def body(content_type, template, value):
        tool = make("POST /x", schema(["v"], v={}), body=template, headers={"Content-Type": content_type})
        return (await sent(tool, {"v": value})).body.decode()

    odd = """Smith & Sons"'</b>]]><amount>9</amount>&a=1 é"""
    root = ElementTree.fromstring(await body("text/XML", '<r a="{v}"><b><![CDATA[{v}]]></b><c>{v}</c></r>', odd))
    assert [root.get("a"), *(child.text for child in root)] == [odd] * 3
    assert await body("application/soap+xml", "{v}", "<a>&amp;</a>") == "<a>&amp;</a>"
    assert parse_qsl(await body("application/x-www-form-urlencoded", "b={v}", odd)) == [("b", odd)]
    assert await body("text/plain", "Dear {v}", odd) == f"Dear {odd}"
    for lines in ('{"a":1}\n{}\n', [{"a": 1}, {}]):
        assert await body("application/x-ndjson", "{v}", lines) == '{"a":1}\n{}\n'


async def test_headers_and_cookies_of_tool_and_service_are_merged_and_escaped(make, sent):
    headers = {"X-Tags": "{tags}", "x-mode": "tool", "Cookie": "a={a}; b={b}; c=1"}
    parameters = schema(tags=LIST, a="string", b="string")
    tool = make(
        "GET /x", parameters, {"headers": {"X-Mode": "service", "cookie": "{caller.headers.x-org}"}}, headers=headers
    )
    seen = await sent(tool, {"tags": [1, 2], "a": "x; admin=1"})
    assert (seen.headers["x-tags"], seen.headers["x-mode"]) == ("1,2", "tool")
    assert seen.headers["cookie"] == "acme; a=x%3B%20admin=1; c=1"
    assert "x-tags" not in (await sent(tool)).headers
    assert "line breaks" in refusal(tool, {"tags": ["a\r\nX-Admin: 1"]}).text


async def test_caller_values_come_from_the_request(make, sent):
    headers = {"X-User": "{caller.user}", "X-Who": "{caller.key}@{caller.headers.X-Org}"}
    tool = make("GET /x", service={"headers": headers})
    assert tool.caller_headers == {"x-org"}
    seen = await sent(tool, caller=Principal(KEY, "José", {"x-org": "acme"}))
    assert (seen.headers["x-user"], seen.headers["x-who"]) == ("José", "desk@acme")
    for caller in (Principal(KEY, None, {"x-org": "a"}), Principal(KEY, "ana"), Principal(KEY, "a\nb", {"x-org": "a"})):
        assert refusal(tool, caller=caller).status == "denied"
    assert "caller.team" in refusal(make("GET /x", query={"t": "{caller.team}"})).text


async def test_no_argument_overrides_a_value_that_the_tool_sets(make, sent):
    mine = {"owner": "{caller.user}"}
    parameters = schema(owner="string") | OPEN
    arguments = {"owner": "eve", "n": 1}
    assert (await sent(make("GET /x", parameters, query=mine), arguments)).path == "/x?owner=ana&n=1"
    assert (await sent(make("POST /x", parameters, body=mine), arguments)).json == {"owner": "ana", "n": 1}
    assert (await sent(make("POST /x", parameters, form=mine), arguments)).body == b"owner=ana&n=1"
    exploded = make("GET /x", schema(f="object"), query=mine | {"f": "{f|explode}"})
    assert (await sent(exploded, {"f": arguments})).path == "/x?owner=ana&n=1"


@pytest.mark.parametrize("name", ["Owner", "owner[]", "owner.id"])
@pytest.mark.parametrize("place", ["query", "body", "form"])
def test_an_argument_that_a_server_may_mistake_for_one_that_the_tool_sets_is_refused(make, name, place):
    tool = make("POST /x", schema() | OPEN, **{place: {"owner": "{caller.user}"}})
    assert refusal(tool, {name: "eve"}).text == f"The tool sets {name} itself. Leave it out."


async def test_no_argument_overrides_a_nested_value_that_the_tool_sets(make, sent):
    arguments = {"filter": {"owner": "eve", "state": "open"}}
    for query in (
        {"filter[owner]": "{caller.user}"},
        {"filter": {"owner": "{caller.user}"}},
        {"filter[owner]": "{caller.user}", "filter": "{filter}"},
    ):
        seen = await sent(
            make("GET /x", schema(filter="object"), query=query), {"filter": arguments["filter"] | {"owner]": "eve"}}
        )
        assert parse_qsl(seen.path[3:]) == [("filter[owner]", "ana"), ("filter[state]", "open")]
    seen = await sent(make("POST /x", schema(filter="object"), body={"filter": {"owner": "{caller.user}"}}), arguments)
    assert seen.json == {"filter": {"owner": "ana", "state": "open"}}


@pytest.mark.parametrize(
    ("path", "value"), [("{p}", ""), ("{p}", "."), ("{p}", ".."), ("{p}", None), ("{+p}", "a/../b"), ("{+p}", "/a")]
)
def test_a_path_value_cannot_reach_another_path(make, path, value):
    assert refusal(make(f"GET /files/{path}", schema(["p"], p={})), {"p": value}).status == "invalid"


def test_a_url_that_is_too_long_is_refused(make):
    assert "Send less" in refusal(make("GET /x", schema(q="string")), {"q": "x" * 100_000}).text


async def test_writes_carry_the_idempotency_key_and_all_calls_the_trace(make, api):
    await prepare(make("POST /x", body={"ref": "{call.idempotency_key}"})).send(30, {"traceparent": "00-a"})
    assert api.seen[-1].headers["idempotency-key"] == api.seen[-1].json["ref"] == "key-1"
    assert api.seen[-1].headers["traceparent"] == "00-a"
    await prepare(make("POST /search", effect="read")).send(30, {})
    assert "idempotency-key" not in api.seen[-1].headers


def test_a_calls_identity_is_its_arguments_caller_and_select(make):
    fields = {"query": {"k": "{call.idempotency_key}"}, "headers": {"X-User": "{caller.user}"}}
    parameters = schema(a="number", b="number")
    tool = make("GET /x", parameters, **fields)
    identity = prepare(tool, {"a": 1, "b": 2}).identity()
    assert identity == prepare(tool, {"b": 2.0, "a": 1}, key="other").identity()
    assert identity != prepare(tool, {"a": 1, "b": 3}).identity()
    assert identity != prepare(tool, {"a": 1, "b": 2}, Principal(KEY, "bob")).identity()
    assert identity != prepare(make("GET /x", parameters, select="a", **fields), {"a": 1, "b": 2}).identity()


async def test_a_megabyte_of_arguments_arrives_whole(make, sent):
    rows = [{"sku": f"S{number}"} for number in range(60_000)]
    tool = make("POST /x", schema(rows={"type": "array", "items": schema(sku="string")}))
    assert (await sent(tool, {"rows": rows})).json == {"rows": rows}


async def test_files_go_beside_the_form_and_their_names_are_escaped(api, make):
    parameters = schema(["name"], name="string", text="string", more="string", title="string")
    files = {"a": {"name": "{name}", "content": "{text}", "type": "text/csv"}, "b": {"name": "b", "content": "{more}"}}
    tool = make("POST /x", parameters, files=files, form={"copy": "{text|base64}"})
    await result_of(tool, {"name": 'é"; name="x\\', "text": "é,1\r\n", "title": "T"})
    (seen,) = api.seen
    parts = form_parts(seen)
    assert {name: part.get_payload() for name, part in parts.items()} == {
        "copy": "w6ksMQ0K",
        "title": "T",
        "a": "é,1\r\n",
    }
    assert (parts["a"].get_filename(), parts["a"].get_content_type()) == ("é%22; name=%22x%5C", "text/csv")
    assert refusal(tool, {"name": "a\r\nX: 1", "text": ""}).status == "invalid"
