"""What a verified person is granted, and that nothing of theirs reaches anyone else."""

import json

import openai
import pytest

from tests.harness.approvals import QUEUES, decide, pending, read, wait_for_result
from tests.harness.backend import Gate, eventually
from tests.harness.gateway import second_turn, service, tool
from tests.harness.model import Say, call, calling, calls

APP = "sk-app-0123456789abcdef"
KEYS = {"app": {"secret": APP, "tools": ["*"]}}
STAFF = {"staff": {"groups": ["*"], "tools": ["*"]}}


def as_user(token):
    return {"extra_headers": {"X-Toolway-User-Token": token}}


def statuses(answer):
    return [entry["status"] for entry in answer.server_tool_calls]


def test_a_person_gets_the_grants_of_the_first_team_that_lists_one_of_their_groups(serve, api, model, issuer):
    tools = {"get": tool("GET /a"), "put": tool("PUT /a"), "admin_get": tool("GET /b")}
    teams = {
        "platform": {"groups": ["sre"], "admin": True, "models": ["*", "!dear-*"]},
        "support": {"groups": ["support"], "tools": ["!admin_*", "*"]},
        "analysts": {"groups": ["corp/data"], "tools": ["*"], "read_only": True},
        "coders": {"groups": ["dev"], "tools": ["get"], "offer": "with_tools"},
    }
    keys = {"app": {"secret": APP, "team": "analysts"}}
    issuers = {"corp": issuer.config(groups="realm.roles")}
    gateway = serve(service(api, tools), issuers=issuers, teams=teams, keys=keys)

    def token(*groups):
        return issuer.token("ann", realm={"roles": groups})

    def tools_of(key, **fields):
        gateway.ask(key, **fields)
        return model.offered()

    assert tools_of(token("data", "support")) == ["get", "put"]
    assert tools_of(token("data")) == tools_of(APP, **as_user(token("support"))) == ["get", "admin_get"]
    assert tools_of(APP, **as_user(token())) == ["get", "admin_get"]
    assert tools_of(token("dev")) == []
    assert set(tools_of(token("dev"), tools=[{"type": "function", "function": {"name": "own"}}])) == {"get", "own"}
    with pytest.raises(openai.PermissionDeniedError, match="in no team"):
        gateway.ask(token("sales"))
    with pytest.raises(openai.PermissionDeniedError, match="may not use the model"):
        gateway.ask(token("sre"), model="dear-one")
    for path in ("/metrics", "/v1/audit"):
        assert gateway.http.get(path, headers={"x-api-key": token("sre")}).status_code == 200
        assert gateway.http.get(path, headers={"x-api-key": token("data")}).status_code == 403
        assert gateway.http.get(path, headers={"x-api-key": APP, "x-toolway-user-token": token("sre")}).is_client_error

    model.script(calls(call("put")), "Done.")
    assert statuses(gateway.ask(token("data"))) == ["invalid"]
    assert not api.seen


def test_the_api_is_told_who_the_person_is_whatever_the_body_says(serve, api, model, issuer):
    api.on("*", {})
    me = tool("GET /me", headers={"Sudo": "{caller.user}"}, query={"org": "{caller.claims.org.id}"})
    gateway = serve(
        service(api, {"me": me}, users="verified"), issuers={"corp": issuer.config()}, teams=STAFF, keys=KEYS
    )
    model.script(calling(call("me")))
    ann = issuer.token("ann", org={"id": 7})

    gateway.ask(ann, user="admin")
    gateway.ask(APP, user="admin", **as_user(ann))
    assert [(seen.headers["sudo"], seen.path) for seen in api.seen] == [("ann@example.com", "/me?org=7")] * 2

    assert statuses(gateway.ask(APP, user="ann@example.com")) == ["denied"]
    assert statuses(gateway.ask(issuer.token("bob"))) == ["denied"]  # he has no such claim
    with pytest.raises(openai.AuthenticationError, match="another person"):
        gateway.ask(ann, **as_user(issuer.token("bob")))
    assert len(api.seen) == 2


def test_a_template_gets_neither_the_token_nor_an_unverified_email(serve, api, model, issuer):
    tools = {
        "bearer": tool("GET /a", headers={"X-Token": "{caller.headers.Authorization}"}),
        "user_token": tool("GET /a", headers={"X-Token": "{caller.headers.X-Toolway-User-Token}"}),
        "email": tool("GET /a", query={"as": "{caller.claims.email}"}),
    }
    gateway = serve(service(api, tools), issuers={"corp": issuer.config(user="sub")}, teams=STAFF, keys=KEYS)
    token = issuer.token("ann", email_verified=False)
    for key, options in ((token, {}), (APP, as_user(token))):
        model.script(calls(*map(call, tools)), "Done.")
        assert statuses(gateway.ask(key, **options)) == ["denied"] * 3
    assert not api.seen


def test_callers_of_one_name_share_no_run_cache_memory_or_limit(serve, api, model, issuer, other_issuer):
    api.on("*", lambda _: {"n": f"reply-{len(api.seen)}."})
    tools = {"get": tool("GET /a", cache="1m"), "pay": tool("POST /pay")}
    limits = {"user_limits": {"requests": "3/hour"}}
    gateway = serve(
        service(api, {"get": tools["get"]}, "reads"),
        service(api, {"pay": tools["pay"]}),
        issuers={"corp": issuer.config(), "guest": other_issuer.config()},
        teams={"staff": STAFF["staff"] | limits},
        keys={"app": KEYS["app"] | limits},
    )
    callers = [  # each is ann@example.com, and gets a new token for each request
        lambda: (APP, {}),
        lambda: (APP, {"X-Toolway-User-Token": issuer.token("ann")}),
        lambda: (APP, {"X-Toolway-User-Token": other_issuer.token("ann")}),
        lambda: (issuer.token("ann"), {}),
        lambda: (other_issuer.token("ann"), {}),
        lambda: (issuer.token("ann", sub="her-successor"), {}),
    ]

    def ask(caller, headers=None, **fields):
        key, own = caller()
        return gateway.ask(key, user="ann@example.com", extra_headers=own | (headers or {}), **fields)

    for number, caller in enumerate(callers, 1):
        model.script(calls(call("get")), calls(call("pay")), "Done.")
        assert statuses(ask(caller, {"Idempotency-Key": "same"})) == ["ok", "ok"]
        ask(caller, {"Idempotency-Key": "same"})
        assert len(api.seen) == 2 * number
    for number, caller in enumerate(callers, 1):
        ask(caller, messages=second_turn())
        assert [json.loads(text)["n"] for text in model.results()] == [f"reply-{2 * number - n}." for n in (1, 0)]
        with pytest.raises(openai.RateLimitError):
            ask(caller)


def test_a_person_sees_only_their_own_usage(serve, issuer):
    limits = {"limits": {"requests": "90/month"}, "user_limits": {"requests": "9/month"}}
    teams = {"staff": {"groups": ["*"], **limits}}
    gateway = serve(issuers={"corp": issuer.config()}, teams=teams, keys={"app": {"secret": APP}})
    ann, bob = issuer.token("ann"), issuer.token("bob")
    gateway.ask(ann)
    gateway.ask(APP, extra_headers={"x-toolway-user-token": ann})
    gateway.ask(APP, user="ann")

    def usage(key, person=None):
        headers = {"api-key": key} | ({"x-toolway-user-token": person} if person else {})
        found = gateway.http.get("/v1/usage?group_by=key", headers=headers).json()
        return {row["key"]: row["requests"] for row in found["data"]}, [limit["used"] for limit in found["limits"]]

    eventually(lambda: usage(APP) == ({"app": 2}, []))
    assert (usage(ann), usage(APP, ann)) == (({"app": 1, "team:staff": 1}, [1]), ({"app": 1}, []))
    assert (usage(bob), usage(APP, bob)) == (({}, [0]), ({}, []))


@pytest.mark.parametrize("by", ["caller", ["group:finance"]])
def test_only_the_approver_sees_and_decides_a_persons_call(serve, api, model, issuer, by):
    api.on("POST /pay", {})
    pay = tool("POST /pay", headers={"Sudo": "{caller.claims.sub}"}, approval=QUEUES | {"by": by})
    teams = {"audit": {"groups": ["audit"], "admin": True}, **STAFF}
    gateway = serve(service(api, {"pay": pay}), issuers={"corp": issuer.config()}, teams=teams, keys=KEYS)
    ann, bob, fay = issuer.token("ann", "finance"), issuer.token("bob"), issuer.token("fay", "finance")
    ann_elsewhere = issuer.token("ann", "finance", sub="hers-for-another-client")
    decider, others = (ann, [bob, fay, APP]) if by == "caller" else (fay, [bob, ann, ann_elsewhere, APP])
    model.script(calling(call("pay")))
    assert statuses(gateway.ask(ann)) == ["queued"]

    (approval,) = pending(gateway, decider)
    for key in others:
        assert pending(gateway, key, user="ann@example.com") == []
        assert decide(gateway, approval, key, "ann@example.com").status_code == 404
        assert read(gateway, approval, key, user="ann@example.com").is_success == (key is ann)
        shown = gateway.http.get("/console/api/approvals?user=ann@example.com", headers={"api-key": key})
        assert shown.json()["approvals"] == []
    name = "ann@example.com" if by == "caller" else "fay@example.com"
    assert decide(gateway, approval, decider).json()["decided_by"] == name

    assert wait_for_result(gateway, approval, ann) == "ok"
    assert [seen.headers["sudo"] for seen in api.seen] == ["id-ann"]
    trail = gateway.http.get("/v1/audit?kind=write", headers={"api-key": issuer.token("al", "audit")})
    (write,) = trail.json()["data"]
    assert (write["user"], write["user_verified"], write["approval"]["decided_by"]) == ("ann@example.com", True, name)


@pytest.mark.parametrize("claim", ["oid", "email"])
def test_another_subject_or_issuer_does_not_let_a_person_approve_their_own_call(
    serve, api, issuer, other_issuer, claim
):
    pay = tool("POST /pay", approval=QUEUES | {"by": ["group:*"]})
    teams = {"staff": STAFF["staff"] | {"direct": True}}
    issuers = {"v1": issuer.config(user="sub"), "v2": other_issuer.config(user="sub")}
    gateway = serve(service(api, {"pay": pay}), issuers=issuers, teams=teams)
    in_app = issuer.token("in-app", **{claim: "ann@example.com"})
    gateway.http.post("/v1/tools/pay", json={}, headers={"api-key": in_app})
    (approval,) = pending(gateway, other_issuer.token("fay", sub="id-in-app"))  # a subject is one issuer's own
    for signer, value in ((issuer, "ann@example.com"), (other_issuer, "ann@example.com"), (issuer, "Ann@Example.com")):
        in_console = signer.token("in-console", **{claim: value})
        assert pending(gateway, in_console) == []
        assert decide(gateway, approval, in_console).status_code == 404


@pytest.mark.parametrize(
    "change",
    [{"teams": {"staff": {"groups": ["*"], "tools": ["*"], "read_only": True}}}, {"teams": {}}, {"issuers": {}}],
)
def test_a_run_sends_no_write_once_its_person_has_lost_the_grant(serve, api, model, issuer, background, change):
    gateway = serve(service(api, {"pay": tool("POST /pay")}), issuers={"corp": issuer.config()}, teams=STAFF)
    ann, gate = issuer.token("ann"), Gate()
    model.script(Say(calls=[call("pay")], pause=gate), "Done.")
    running = background(gateway.ask, ann)
    eventually(lambda: model.seen)
    gateway.edit_config(**change)
    eventually(lambda: "pay" not in gateway.http.get("/v1/tools", headers={"api-key": ann}).text)
    gate.open()
    error = running.exception()
    assert error.status_code in (401, 403) if error else statuses(running.result()) == ["denied"]
    assert not api.seen
