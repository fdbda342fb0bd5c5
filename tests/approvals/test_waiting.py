"""Calls that wait for a decision while their request stays open."""

import base64

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from tests.harness.approvals import APP, KEYS, OPS, OTHER, decide, pending
from tests.harness.backend import eventually
from tests.harness.gateway import QUESTION, fold
from tests.harness.model import calling
from tests.harness.retries import RETRY, idle
from tests.harness.shop import answer, leaving, order, refund, shop

TOKEN = "shop-token-0123456789"


@pytest.fixture
def replica(serve, model, api):
    """Starts one more replica. The model asks for a refund, which needs approval, and for an order."""
    model.script(calling(refund(), order()))

    def start(approval=("ops",), tool=(), **config):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        return serve(shop(api, refund={"approval": approval, **dict(tool)}, headers=headers), keys=KEYS, **config)

    return start


def test_what_is_approved_is_what_is_sent(replica, store_url, model, api):
    # Neither the tool's timeout nor the run's one parallel slot is used up by the wait.
    first, second = (
        replica(store=store_url, tool={"limits": {"concurrent": 1}}, loop={"max_parallel": 1}),
        replica(store=store_url),
    )
    with first.client(APP).chat.completions.create(model="m", messages=QUESTION, user="ann", stream=True) as stream:
        chunks, seen = [], {}
        while {seen.get(name, {}).get("status") for name in ("refund", "get_order")} != {"awaiting_approval", "ok"}:
            chunks.append(next(stream))
            seen |= {entry["name"]: entry for entry in getattr(chunks[-1], "server_tool_calls", ())}
        (approval,) = pending(second)
        assert (approval["id"], approval["arguments"]) == (seen["refund"]["approval_id"], '{"why": "broken"}')
        assert approval["caller"] == {"key": "app", "team": None, "user": "ann"}
        assert TOKEN not in str(approval) and api.sent("POST") == []
        assert decide(second, approval).json()["status"] == "approved"
        assert [entry["status"] for entry in fold([*chunks, *stream])["ran"]] == ["ok", "ok"]
    (sent,) = api.sent("POST")
    shown = {name.lower(): value for name, value in approval["request"]["headers"].items()}
    assert approval["request"]["url"] == api.url + sent.path
    assert shown["idempotency-key"] == sent.headers["idempotency-key"]
    assert pending(first) == []
    assert "approv" in model.requests[0]["tools"][1]["function"]["description"]


def test_only_a_named_approver_decides_and_a_denials_reason_goes_to_the_model(replica, model, api, background):
    first, second = replica(), replica(process=True)
    asked = background(answer, first, key=APP)
    (approval,) = eventually(lambda: pending(second))
    for key in (APP, OTHER):
        assert (pending(second, key), decide(second, approval, key).status_code) == ([], 404)
    assert decide(second, approval, approve="no").status_code == 400

    decide(second, approval, approve=False, reason="Too old.")
    assert (asked.result()["statuses"], api.sent("POST")) == (["denied", "ok"], [])
    assert "Too old." in model.results()[0]
    (line,) = eventually(lambda: second.log("approval"))
    assert (line["decided_by"], line["outcome"]) == ("ops", "denied")


def test_a_call_that_nobody_decides_in_time_is_denied(replica, api):
    gateway = replica(approvals={"timeout": "1s"})
    got = answer(gateway, True, key=APP)
    (approval,) = [{"id": entry["approval_id"]} for entry in got["progress"] if "approval_id" in entry]
    assert got["statuses"] == ["denied", "ok"]
    assert (decide(gateway, approval).status_code, api.sent("POST")) == (409, [])


def test_of_racing_deciders_one_wins(replica, store_url, api, background):
    pair = replica(store=store_url), replica(store=store_url)
    asked = background(answer, pair[0], key=APP)
    (approval,) = eventually(lambda: pending(pair[1]))
    race = [background(decide, gateway, approval, approve=verdict) for verdict in (True, False) * 2 for gateway in pair]
    assert sorted(reply.result().status_code for reply in race) == [200] + [409] * 7
    approved = any(reply.result().json().get("status") == "approved" for reply in race)
    assert (asked.result()["statuses"][0], len(api.sent("POST"))) == (("ok", 1) if approved else ("denied", 0))


def test_by_caller_means_the_same_key_and_end_user(replica, background):
    first, second = replica("caller"), replica("caller")
    asked = background(answer, first, key=APP, user="ann")
    (approval,) = eventually(lambda: pending(second, APP, user="ann"))
    assert pending(second, APP, user="bob") == pending(second, APP) == pending(second, OPS, user="ann") == []
    for key, user in ((APP, "bob"), (APP, None), (OPS, "ann")):
        assert decide(second, approval, key, user).status_code == 404
    decide(second, approval, APP, "ann")
    assert asked.result()["statuses"] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("first_client", "store_url"), [("stays", "sqlite"), ("leaves", "redis")], indirect=["store_url"]
)
def test_a_retry_that_follows_a_live_run_is_shown_its_approval(replica, store_url, api, first_client):
    first, second = replica(store=store_url), replica(store=store_url)
    with leaving(first, APP, user="ann") as connection:
        (approval,) = eventually(lambda: pending(second))
        retry = second.client(APP).chat.completions.create
        with retry(model="m", messages=QUESTION, stream=True, user="ann", extra_headers=RETRY) as stream:
            chunks = [next(stream)]
            while approval["id"] not in chunks[-1].to_json():
                chunks.append(next(stream))
            if first_client == "leaves":
                connection.close()
                idle(first)
            decide(second, approval)
            got = fold([*chunks, *stream])
    assert [(entry["name"], entry["status"]) for entry in got["ran"]] == [("refund", "ok"), ("get_order", "ok")]
    assert [call["id"] for call in got["calls"]] == [entry["id"] for entry in got["ran"]]
    assert (got["text"], len(api.sent("POST"))) == ("Done.", 1)


def test_a_retry_takes_up_the_approval_of_a_replica_that_was_killed(replica, api, background):
    doomed, other = replica(process=True), replica()
    background(answer, doomed, key=APP)
    (approval,) = eventually(lambda: pending(other))
    doomed.kill()
    asked = background(answer, other, key=APP, extra_headers=RETRY)
    assert decide(other, approval).is_success
    assert (asked.result()["statuses"], len(api.sent("POST")), pending(other)) == (["ok", "ok"], 1, [])


@pytest.mark.parametrize(
    ("edit", "approver", "path"),
    [({"tool": {"query": {"all": True}}}, OPS, "/refund?all=true"), ({"approval": ["other"]}, OTHER, "/refund")],
    ids=["another request", "other approvers"],
)
def test_a_retry_needs_a_new_approval_once_the_tool_was_edited(replica, api, background, edit, approver, path):
    before, edited = replica(), replica(**edit)
    with leaving(before, APP):
        (approval,) = eventually(lambda: pending(before))
    idle(before)
    decide(before, approval)

    asked = background(answer, edited, key=APP, extra_headers=RETRY)
    (again,) = eventually(lambda: pending(edited, approver))
    assert (again["request"]["url"], api.sent("POST")) == (api.url + path, [])
    decide(edited, again, approver)
    assert asked.result()["statuses"] == ["ok", "ok"]


def test_the_webhook_is_signed_and_its_failure_loses_nothing(replica, store_url, api, background):
    secret = "whsec_" + base64.b64encode(b"0123456789abcdef01234567").decode()
    api.on("POST /hook", web.Response(status=500))
    console = "https://example.com/gateway/console"
    gateway = replica(
        store=store_url, approvals={"webhook": {"url": f"{api.url}/hook", "secret": secret}, "console_url": console}
    )
    asked = background(answer, gateway, key=APP)
    first, second = eventually(lambda: len(api.sent("POST")) == 2 and api.sent("POST"))
    assert first.headers["webhook-id"] == second.headers["webhook-id"]
    approval = Webhook(secret).verify(first.body, first.headers)["data"]
    assert pending(gateway) == [approval]
    assert first.json["link"] == f"{console}#approval?id={approval['id']}"
    decide(gateway, approval)
    assert asked.result()["statuses"] == ["ok", "ok"]
