"""`toolway import`: its input, options, output and report."""

import json
import socket
import threading
from typing import Annotated, Literal

import pytest
import uvicorn
from fastapi import FastAPI, Query
from pydantic import BaseModel

from gateway.config.yaml import parse
from tests.harness.backend import eventually
from tests.harness.cli import toolway
from tests.harness.model import call, calls
from tests.importer.specs import body

YAML = """\
openapi: 3.1.0
servers: [{url: "https://{region}.shop.test/v1", variables: {region: {default: eu}}}]
paths:
  /orders:
    get: &order
      summary: 查询订单
      description: See [the <b>guide</b>](https://shop.test/guide).
      responses: {200: {description: no}}
    head: {<<: *order, summary: Count}
"""


@pytest.mark.parametrize(
    "content",
    [
        YAML.encode(),
        YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        YAML.encode("utf-16"),
        json.dumps(parse(YAML.encode())).encode("utf-8-sig"),
    ],
)
async def test_a_description_is_read_in_any_format_and_encoding(imports, content):
    data = imports(content).data
    assert data["base_url"] == "${SHOP_URL:-https://eu.shop.test/v1}"
    assert data["tools"]["shop_get_orders"] == {"description": "查询订单. See the guide.", "request": "GET /orders"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not an OpenAPI description"),
        (b"<!doctype html>", "web page"),
        (b"openapi: 3.0.0\npaths: [", "line 3"),
        (b"openapi: 3.0.0\npaths: {}", "no operations"),
        (b"openapi: 3.0.0\npaths: [1]", "not valid OpenAPI"),
        (b"openapi: 3.0.0\nservers: [{url: /v2}]\npaths: {/a: {get: {}}}", "--base-url https://HOST/v2"),
        ("missing.json", "No such file"),
    ],
)
async def test_what_cannot_be_imported_is_explained(imports, content, cause):
    imported = imports(content)
    assert imported.status == 1 and cause in imported.report and not imported.file.exists()


async def test_each_skipped_operation_is_listed_with_its_reason(imports, spec):
    upload = {"properties": {"photo": {"type": "string", "format": "binary"}}}
    flawed = {
        "another file": body({"$ref": "other.yaml#/A"}),
        "does not exist": body({"$ref": "#/nowhere"}),
        "needs a file": body(upload, "multipart/form-data"),
        "image/png": body({}, "image/png"),
        "another server": {"servers": [{"url": "https://files.shop.test"}]},
        "'name' is missing": {"parameters": [{"in": "query"}]},
        "not a valid JSON Schema": {"parameters": [{"name": "a", "in": "query", "schema": {"multipleOf": "one"}}]},
    }
    imported = imports(
        spec({"GET /fine": {}} | {f"POST /{n}": operation for n, operation in enumerate(flawed.values())})
    )
    for n, (line, reason) in enumerate(zip(imported.report.splitlines(), flawed, strict=False)):
        assert line.startswith(f"Skipped POST /{n}: ") and reason in line
    assert "Imported 1 of 8" in imported.report and imported.compiled()[0].name == "shop_get_fine"


async def test_names_are_valid_and_unique(imports, spec):
    ids = ["getAPIKeys", "get-api-keys", "x" * 90, "x" * 91, "查询", "shopListCafés"]
    names = list(imports(spec({f"GET /p{n}/{{id}}": {"operationId": id} for n, id in enumerate(ids)})).data["tools"])
    assert names == [
        "shop_get_api_keys_p0",
        "shop_get_api_keys_p1",
        "shop_" + "x" * 59,
        "shop_" + "x" * 57 + "_2",
        "shop_get_p4_by_id",
        "shop_list_cafes",
    ]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["--include", "/orders*"], ["shop_list_orders", "shop_post_orders"]),
        (["--include", "list*", "--tag", "Sales"], ["shop_list_orders"]),
        (["--include", "POST *", "--include", "listUsers"], ["shop_post_orders", "shop_list_users"]),
    ],
)
async def test_include_and_tag_choose_the_operations(imports, spec, options, names):
    orders = {"operationId": "listOrders", "tags": ["sales"]}
    described = spec({"GET /orders": orders, "POST /orders": {}, "GET /users": {"operationId": "listUsers"}})
    assert list(imports(described, *options).data["tools"]) == names


async def test_nothing_is_overwritten_unasked(imports, spec):
    imports(spec({"GET /old": {}}))
    refused = imports(spec({"GET /new": {}}))
    assert refused.status == 1 and "--force" in refused.report and refused.tool["request"] == "GET /old"
    assert imports(spec({"GET /new": {}}), "--force").tool["request"] == "GET /new"


def test_without_an_output_file_only_the_tool_file_goes_to_stdout(tmp_path, spec):
    (tmp_path / "billing-openapi-v2.json").write_text(json.dumps(spec({"GET /bills": {}})))
    result = toolway("import", tmp_path / "billing-openapi-v2.json")
    assert list(parse(result.stdout_bytes)["tools"]) == ["billing_get_bills"]


class Loan(BaseModel):
    reader: str
    days: int = 14


@pytest.fixture
def library():
    api = FastAPI()

    @api.post("/books/{isbn}/loans")
    def lend_book(isbn: str, loan: Loan, notify: Annotated[list[Literal["sms", "mail"]] | None, Query()] = None):
        return {"isbn": isbn, "notify": notify, **loan.model_dump()}

    server = uvicorn.Server(uvicorn.Config(api, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        eventually(lambda: server.started)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


async def test_from_a_running_fastapi_app_to_an_answer(imports, library, serve, model):
    gateway = serve(tools=[str(imports(f"{library}/openapi.json").file)])
    model.script(calls(call("shop_lend_book", isbn="978-1", reader="Ada", notify=["sms", "mail"])), "It is yours.")
    assert gateway.ask().choices[0].message.content == "It is yours."
    assert json.loads(model.results()[0]) == {"isbn": "978-1", "notify": ["sms", "mail"], "reader": "Ada", "days": 14}
