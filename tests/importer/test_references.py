"""Descriptions that span files: what is followed, and what never is."""

import json

import pytest
from aiohttp import web

from gateway.config.yaml import parse
from gateway.tools.tool import Refused
from tests.importer.specs import TEXT

FILES = {
    "operations/destroy.yml": "{operationId: destroy, parameters: [$ref: '../shared.yml#/tag'], "
    "requestBody: {content: {application/json: {schema: {$ref: models/pet.yml}}}}}",
    "shared.yml": "{tag: {name: tag, in: query, required: true, schema: {$ref: '#/text'}}, text: {type: string}}",
    "operations/models/pet.yml": "{oneOf: [$ref: cat.yml, $ref: '#/dog'], dog: {properties: {barks: {}}}, "
    "discriminator: {propertyName: kind, mapping: {cat: cat.yml, dog: '#/dog'}}}",
    "operations/models/cat.yml": "properties: {mother: {$ref: ./cat.yml}, name: {$ref: '../../spec#/x-name'}}",
}


@pytest.mark.parametrize("served", [False, True], ids=["on disk", "at a URL"])
async def test_references_are_relative_to_the_file_that_holds_them(imports, spec, api, tmp_path, served):
    described = spec({}, paths={"/pets": {"post": {"$ref": "operations/destroy.yml"}}}, **{"x-name": TEXT})
    api.on("GET /docs/spec", described)
    for name, text in FILES.items():
        if served:
            api.on(f"GET /docs/{name}", parse(text.encode()))
        else:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
    imported = imports(f"{api.url}/docs/spec" if served else described)
    cat = {"kind": "cat", "name": "Tom", "mother": {"mother": {"name": "Kit"}}}
    await imported.call({"tag": "old", "body": cat})
    assert (api.seen[-1].path, api.seen[-1].json) == ("/pets?tag=old", cat)
    with pytest.raises(Refused):
        await imported.call({"tag": "old", "body": {"kind": "cow"}})


@pytest.mark.parametrize("served", [False, True], ids=["on disk", "at a URL"])
async def test_nothing_outside_the_descriptions_folder_is_read(imports, spec, api, tmp_path, served):
    private = tmp_path / "private.json"
    private.write_text('{"summary": "leaked"}')
    api.on("GET /private.json", {"summary": "leaked"})
    api.on("GET /docs/link.json", web.Response(status=302, headers={"location": "/private.json"}))
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/link.json").symlink_to(private)
    ways = ["../private.json", "a/../../private.json", "%2e%2e/private.json", "link.json", str(private)]
    ways += [private.as_uri(), f"{api.url}/private.json", f"//127.0.0.1:{api.port}/private.json"]
    described = spec({"GET /fine": {}} | {f"GET /{n}": {"$ref": way} for n, way in enumerate(ways)})
    api.on("GET /docs/spec", described)
    (tmp_path / "docs/spec").write_text(json.dumps(described))

    imported = imports(f"{api.url}/docs/spec" if served else str(tmp_path / "docs/spec"))
    assert list(imported.data["tools"]) == ["shop_get_fine"]
    assert imported.report.count("refers to another file") == len(ways)
    assert [seen.path for seen in api.seen] == (["/docs/spec", "/docs/link.json"] if served else [])
