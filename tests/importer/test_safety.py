"""Credentials, writes that look like reads, failures that look like successes, and untrusted descriptions."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.config.yaml import parse
from gateway.tools.openapi.importer import Imported
from gateway.tools.openapi.writer import tool_file
from tests.importer.specs import TEXT


def secured(spec, scheme, operations=None):
    components = {"securitySchemes": {"main": scheme}}
    return spec(operations or {"GET /things": {}}, components=components, security=[{"main": ["read"]}])


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    for name in ("TOKEN", "X_API_KEY", "SID", "USERNAME", "PASSWORD", "CLIENT_ID", "CLIENT_SECRET"):
        monkeypatch.setenv(f"SHOP_{name}", f"the-{name.lower()}")


@pytest.mark.parametrize(
    ("scheme", "header", "value"),
    [
        ({"type": "http", "scheme": "Bearer"}, "authorization", "Bearer the-token"),
        ({"type": "oauth2", "flows": {"password": {"tokenUrl": "token"}}}, "authorization", "Bearer the-token"),
        ({"type": "apiKey", "in": "header", "name": "X-API-Key"}, "x-api-key", "the-x_api_key"),
        ({"type": "apiKey", "in": "cookie", "name": "sid"}, "cookie", "sid=the-sid"),
        (
            {"type": "http", "scheme": "basic"},
            "authorization",
            "Basic " + base64.b64encode(b"the-username:the-password").decode(),
        ),
    ],
)
async def test_security_schemes_become_variables(imports, spec, api, scheme, header, value):
    imported = imports(secured(spec, scheme))
    await imported.call({})
    assert api.seen[-1].headers[header] == value
    assert "Set SHOP_" in imported.report


async def test_a_client_credentials_flow_fetches_its_token(imports, spec, api):
    api.on("POST /token", {"access_token": "granted-123", "token_type": "bearer", "expires_in": 60})
    await imports(secured(spec, {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/token"}}})).call({})
    assert b"scope=read" in api.seen[0].body
    assert api.seen[1].headers["authorization"] == "Bearer granted-123"


async def test_a_token_parameter_is_hidden_and_not_repeated_in_the_url(imports, spec, api):
    parameters = [
        {"name": "token", "in": "query", "required": True, "description": "Authentication token.", "schema": TEXT},
        {"name": "page_token", "in": "query", "schema": TEXT},
    ]
    imported = imports(secured(spec, {"type": "http", "scheme": "bearer"}, {"GET /things": {"parameters": parameters}}))
    await imported.call({})
    assert list(imported.arguments) == ["page_token"]
    assert (api.seen[-1].path, api.seen[-1].headers["authorization"]) == ("/things", "Bearer the-token")


async def test_credentials_with_like_names_get_a_variable_each(imports, spec):
    places = {"x-token": "header", "token": "query"}
    parameters = [{"name": name, "in": place, "required": True} for name, place in places.items()]
    data = imports(spec({f"GET /{path}": {"parameters": parameters} for path in "abc"})).data
    assert (data["headers"], data["query"]) == ({"x-token": "${SHOP_X_TOKEN}"}, {"token": "${SHOP_TOKEN}"})


async def test_an_undeclared_credential_of_every_operation_goes_on_the_service(imports, spec):
    key = {"name": "x-api-key", "in": "header", "required": True, "schema": TEXT}
    token = {"name": "token", "in": "query", "description": "From the invitation email.", "schema": TEXT}
    data = imports(spec({"GET /things": {"parameters": [key]}, "GET /invitation": {"parameters": [key, token]}})).data
    assert data["headers"] == {"x-api-key": "${SHOP_X_API_KEY}"}
    assert list(data["tools"]["shop_get_invitation"]["parameters"]["properties"]) == ["token"]


@pytest.mark.parametrize(
    ("path", "operation", "writes"),
    [
        ("/auth.revoke", {}, True),
        ("/things/{id}/deleteNow", {}, True),
        ("/x", {"summary": "Sends a reminder."}, True),
        ("/x", {"operationId": "cancelOrder"}, True),
        ("/steps.failed", {"security": [{"main": ["steps:execute"]}]}, True),
        ("/refunds", {}, False),
        ("/refund/{id}", {}, False),
        ("/issues/open", {"summary": "List the open issues."}, False),
    ],
)
async def test_a_get_that_writes_is_marked(imports, spec, path, operation, writes):
    assert imports(spec({f"GET {path}": operation})).compiled()[0].writes is writes


def replies(flag, **more):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean", **flag}}, **more}
    return {"responses": {"200": {"content": {"application/json": {"schema": schema}}}}}


@pytest.mark.parametrize(
    ("operations", "status"),
    [
        ({"GET /a": replies({"enum": [True]}, required=["ok"])}, "failed"),
        ({"GET /a": {}, "GET /b": replies({}), "GET /c": replies({})}, "failed"),
        ({"GET /a": replies({}), "GET /b": {}, "GET /c": {}}, "ok"),
    ],
    ids=["always true in a success", "in most replies", "data in one reply"],
)
async def test_ok_if_is_set_where_replies_carry_a_success_flag(imports, spec, api, operations, status):
    api.on("GET /a", {"ok": False, "error": "not_found"})
    assert (await imports(spec(operations)).call({})).status == status


async def test_an_idempotency_header_is_the_gateways_to_fill(imports, spec, api):
    imported = imports(spec({"POST /pay": {"parameters": [{"name": "X-Idempotency-Key", "in": "header"}]}}))
    await imported.call({})
    assert imported.tool["idempotent"] and "parameters" not in imported.tool
    assert api.seen[-1].headers["x-idempotency-key"] == "key-1"


async def test_set_fixes_a_parameter(imports, spec, api):
    imported = imports(spec({"GET /{app}/{user}": {}}), "--set", "app={caller.key}", "--set", "user=${SHOP_USERNAME}")
    await imported.call({})
    assert api.seen[-1].path == "/local/the-username" and "parameters" not in imported.tool


async def test_set_with_a_misspelt_name_is_refused(imports, spec):
    imported = imports(spec({"GET /{tenant}": {}}), "--set", "tennant=a")
    assert imported.status == 1 and "tennant" in imported.report


@pytest.mark.parametrize("text", ["${PRIVATE}", "$${PRIVATE}", "${file:private}", "{caller.key}", "x\n  ${PRIVATE}: 1"])
async def test_the_descriptions_text_is_never_expanded(imports, spec, api, monkeypatch, tmp_path, text):
    monkeypatch.setenv("PRIVATE", "leaked")
    (tmp_path / "private").write_text("leaked")
    one_line = text.replace("\n", "")
    parameter = {"name": text + " p", "in": "query", "required": True, "schema": {"enum": [text]}}
    operations = {
        "GET /a": {"operationId": text, "summary": text, "parameters": [parameter, parameter | {"in": "cookie"}]},
        f"GET /b/{one_line}": {},
        f"PUT /{text}": {"requestBody": {"$ref": text}},
    }
    servers = [{"url": api.url + "/{base}", "variables": {"base": {"default": one_line}}}]
    imported = imports(spec(operations, servers=servers, info={"title": "PRIVATE"}))
    for name in imported.data["tools"]:
        definition = imported.compiled(name)[0].definition
        await imported.call(
            {key: schema.get("enum", "x")[0] for key, schema in definition.parameters["properties"].items()}, name
        )
        exposed = api.seen[-1].path + str(api.seen[-1].headers) + definition.description + str(definition.parameters)
        assert "leaked" not in exposed and "local" not in exposed
    assert len(api.seen) == 2 and list(api.seen[0].query.values()) == [text]


LOOK_ALIKES = st.sampled_from(
    ["no", "1e3", "0o17", "010", "1_0", "1.", "+.5", "~", "null", "<<", "2027-01-02", "a: b", ""]
)
SCALARS = (
    LOOK_ALIKES
    | st.text()
    | st.integers()
    | st.booleans()
    | st.none()
    | st.floats(-1e30, 1e30).map(lambda n: round(n, 9))
)
KEYS = (LOOK_ALIKES | st.text()).filter(lambda key: key != "<<")


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8), st.text())
def test_a_written_file_reads_back_the_same(value, note):
    tools = {"a": {"parameters": value}, "b": {"parameters": value}}
    text = tool_file(Imported({"service": "s"}, tools, {"a": [note], "b": []}, {note: note}))
    assert parse(text.encode()) == {"service": "s", "tools": tools}
