"""`paginate`, `poll`, `show_headers` and `Accept` are set where the description shows how, and only there."""

import json

import pytest
from aiohttp import web

from tests.importer.specs import LIST, TEXT, obj

PAGE = {"type": "integer", "default": 1}


def replying(schema, status="200", headers=(), media=("application/json",), **query):
    reply = {"content": {name: {"schema": schema} for name in media}, "headers": {name: {} for name in headers}}
    parameters = [{"name": name, "in": "query", "schema": schema} for name, schema in query.items()]
    return {"responses": {status: reply}, "parameters": parameters}


@pytest.mark.parametrize(
    ("operation", "following", "items"),
    [
        (replying(LIST, headers=["Link"]), "link", None),
        (replying(obj(total_count={}, runs=LIST), page=PAGE), {"page": "page"}, "runs"),
        (replying(obj(calls=LIST, next_page_uri=TEXT)), {"url": "next_page_uri"}, "calls"),
        (
            replying(obj(items=LIST, meta=obj(nextCursor=TEXT)), cursor=TEXT),
            {"cursor": "meta.nextCursor", "query": "cursor"},
            "items",
        ),
        (replying(LIST, page={"type": "integer"}), None, None),
        (replying(LIST, page={"type": "integer", "minimum": 0}), None, None),
        (replying(obj(state=TEXT, statuses=LIST), page=PAGE), None, None),
        (replying(obj(items=LIST), cursor=TEXT), None, None),
    ],
    ids=["link", "page", "url", "cursor", "first page unknown", "from zero", "more than a list", "no next cursor"],
)
async def test_paginate_is_set_only_where_the_next_page_is_certain(imports, spec, operation, following, items):
    setting = imports(spec({"GET /things": operation})).tool.get("paginate", {})
    assert (setting.get("next"), setting.get("items")) == (following, items)


async def test_a_get_that_seems_to_write_has_no_pages(imports, spec):
    tool = imports(spec({"GET /things/purge": replying(LIST, headers=["Link"])})).tool
    assert (tool["effect"], tool.get("paginate")) == ("write", None)


async def test_a_list_is_read_whole_in_the_largest_pages(imports, spec, api):
    things = [str(n) for n in range(250)]

    async def listing(seen):
        size, page = int(seen.query["per_page"]), int(seen.query.get("page", 1))
        return web.json_response(things[(page - 1) * size : page * size])

    api.on("GET /things", listing)
    operation = replying(LIST, page=PAGE, per_page={"type": "integer", "maximum": 100})
    imported = imports(spec({"GET /things": operation}))
    assert json.loads((await imported.call({})).text) == things
    assert {seen.query["per_page"] for seen in api.seen} == {"100"}
    api.seen.clear()
    await imported.call({"per_page": 3})
    assert [seen.path for seen in api.seen] == ["/things?per_page=3"]


TASK = replying(obj(status={"enum": ["enqueued", "processing", "succeeded", "failed"]}))
POLL = {"request": "GET /tasks/{reply.taskUid}", "until": "!contains(['enqueued', 'processing'], status)"}


@pytest.mark.parametrize(
    ("start", "task", "setting"),
    [
        (replying(obj(taskUid=TEXT), "202"), TASK, POLL),
        (replying({}, "202", ["Location"]), TASK, {}),
        (replying(obj(taskUid=TEXT), "201"), TASK, None),
        (replying(obj(id=TEXT), "202"), TASK, None),
        (replying(obj(taskUid=TEXT), "202"), replying(obj(status=TEXT)), None),
    ],
    ids=["task", "location", "already done", "no task's id", "no known end"],
)
async def test_poll_is_set_only_where_the_job_and_its_end_are_described(imports, spec, start, task, setting):
    imported = imports(spec({"POST /index": start, "GET /tasks/{task_uid}": task}))
    assert imported.data["tools"]["shop_post_index"].get("poll") == setting


async def test_a_job_is_awaited_through_a_link(imports, spec, api):
    start = replying(obj(id=TEXT), "202")
    start["responses"]["202"]["links"] = {"job": {"operationId": "read", "parameters": {"n": "$response.body#/id"}}}
    api.on("POST /exports", web.json_response({"id": "7"}, status=202))
    api.on("GET /exports/7", {"status": "succeeded"})
    imported = imports(spec({"POST /exports": start, "GET /exports/{n}": TASK | {"operationId": "read"}}))
    assert json.loads((await imported.call({})).text) == {"status": "succeeded"}


@pytest.mark.parametrize(
    ("media", "accept"),
    [
        (["application/vnd.shop.v3+json"], "application/vnd.shop.v3+json"),
        (["application/xml", "application/json"], "application/json"),
        (["application/json"], None),
        (["text/csv"], None),
    ],
)
async def test_accept_is_set_only_where_json_must_be_asked_for(imports, spec, media, accept):
    assert imports(spec({"GET /things": replying({}, media=media)})).tool.get("headers", {}).get("Accept") == accept


async def test_only_headers_that_help_the_model_are_shown(imports, spec):
    headers = ["Link", "ETag", "X-Total-Count", "X-RateLimit-Remaining", "Set-Cookie", "token"]
    assert imports(spec({"GET /things": replying({}, headers=headers)})).tool["show_headers"] == headers[:3]
