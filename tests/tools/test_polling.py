"""`poll`: a call waits for the job that it started."""

import pytest
from aiohttp import web

from tests.harness.backend import Gate, eventually
from tests.harness.gateway import service, tool
from tests.harness.model import call, calls
from tests.harness.tools import result_of, schema
from tests.tools.helpers import KEYED, in_turn, reply, statuses

TASK = {"request": "GET /tasks/{reply.task.id}", "until": "status != 'running'", "every": "5ms"}


async def test_a_job_is_polled_past_a_temporary_failure_until_it_ends(api, make):
    api.on("POST /shops/a/index", reply({"task": {"id": 0}, "status": "enqueued"}, 202))
    api.on("GET /a/tasks/0", in_turn({"status": "running"}, reply(status=503), {"status": "done", "count": 3}))
    poll = TASK | {"request": "GET /{shop}/tasks/{reply.task.id}"}
    headers = {"If-Match": "v1", "X-HTTP-Method-Override": "PATCH"}
    fields = {"poll": poll, "ok_if": "status == 'done'", "select": "count", "headers": headers}
    tool = make("POST /shops/{shop}/index", schema(["shop"], shop="string", text="string"), KEYED, **fields)
    result = await result_of(tool, {"shop": "a", "text": "b"})
    assert (result.status, result.text, len(api.sent("POST"))) == ("ok", "3", 1)
    for seen in api.sent("GET"):
        assert (seen.path, seen.body, seen.headers["x-user"]) == ("/a/tasks/0?api_key=key-0123456789", b"", "ana")
        assert not seen.headers.keys() & {"if-match", "idempotency-key", "content-type", "x-http-method-override"}


async def test_a_location_is_followed_to_the_jobs_result(api, make):
    api.on("POST /v1/reports", reply(status=202, location="jobs/7?sig=a%2Fb"))
    api.on("GET /v1/jobs/7", in_turn(reply(status=202), reply(status=303, location="/v1/reports/7")))
    api.on("GET /v1/reports/7", web.Response(text="a,b"))
    tool = make("POST /v1/reports", service=KEYED, poll={"every": "5ms"})
    assert (await result_of(tool)).text == "a,b"
    assert api.seen[1].path == "/v1/jobs/7?sig=a%2Fb&api_key=key-0123456789"
    api.on("POST /v1/reports", reply({"id": 8}, 201, location="/v1/reports/8"))
    assert (await result_of(tool)).text == '{"id": 8}'


@pytest.mark.parametrize(
    ("first", "later", "says"),
    [
        ({"task": {"id": 1}}, {"status": "running"}, "had not ended within 0.1 s"),
        ({"task": {"id": 1}}, reply({"status": "running"}, retry_after="600"), "may still be running"),
        ({"task": {"id": 1}}, reply(status=404), "HTTP 404"),
        ({"task": {"id": 1}}, lambda seen: seen.drop() or {}, "a poll failed"),
        ({"task": {"id": 1}}, web.Response(text="<p>Log in"), "not the JSON"),
        ({"task": {"id": 1}}, {"status": "failed", "error": "no room"}, "no room"),
        ({"task": {"id": ".."}}, {}, "does not say where"),
        ({"other": 1}, {}, "does not say where"),
    ],
)
async def test_an_accepted_write_is_ok_however_its_job_goes(api, make, first, later, says):
    api.on("POST /x", reply(first, 202))
    api.on("GET /tasks/1", later)
    fields = {"poll": TASK | {"timeout": "100ms" if "within" in says else "2m"}, "ok_if": "status == 'done'"}
    write = await result_of(make("POST /x", **fields))
    assert (write.status, len(api.sent("POST"))) == ("ok", 1)
    assert "was accepted" in write.text
    assert says in write.text
    assert (await result_of(make("POST /x", effect="read", **fields))).status == "failed"


async def test_neither_polls_nor_pages_leave_the_origin(api, make, model):
    api.on("POST /x", reply(status=202, location=f"{model.url}/job"))
    api.on("GET /x", reply([1], link=f'<{model.url}/x?page=2>; rel="next"'))
    for made in (make("POST /x", poll={"every": "5ms"}), make("GET /x", paginate={"next": "link"})):
        result = await result_of(made)
        assert (result.status, "outside this service" in result.text) == ("ok", True)
    assert not model.seen


async def test_the_model_sees_where_a_job_is_and_how_long_to_wait(api, make):
    api.on("*", in_turn(reply(status=202, location="/jobs/1"), reply(status=429, retry_after="70")))
    assert "Location: /jobs/1" in (await result_of(make("POST /x"))).text
    assert "Retry-After: 70" in (await result_of(make("POST /x"))).text


POLL = {"request": "GET /jobs/{reply.id}", "until": "done", "every": "5ms"}


def test_polls_and_pages_count_against_limits(serve, model, api):
    api.on("GET /list", lambda seen: [seen.query.get("page", "1")])
    api.on("POST /start", {"id": 1})
    api.on("GET /jobs/1", {"done": False})
    limits = {"calls": "3/hour", "concurrent": 1}
    tools = {
        "list": tool("GET /list", paginate={"next": {"page": "page"}}, limits=limits),
        "start": tool("POST /start", poll=POLL, limits=limits),
    }
    model.script(calls(call("list"), call("start")), calls(call("start")), "Done.")
    assert statuses(serve(service(api, tools)).ask()) == ["ok", "ok", "duplicate"]
    pages, job, _ = model.results()
    assert pages.startswith('["1","2","3"]\n[Stopped early')
    assert "accepted" in job
    assert "3/hour" in job
    assert len(api.seen) == 6


def test_a_job_that_failed_is_not_later_said_to_be_done(serve, model, api):
    api.on("POST /start", {"id": 1})
    api.on("GET /jobs/1", {"done": True, "error": "no room"})
    start = tool("POST /start", {"name": "string"}, poll=POLL, ok_if="!error", dedupe={"by": ["name"], "for": "1h"})
    gateway = serve(service(api, {"start": start}))
    for words, status in (("Start it.", "ok"), ("Try again.", "duplicate")):
        model.script(calls(call("start", name="a")), "Done.")
        assert statuses(gateway.ask(messages=[{"role": "user", "content": words}])) == [status]
    assert ("may have failed" in model.results()[0], len(api.sent("POST"))) == (True, 1)


def test_a_write_whose_replica_dies_while_it_polls_is_not_sent_again(serve, model, api, background):
    api.on("POST /start", {"id": 1})
    api.on("GET /jobs/1", lambda _: Gate().wait())
    jobs, keyed = service(api, {"start": tool("POST /start", poll=POLL)}), {"Idempotency-Key": "k"}
    doomed = serve(jobs, process=True)
    model.script(calls(call("start")), "Started.")
    background(doomed.ask, extra_headers=keyed)
    eventually(lambda: api.sent("GET"))
    doomed.kill()
    assert serve(jobs).ask(extra_headers=keyed).choices[0].message.content == "Started."
    assert model.results()[0].startswith(
        "The call was accepted; do not repeat it. Stopped waiting for the job at /jobs/1"
    )
    assert len(api.sent("POST")) == 1
