"""Every route against every kind of caller: who is let in, and whose things they get to see or change.

Each caller leaves approvals, responses, memory, cached reads and usage, all marked with its name. A row of `TABLE` says
which marks each caller may then see. A new route needs a row.
"""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from fastapi import APIRouter
from fastapi.routing import iter_route_contexts

from gateway.api.routes import add_routes
from gateway.telemetry import log
from tests.auth.company import ASSERTED, KEYS, OWNERS, READ, Company, mark, marks
from tests.harness.gateway import QUESTION

KNOWN = {*OWNERS, "session"}  # Ann's, in the console
ANYONE = {*KNOWN, "nobody"}
ADMIN, MANAGER = {"admin"}, {"manager"}
APP = {"app", *ASSERTED}

# Whose things a caller may see, where that is not just their own.
OWN = {"session": {"ann"}}
READS = OWN | {"app": APP}  # an app could assert any of its users again
RESPONSES = READS | {name: {name, "app"} for name in ASSERTED}  # one that names no user is not another user's
MEMORY = OWN | {key: set() for key in [*KEYS, "stored"]}  # many people may be behind a key that names no user
AS_KEY = OWN | {name: {"app"} for name in ASSERTED}  # these routes take no `user`
CONSOLE = OWN | dict.fromkeys(APP, APP) | {"admin": OWNERS}
USAGE = (
    CONSOLE | dict.fromkeys(APP, APP | {"ann_via_app"}) | {name: {"ann", "ann_via_app"} for name in ("ann", "session")}
)
NOTHING = {name: set() for name in KNOWN}


# A probe uses a route as one caller. It returns the statuses that it got, and the owners whose things it reached.


def statuses_and_marks(*replies):
    return {reply.status_code for reply in replies}, marks(" ".join(reply.text for reply in replies))


def plain(query="", body=None, **parts):
    """`body` and the parts of the path may be functions of the Company."""

    def probe(company, caller, method, path):
        for name, value in parts.items():
            path = re.sub(rf"{{{name}.*?}}", value(company) if callable(value) else value, path)
        return statuses_and_marks(company.send(caller, method, path + query, body(company) if callable(body) else body))

    return probe


def each(kind, query="", body=None, *, uses_up=False):
    """Asks for every owner's by its id. Another's must look like one that does not exist."""

    def probe(company, caller, method, path):
        statuses, reached = set(), set()
        for owner, id in company.made[kind].items():
            filled = body(id) if callable(body) else body
            reply = company.send(caller, method, re.sub("{.*?}", id, path + query), filled)
            statuses |= {reply.status_code} - {404}
            reached |= marks(reply.text)
            if uses_up and reply.is_success:
                reached.add(owner)
                company.made[kind][owner] = company.make(kind, owner)
        return statuses, reached

    return probe


def conversation(field, **fields):
    """Everyone has the same conversation, under the same Idempotency-Key. Its second turn shows what the first read."""

    def probe(company, caller, method, path):
        said = [("user", f"{READ} Asked at {path}."), ("assistant", "Done."), ("user", "And?")]
        turns = [{"role": role, "content": text} for role, text in said]
        first, second = ({"model": "m", field: turns[:length], **fields} for length in (1, 3))
        once = {"idempotency-key": path}
        return statuses_and_marks(
            company.send(caller, method, path, first, once), company.send(caller, method, path, second)
        )

    return probe


def direct_calls(company, caller, method, path):
    once = {"idempotency-key": "direct"}
    cached = company.send(caller, method, "/v1/tools/cached", {})
    return statuses_and_marks(cached, company.send(caller, method, "/v1/tools/fresh", {}, once))


def mcp(company, caller, **message):
    headers = {"accept": "application/json, text/event-stream", "mcp-protocol-version": "2025-11-25"}
    return company.send(caller, "POST", "/mcp", {"jsonrpc": "2.0", **message}, headers)


def mcp_calls(company, caller, *_):
    params = {"name": "cached"}, {"name": "fresh", "_meta": {"toolway/idempotency-key": "mcp"}}
    return statuses_and_marks(*(mcp(company, caller, id=1, method="tools/call", params=each) for each in params))


def mcp_answers(company, caller, *_):
    """A client's answer to a question decides the approval that has the question's id."""
    statuses, reached = set(), set()
    for owner, id in company.made["approval"].items():
        statuses.add(mcp(company, caller, id=id, result={"action": "decline"}).status_code)
        if company.send(owner, "GET", f"/v1/approvals/{id}").json()["status"] != "pending":
            reached.add(owner)
            company.made["approval"][owner] = company.make("approval", owner)
    return statuses, reached


def changes(company, caller, method, path):
    with company.http.stream(method, path, headers=company.headers[caller]) as reply:
        first = next(reply.iter_lines())
    return {reply.status_code}, {owner for owner, id in company.made["approval"].items() if id in first}


def sign_out(company, caller, method, path):
    reply = company.send(caller, method, path)
    if caller == "session":
        company.headers[caller] = {"api-key": company.sign_in()}
    return statuses_and_marks(reply)


@dataclass
class Row:
    route: str
    let_in: set
    sees: dict = field(default_factory=NOTHING.copy)
    probe: Callable = field(default_factory=plain)


def a_key(company):
    return company.new_key()["name"]


def following(id):
    return {"model": "m", "input": "And?", "previous_response_id": id}


TABLE = [
    Row("GET /healthz", ANYONE),
    Row("HEAD /healthz", ANYONE),
    Row("GET /readyz", ANYONE),
    Row("HEAD /readyz", ANYONE),
    Row("GET /.well-known/oauth-protected-resource", ANYONE),
    Row("GET /.well-known/oauth-protected-resource/mcp", ANYONE),
    Row("GET /metrics", ADMIN),
    Row("GET /v1/models", KNOWN),
    Row("GET /v1/models/{name:path}", KNOWN, probe=plain(name="m")),
    Row("GET /v1/tools", KNOWN),
    Row("POST /v1/embeddings", KNOWN, probe=plain(body={"model": "m", "input": "a"})),
    Row("POST /v1/chat/completions", KNOWN, MEMORY, conversation("messages")),
    Row("POST /v1/messages", KNOWN, MEMORY, conversation("messages", max_tokens=99)),
    Row("POST /v1/messages/count_tokens", KNOWN, probe=plain(body={"model": "m", "messages": QUESTION})),
    Row("POST /v1/responses", KNOWN, MEMORY, conversation("input")),
    Row("POST /v1/responses", KNOWN, RESPONSES, each("response", body=following)),
    Row("GET /v1/responses/{id}", KNOWN, RESPONSES, each("response")),
    Row("GET /v1/responses/{id}", KNOWN, RESPONSES, each("response", "?stream=true")),
    Row("GET /v1/responses/{id}/input_items", KNOWN, RESPONSES, each("response")),
    Row("POST /v1/responses/{id}/cancel", KNOWN, RESPONSES, each("response")),
    Row("DELETE /v1/responses/{id}", KNOWN, RESPONSES, each("response", uses_up=True)),
    Row("POST /v1/tools/{name}", KNOWN, OWN, direct_calls),
    Row("POST /mcp", KNOWN, AS_KEY, mcp_calls),
    Row("POST /mcp", KNOWN, AS_KEY, mcp_answers),
    Row("GET /v1/approvals", KNOWN, OWN, plain("?status=all")),
    Row("GET /v1/approvals/{approval_id}", KNOWN, READS, each("approval")),
    Row("POST /v1/approvals/{approval_id}", KNOWN, OWN, each("approval", body={"approve": False}, uses_up=True)),
    Row("GET /v1/usage", KNOWN, USAGE),
    Row("GET /v1/usage", KNOWN, USAGE, plain("?group_by=user,model&format=csv")),
    Row("GET /v1/audit", ADMIN),
    Row("GET /v1/keys", ADMIN | MANAGER),
    Row("GET /v1/keys/{name}", ADMIN | MANAGER, probe=plain(name="app")),
    Row("POST /v1/keys", MANAGER, probe=plain(body=Company.key_fields)),
    Row("PATCH /v1/keys/{name}", MANAGER, probe=plain(body={"admin": True}, name=a_key)),
    Row("POST /v1/keys/{name}/rotate", MANAGER, probe=plain(name=a_key)),
    Row("DELETE /v1/keys/{name}", MANAGER, probe=plain(name=a_key)),
    Row("GET /console", ANYONE),
    Row("GET /console/", ANYONE),
    Row("GET /console/static/{name:path}", ANYONE, probe=plain(name="app.js")),
    Row("GET /console/api/sign-in", ANYONE),
    Row("POST /console/api/sign-in/begin", ANYONE, probe=plain(body={"issuer": "corp", "redirect_uri": "x"})),
    Row("POST /console/api/sign-in/finish", ANYONE, probe=plain(body=Company.sign_in_answer)),
    Row("POST /console/api/sign-out", KNOWN, probe=sign_out),
    Row("GET /console/api/session", KNOWN),
    Row("GET /console/api/approvals", KNOWN, CONSOLE),
    Row("GET /console/api/approval", KNOWN, CONSOLE, each("approval", "?id={id}")),
    Row("GET /console/api/decided", KNOWN, CONSOLE),
    Row("GET /console/api/changes", KNOWN, CONSOLE, changes),
    Row("GET /console/api/month", ADMIN),
    Row("GET /console/api/usage", ADMIN),
    Row("GET /console/api/tools", ADMIN),
    Row("GET /console/api/tool", ADMIN, probe=plain("?name=pay")),
    Row("GET /console/api/overview", ADMIN),
    Row("GET /console/api/runs", ADMIN),
    Row("GET /console/api/run", ADMIN, probe=plain("?id=a")),
]


@pytest.fixture(scope="module")
def company(tmp_path_factory, log_file):
    with ExitStack() as stack:
        yield Company(tmp_path_factory.mktemp("company"), stack)


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row.route)
def test_a_route_gives_each_caller_only_what_is_theirs(company, row):
    for caller in sorted(ANYONE):
        statuses, reached = row.probe(company, caller, *row.route.split())
        if caller not in row.let_in:
            assert (statuses, reached) == ({403 if caller in KNOWN else 401}, set()), caller
            continue
        assert max(statuses) < 400, caller
        if not (caller == "admin" and row.let_in == ADMIN):  # these routes show an admin anyone's
            assert reached == row.sees.get(caller, {caller} & OWNERS), caller


def test_every_route_has_a_row():
    """A path that only repeats another, under another prefix or with a slash, shares its row."""
    add_routes(table := APIRouter())
    served = {
        f"{method} {route.path}": (method, route.endpoint)
        for route in iter_route_contexts(table.routes)
        for method in route.methods
    }
    covered = {served[row.route] for row in TABLE}
    assert [route for route, handler in served.items() if handler not in covered] == []


def test_no_secret_or_token_is_stored_logged_or_passed_on(company, log_file):
    log.flush()
    files = [*company.folder.glob("state.db*"), Path(log_file.name)]
    passed_on = [repr((seen.headers, seen.body)).encode() for seen in company.model.seen + company.api.seen]
    kept = b" ".join([*(file.read_bytes() for file in files), *passed_on])
    assert mark("ann").encode() in kept
    for caller, headers in company.headers.items():
        assert not any(value[-20:].encode() in kept for value in headers.values()), caller
