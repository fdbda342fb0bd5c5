"""What imported tools send. openapi-core, which shares no code with the importer, reads it back."""

from functools import partial
from urllib.parse import parse_qsl

import pytest
from aiohttp import web
from openapi_core import OpenAPI
from openapi_core.testing import MockRequest
from werkzeug.datastructures import MultiDict

from gateway.tools.tool import Refused
from tests.importer.specs import LIST, TEXT, body

required_body = partial(body, required=True)
POINT = {"type": "object", "properties": {"x": {"type": "integer"}, "y": {"type": "integer"}}}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def read_back(described, api):
    seen = api.seen[-1]
    request = MockRequest(
        api.url,
        seen.method,
        seen.request.path,
        args=MultiDict(list(seen.query.items())),
        headers=seen.headers,
        cookies=dict(seen.request.cookies),
        data=seen.body or None,
        content_type=seen.headers.get("content-type", ""),
    )
    result = OpenAPI.from_dict(described).unmarshal_request(request)
    assert not result.errors
    return result


@pytest.mark.parametrize(
    ("place", "style", "schema", "value"),
    [
        ("query", {}, TEXT, "a b&c=é"),
        ("query", {}, LIST, ["a", "b"]),
        ("query", {"explode": False}, LIST, ["a", "b"]),
        ("query", {"explode": False}, POINT, {"x": 1, "y": 2}),
        ("query", {"style": "pipeDelimited", "explode": False}, LIST, ["a", "b"]),
        ("query", {"style": "deepObject", "explode": True}, POINT, {"x": 1, "y": 2}),
        ("path", {}, TEXT, "a b"),
        ("path", {}, LIST, ["a", "b"]),
        ("header", {}, LIST, ["a", "b"]),
        ("header", {}, {"type": "boolean"}, False),
        ("cookie", {}, TEXT, "dark"),
    ],
)
@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_every_place_and_style_arrives_as_it_was_given(imports, spec, api, method, place, style, schema, value):
    parameter = {"name": "p", "in": place, "required": True, "schema": schema, **style}
    described = spec({f"{method} /things{'/{p}' if place == 'path' else ''}": {"parameters": [parameter]}})
    await imports(described).call({"p": value})
    assert getattr(read_back(described, api).parameters, place) == {"p": value}


@pytest.mark.parametrize(
    ("place", "style", "schema", "value", "sent"),
    [
        ("query", {}, POINT, {"x": 1, "y": 2}, "/things?x=1&y=2"),
        ("query", {"style": "spaceDelimited"}, LIST, ["a", "b"], "/things?p=a%20b"),
        ("path", {"style": "label"}, TEXT, "a", "/things/.a"),
        ("path", {"style": "matrix"}, LIST, ["a", "b"], "/things/;p=a,b"),
    ],
)
async def test_styles_that_openapi_core_cannot_read_are_sent_as_specified(
    imports, spec, api, place, style, schema, value, sent
):
    parameter = {"name": "p", "in": place, "required": True, "schema": schema, **style}
    await imports(spec({f"GET /things{'/{p}' if place == 'path' else ''}": {"parameters": [parameter]}})).call(
        {"p": value}
    )
    assert api.seen[-1].path == sent


async def test_names_that_clash_or_that_providers_refuse_are_renamed_for_the_model_only(imports, spec, api):
    parameters = [
        {"name": "id", "in": "path", "required": True, "schema": TEXT},
        {"name": "sent<", "in": "query", "schema": TEXT},
        {"name": "$top", "in": "query", "content": {"application/json": {"schema": POINT}}},
    ]
    schema = {"type": "object", "properties": {"id": {"type": "integer"}, "名": TEXT, "note": TEXT}}
    described = spec({"PUT /things/{id}.json": {"parameters": parameters, **required_body(schema)}})
    await imports(described).call(
        {"id": "a", "sent_before": "x", "top": {"x": 1}, "body_id": 7, "value": "v", "note": "n"}
    )
    result = read_back(described, api)
    assert (result.parameters.path, result.parameters.query) == ({"id": "a"}, {"sent<": "x", "$top": {"x": 1}})
    assert result.body == {"id": 7, "名": "v", "note": "n"}


@pytest.mark.parametrize(
    ("method", "media", "schema", "arguments", "sent"),
    [
        ("POST", "application/json", POINT, {}, {}),
        ("DELETE", "application/json", POINT, {"x": 1}, {"x": 1}),
        ("PATCH", "application/vnd.api+json", POINT, {"x": 1}, {"x": 1}),
        ("POST", "application/json", LIST, {"body": ["a"]}, ["a"]),
        ("POST", "application/json", {"type": "object"}, {"body": {"any": 1}}, {"any": 1}),
        ("POST", "application/json", {"oneOf": [POINT, LIST]}, {"body": {"x": 1}}, {"x": 1}),
        ("POST", "application/x-www-form-urlencoded", POINT, {"x": 1}, {"x": 1}),
        ("POST", "multipart/form-data", {"type": "object", "properties": {"a": TEXT}}, {"a": "b c"}, {"a": "b c"}),
        ("POST", "text/plain", TEXT, {"body": 'say "hi"'}, 'say "hi"'),
    ],
)
async def test_each_kind_of_body_arrives_as_it_was_given(imports, spec, api, method, media, schema, arguments, sent):
    described = spec({f"{method} /things": required_body(schema, media)})
    await imports(described).call(arguments)
    assert read_back(described, api).body == sent


async def test_a_cycle_is_checked_at_any_depth(imports, spec, api):
    children = {"type": "array", "items": ref("Node")}
    node = {"type": "object", "properties": {"id": TEXT | {"readOnly": True}, "name": TEXT, "children": children}}
    described = spec(
        {"POST /trees": required_body(ref("Node"))},
        components={"schemas": {"Node": node | {"required": ["id", "name"]}}},
    )
    imported = imports(described)
    assert "id" not in imported.arguments

    def tree(leaf):
        return {"name": "a", "children": [{"name": "b", "children": [{"name": "c", "children": [leaf]}]}]}

    await imported.call(tree({"name": "d"}))
    assert read_back(described, api).body == tree({"name": "d"})
    with pytest.raises(Refused, match="name: required"):
        await imported.call(tree({}))


async def test_a_nested_extension_of_the_same_base_is_not_taken_for_a_cycle(imports, spec):
    inner = {"allOf": [ref("Base"), {"properties": {"size": TEXT}, "required": ["size"]}]}
    outer = {"allOf": [ref("Base"), {"properties": {"inner": inner}}]}
    schemas = {"Base": {"properties": {"id": TEXT}}}
    imported = imports(
        spec({"POST /things": required_body({"properties": {"outer": outer}})}, components={"schemas": schemas})
    )
    with pytest.raises(Refused, match="size: required"):
        await imported.call({"outer": {"inner": {"id": "a"}}})


async def test_a_discriminator_chooses_the_subtype_that_is_checked(imports, spec, api):
    schemas = {
        "Pet": {
            "type": "object",
            "properties": {"kind": TEXT, "name": TEXT},
            "required": ["name"],
            "oneOf": [ref("Cat"), ref("Dog")],
            "discriminator": {"propertyName": "kind", "mapping": {"cat": ref("Cat")["$ref"], "dog": "Dog"}},
        },
        "Cat": {"allOf": [ref("Pet"), {"properties": {"lives": {"type": "integer", "maximum": 9}}}]},
        "Dog": {"allOf": [ref("Pet"), {"properties": {"barks": {"type": "boolean"}}}]},
    }
    imported = imports(spec({"POST /pets": required_body(ref("Pet"))}, components={"schemas": schemas}))
    await imported.call({"body": {"kind": "cat", "name": "Tom", "lives": 9}})
    assert api.seen[-1].json == {"kind": "cat", "name": "Tom", "lives": 9}
    for wrong in ({"kind": "cat", "name": "Tom", "lives": 10}, {"kind": "cat"}, {"kind": "cow", "name": "Daisy"}):
        with pytest.raises(Refused):
            await imported.call({"body": wrong})


async def test_a_partial_update_does_not_reset_fields_to_their_defaults(imports, spec, api):
    schema = {"properties": {"name": TEXT | {"nullable": True}, "public": {"type": "boolean", "default": True}}}
    imported = imports(spec({"PATCH /things": required_body(schema)}))
    await imported.call({"name": None})
    assert api.seen[-1].json == {"name": None}
    assert imported.arguments["public"]["description"] == "Default: true."


async def test_bounds_of_openapi_3_0_keep_their_meaning(imports, spec):
    amount = {"type": "number", "minimum": 0, "exclusiveMinimum": True, "maximum": 5, "exclusiveMaximum": False}
    any_double = {"type": "number", "maximum": 1.7976931348623157e308}
    imported = imports(spec({"POST /pay": required_body({"properties": {"amount": amount, "rate": any_double}})}))
    assert imported.arguments["rate"] == {"type": "number"}
    assert imported.arguments["amount"] == {"type": "number", "exclusiveMinimum": 0, "maximum": 5}


async def test_swagger_forms_and_lists(imports, spec, api):
    parameters = [
        {"name": "ids", "in": "query", **LIST},
        {"name": "tags", "in": "formData", "collectionFormat": "multi", "required": True, **LIST},
        {"name": "sizes", "in": "formData", "collectionFormat": "tsv", **LIST},
    ]
    imported = imports(spec({"POST /things": {"parameters": parameters}}, swagger="2.0", basePath="/v1"))
    await imported.call({"ids": ["1", "2"], "tags": ["a", "b"], "sizes": ["s", "m"]})
    assert (api.seen[-1].request.path, dict(api.seen[-1].query)) == ("/v1/things", {"ids": "1,2"})
    assert sorted(parse_qsl(api.seen[-1].body.decode())) == [("sizes", "s\tm"), ("tags", "a"), ("tags", "b")]


async def test_a_schema_that_unfolds_to_millions_of_fields_keeps_what_is_required(imports, spec, api):
    schemas = {
        f"S{level}": {
            "type": "object",
            "properties": {"id": TEXT, **{f"f{n}": ref(f"S{level + 1}") for n in range(8)}},
            "required": ["id", "f0"],
        }
        for level in range(9)
    }
    described = spec({"POST /things": required_body(ref("S0"))}, components={"schemas": schemas | {"S9": TEXT}})
    imported = imports(described)
    value = "leaf"
    for _ in range(9):
        value = {"id": "x", "f0": value}
    await imported.call(value)
    assert read_back(described, api).body == value
    assert imported.compiled()[0].definition.size < 41_000
    assert "left out" in imported.file.read_text()


async def test_a_download_is_not_held_to_the_flag_of_the_json_replies(imports, spec, api):
    def replying(media, schema):
        return {"responses": {"200": {"description": "Done", "content": {media: {"schema": schema}}}}}

    flagged = replying("application/json; charset=utf-8", {"properties": {"ok": {"type": "boolean"}}})
    imported = imports(spec({"GET /a": flagged, "GET /b": flagged, "GET /report": replying("text/csv", {})}))
    api.on("GET /a", {"ok": False})
    api.on("GET /report", web.Response(text="a,b", content_type="text/csv"))
    assert (await imported.call({}, "shop_get_a")).status == "failed"
    assert (await imported.call({}, "shop_get_report")).status == "ok"
