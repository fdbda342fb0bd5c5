"""Mistakes in a tool file that are found when its tools are compiled."""

import pytest

from gateway.config.settings import ConfigError
from tests.harness.tools import compile_service, schema

Q = schema(q="string")


@pytest.mark.parametrize(
    ("fields", "place", "says"),
    [
        ({"request": "GET orders"}, "request", "must start with /"),
        ({"request": "GET /o/{qq}", "parameters": Q}, "request", "{qq} is not in parameters (did you mean q?)"),
        ({"request": "GET /o/{q}", "parameters": Q}, "request", "q is optional"),
        ({"body": {"a": ["find {q}"]}, "parameters": Q}, "body.a", "q is optional"),
        ({"body": {"a": {"q": None}}, "parameters": Q}, "body.a", "put it in quotes"),
        ({"body": {"a": "{q|explode}"}, "parameters": Q}, "body.a", "under query or form"),
        ({"query": {"a": "{q|upper}"}, "parameters": Q}, "query.a", "unknown filter"),
        ({"query": {"{q}": "a"}, "parameters": Q}, "query", "not keys"),
        ({"query": {"a": "{caller.usr}"}}, "query.a", "caller.user"),
        ({"headers": {"Host": "{q}"}, "parameters": Q}, "headers.Host", "cannot hold a template"),
        ({"select": "a.["}, "select", "not valid JMESPath"),
        ({"ok_if": "lenght(a)"}, "ok_if", "did you mean length?"),
        ({"parameters": schema(q="strng")}, "parameters.properties.q.type", "did you mean string?"),
        ({"parameters": schema(q={"pattern": "("})}, "parameters.properties.q.pattern", "regex"),
        ({"parameters": schema(q={"$ref": "#/$defs/gone"})}, "parameters", "does not exist"),
        ({"parameters": schema(q="array")}, "parameters.properties.q", "no items"),
        ({"parameters": schema(["qq"], q="string")}, "parameters.required", "did you mean q?"),
        ({"parameters": Q | {"required": True}, "dedupe": {"by": "q"}}, "parameters.required", "not a valid"),
        (
            {"parameters": {"properties": [{"q": "string"}]}, "approval": {"by": "caller", "if": "arguments.q"}},
            "parameters.properties",
            "not a valid",
        ),
        ({"parameters": {"q": {"type": "string"}}}, "parameters.q", "under properties"),
        ({"parameters": {"type": "string"}}, "parameters.type", "are an object"),
        ({"parameters": Q | {"oneOf": [{"required": ["q"]}]}}, "parameters.oneOf", "at the top"),
        ({"parameters": schema(q={"type": "integer", "default": "1"})}, "parameters.properties.q.default", "breaks"),
        ({"parameters": schema(q="object"), "strict": True}, "parameters.properties.q", "free-form"),
    ],
)
def test_a_faulty_tool_is_refused_at_load(make, fields, place, says):
    with pytest.raises(ConfigError) as raised:
        make(**{"request": "POST /x", **fields})
    (problem,) = raised.value.problems
    assert problem.field.startswith(f"tools.it.{place}")
    assert says in problem.message
    assert (problem.file.name, problem.line > 1) == ("shop.yaml", True)


def test_a_remote_reference_is_never_fetched(make, api):
    with pytest.raises(ConfigError, match="parameters"):
        make("GET /x", schema(q={"$ref": f"{api.url}/schema.json"}))
    assert not api.seen


def test_all_problems_come_at_once_and_the_services_own_only_once(tmp_path, pool):
    tools = {"a": {"request": "GET /{a}", "select": "["}, "b": {"request": "GET /{b}"}}
    service = {"base_url": "http://127.0.0.1:1", "headers": {"X-A": "{caller.who}"}, "tools": tools}
    with pytest.raises(ConfigError) as raised:
        compile_service(tmp_path, pool, service)
    places = [problem.field for problem in raised.value.problems]
    assert places == ["headers.X-A", "tools.a.request", "tools.a.select", "tools.b.request"]


def test_no_template_can_choose_the_host(make):
    with pytest.raises(ConfigError, match="base_url"):
        make("GET /x", schema(["q"], q="string"), {"base_url": "https://{q}.example.com"})


@pytest.mark.parametrize(
    ("request_line", "fields", "says"),
    [
        ("POST /x", {"paginate": {"next": "link"}}, "a write for each page"),
        ("GET /x", {"paginate": {"next": {"cursor": "a"}}}, "must be link"),
        ("GET /x", {"paginate": {"next": "link", "items": "a["}}, "paginate.items: not valid JMESPath"),
        ("GET /x", {"paginate": {"next": "link", "limit": "n"}}, "paginate.limit: is not in parameters"),
        ("POST /x", {"poll": {"request": "DELETE /a"}}, "poll.request: must be GET"),
        ("POST /x", {"poll": {"request": "GET /a/{id}"}}, "poll.request: {id} is not in parameters"),
        ("POST /x", {"body": {}, "files": {"f": {"name": "a", "content": "b"}}}, "cannot be used with body"),
    ],
)
def test_a_faulty_poll_paginate_or_files_block_is_refused_at_load(make, request_line, fields, says):
    with pytest.raises(ConfigError) as error:
        make(request_line, **fields)
    assert says in str(error.value.problems[0])
