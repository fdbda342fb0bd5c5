"""Habits of real descriptions, each rebuilt small."""

import base64

import pytest

from gateway.tools.tool import Refused
from tests.importer.specs import TEXT, body, obj
from tests.tools.helpers import form_parts

FILE = {"type": "string", "format": "binary"}


@pytest.mark.parametrize(
    ("kinds", "value", "chosen"),
    [
        (["json", "merge", "strategic-merge"], {"replicas": 3}, "strategic-merge"),
        (["json", "merge"], {"replicas": 3}, "merge"),
        (["json"], [{"op": "replace", "path": "/replicas", "value": 3}], "json"),
    ],
)
async def test_a_patch_is_sent_under_a_media_type_that_fits_it(imports, spec, api, kinds, value, chosen):
    offered = body({"type": "object"}, *(f"application/{kind}-patch+json" for kind in kinds))
    await imports(spec({"PATCH /app": offered})).call({"body": value})
    assert (api.seen[-1].headers["content-type"], api.seen[-1].json) == (f"application/{chosen}-patch+json", value)


async def test_fields_left_out_of_a_large_schema_can_still_be_sent(imports, spec, api):
    bulk = obj(**{f"setting_number_{n}": TEXT for n in range(1500)})
    pod = obj("containers", containers={"type": "array", "items": obj("name", name=TEXT, image=TEXT, tuning=bulk)})
    imported = imports(spec({"POST /apps": body(obj(spec=obj("template", template=obj(spec=pod))))}))

    def app(**container):
        return {"spec": {"template": {"spec": {"containers": [{"name": "web", **container}]}}}}

    await imported.call(wanted := app(image="nginx", tuning={"setting_number_1499": "on"}))
    assert api.seen[-1].json == wanted
    with pytest.raises(Refused, match="did you mean image"):
        await imported.call(app(imag="nginx"))


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (TEXT | {"format": "int-or-string"}, 8080),
        (TEXT | {"format": "date-time"}, "2026-02-03T04:05:06.000+0000"),
        (TEXT | {"format": "duration"}, "5s"),
        (TEXT | {"deprecated": True}, "old"),
        ({"oneOf": [obj(a=TEXT) | {"additionalProperties": False}, obj(b=TEXT)]}, {"b": "x"}),
        ({"allOf": [{"oneOf": [obj("a", a=TEXT), obj("b", b=TEXT)]}, {"oneOf": [obj(c=TEXT)]}]}, {"b": "x", "c": "y"}),
    ],
)
async def test_a_value_that_the_api_takes_is_not_refused(imports, spec, api, schema, value):
    await imports(spec({"POST /things": body(obj(field=schema))})).call({"field": value})
    assert api.seen[-1].json == {"field": value}


async def test_a_field_that_only_an_example_shows_can_be_sent(imports, spec, api):
    example = {"volume": "a", "disks": [{"size": "1", "fast": True}], "closed": {"extra": 1}}
    schema = obj(disks={"type": "array", "items": obj(size=TEXT)}, closed=obj(a=TEXT) | {"additionalProperties": False})
    imported = imports(spec({"POST /attach": body(schema, examples={"one": {"value": example}})}))
    await imported.call(wanted := example | {"closed": {}})
    assert api.seen[-1].json == wanted
    for wrong in ({"closed": {"extra": 1}}, {"colour": "red"}):
        with pytest.raises(Refused):
            await imported.call(wrong)


@pytest.mark.parametrize(("placeholder", "marks"), [("{ref}", {"x-multi-segment": True}), ("{+ref}", {})])
async def test_a_path_parameter_that_keeps_its_slashes(imports, spec, api, placeholder, marks):
    parameter = {"name": "ref", "in": "path", "schema": TEXT, **marks}
    await imports(spec({f"GET /git/{placeholder}": {"parameters": [parameter]}})).call({"ref": "heads/main"})
    assert api.seen[-1].path == "/git/heads/main"


async def test_an_optional_secret_is_not_sent_empty(imports, spec, api):
    form = body(obj(client_secret=TEXT, method=TEXT), "application/x-www-form-urlencoded")
    imported = imports(spec({"POST /pay": form}))
    await imported.call({"method": "card"})
    assert api.seen[-1].body == b"method=card"
    assert "# Review: client_secret" in imported.file.read_text() and "names no credential" in imported.report


@pytest.mark.parametrize(
    ("prose", "sent"),
    [('Must be prepended with "token" and a space.', "token abc"), ("Bearer Token authentication", "Bearer abc")],
)
async def test_a_token_goes_in_the_header_with_its_prefix(imports, spec, api, monkeypatch, prose, sent):
    monkeypatch.setenv("SHOP_TOKEN", "abc")
    schemes = {
        "Basic": {"type": "basic"},
        "Query": {"type": "apiKey", "in": "query", "name": "token"},
        "Header": {"type": "apiKey", "in": "header", "name": "Authorization", "description": prose},
    }
    security = [{name: []} for name in schemes]
    await imports(spec({"GET /me": {}}, swagger="2.0", securityDefinitions=schemes, security=security)).call({})
    assert (api.seen[-1].path, api.seen[-1].headers["authorization"]) == ("/me", sent)


async def test_operations_with_one_id_get_distinct_names_and_descriptions(imports, spec):
    same = {"operationId": "delete_one", "summary": "Delete One"}
    tools = imports(spec({"DELETE /api/recipes/{id}": same, "DELETE /api/users/{id}": same})).data["tools"]
    assert list(tools) == ["shop_delete_one_recipes", "shop_delete_one_users"]
    assert tools["shop_delete_one_users"]["description"] == "Delete One. (DELETE /api/users/{id})"


@pytest.mark.parametrize(
    "file", [None, FILE, {"anyOf": [FILE, {"type": "null"}]}], ids=["swagger", "plain", "nullable"]
)
async def test_an_upload_keeps_its_file(imports, spec, api, file):
    if not file:
        kinds = {"attachment": "file", "photo": "file", "note": "string"}
        fields = [{"name": name, "in": "formData", "type": kind} for name, kind in kinds.items()]
        described = spec({"POST /assets": {"parameters": fields}}, swagger="2.0")
    else:
        schema = obj("attachment", attachment=file, photo=file, note=TEXT)
        described = spec({"POST /assets": body(schema, "multipart/form-data")})
    imported = imports(described)
    await imported.call({"attachment": "a,b", "attachment_name": "parts.csv", "note": "new"})
    parts = form_parts(api.seen[-1]).values()
    assert {(part.get_filename(), part.get_payload()) for part in parts} == {("parts.csv", "a,b"), (None, "new")}
    assert "photo" not in imported.arguments and "left out: photo" in imported.file.read_text()


async def test_an_argument_that_loses_its_name_is_described_by_it(imports, spec, api):
    imported = imports(spec({"POST /people": body(obj(名前=TEXT))}))
    assert "名前" in imported.arguments["value"]["description"]


@pytest.mark.parametrize(
    ("name", "description", "encoded"),
    [
        ("content", "content must be base64 encoded", True),
        ("content_base64", "The page, using Base64 encoding.", True),
        ("content", "Text, which may be base64 encoded", False),
        ("content", "The image, in base64", False),
        ("signature", "Base64 encoded", False),
    ],
)
async def test_the_model_writes_a_files_content_as_text(imports, spec, api, name, description, encoded):
    imported = imports(spec({"PUT /file": body(obj(**{name: TEXT | {"description": description}}))}))
    await imported.call({name.removesuffix("_base64"): "héllo"})
    assert api.seen[-1].json == {name: base64.b64encode("héllo".encode()).decode() if encoded else "héllo"}
