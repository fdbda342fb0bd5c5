"""Detached approvals: the call is queued, the run goes on, and a worker sends the call once it is approved."""

import pytest
from aiohttp import web

from tests.harness.approvals import APP, KEYS, OTHER, QUEUES, decide, pending, read, trail, wait_for_result
from tests.harness.backend import Gate, eventually
from tests.harness.gateway import QUESTION, second_turn, stored_bytes
from tests.harness.model import Say, calling, calls
from tests.harness.retries import RETRY, idle
from tests.harness.shop import answer, held, leaving, refund, shop


@pytest.fixture
def replica(serve, model, api):
    model.script(calling(refund()))
    api.on("POST /hook", {})

    def start(rule=(), tool=(), **config):
        config = {"keys": KEYS, "approvals": {"webhook": {"url": f"{api.url}/hook", "secret": "hook-secret"}}} | config
        return serve(shop(api, refund={"approval": QUEUES | dict(rule), **dict(tool)}), **config)

    return start


def refunds(api):
    return [seen for seen in api.seen if seen.path.startswith("/refund")]


def webhooks(api):
    posted = {seen.headers["webhook-id"]: seen.json for seen in api.seen if seen.path == "/hook"}.values()
    return [(each["type"].removeprefix("approval."), each["data"]["outcome"]) for each in posted]


def next_turn(gateway, user="ann", **fields):
    return answer(gateway, key=APP, user=user, messages=second_turn(), **fields)


def test_another_replica_sends_exactly_what_was_approved_and_the_next_turn_gets_the_result(
    replica, model, api, store_url
):
    tool = {"headers": {"x-tenant": "{caller.headers.x-tenant}", "x-user": "{caller.user}"}}
    first, second = replica(tool=tool, store=store_url), replica(tool=tool, store=store_url)
    tenant = {"extra_headers": {"x-tenant": "acme"}}
    (call,) = answer(first, key=APP, user="ann", **tenant)["ran"]
    assert call["status"] == "queued" and "not sent yet" in model.results()[0]
    first.stop()
    (approval,) = pending(second)
    assert (approval["id"], approval["detached"], approval["caller_waiting"]) == (call["approval_id"], True, False)
    assert approval["expires_at"] - approval["created_at"] == 48 * 3600
    readers = [(APP, "ann"), (APP, "bob"), (OTHER, "ann")]
    assert [read(second, approval, key, user=user).status_code for key, user in readers] == [200, 404, 404]

    reply = decide(second, approval, approve=True, reason="Fine.").json()
    assert [reply[field] for field in ("status", "decided_by", "reason")] == ["approved", "ops", "Fine."]
    assert reply["outcome"] is None
    assert wait_for_result(second, approval) == "ok"
    (sent,) = refunds(api)
    shown = {name.lower(): value for name, value in approval["request"]["headers"].items()}
    assert shown.items() <= sent.headers.items()
    assert sent.json == approval["request"]["body"]
    eventually(lambda: len(webhooks(api)) == 3)
    assert webhooks(api) == [("requested", None), ("decided", None), ("completed", "ok")]
    (entry,) = trail(second, kind="write")
    assert (entry["status"], entry["user"], entry["request_id"]) == ("ok", "ann", approval["request_id"])
    assert entry["call_id"] == call["id"]
    assert entry["approval"] == {"id": approval["id"], "decided_by": "ops", "reason": "Fine."}

    model.script("It is refunded.")
    next_turn(second, **tenant)
    assert '"refund"' in model.results()[0] and len(refunds(api)) == 1


def test_the_next_turn_is_told_how_to_read_on_in_a_cut_result(replica, model, api):
    api.on("POST /refund", list(range(100)))
    gateway = replica(tool={"max_result": "100B"})
    answer(gateway, key=APP, user="ann")
    (approval,) = pending(gateway)
    decide(gateway, approval)
    wait_for_result(gateway, approval)
    model.script("It is refunded.")
    next_turn(gateway)
    assert "call read_result with id" in model.results()[0] and "read_result" in model.offered()


def test_a_call_approved_within_the_wait_is_sent_by_its_own_run(replica, model, api, background):
    gateway = replica({"wait": "1m"})
    asked = background(answer, gateway, key=APP)
    (approval,) = eventually(lambda: pending(gateway))
    assert decide(gateway, approval).json()["caller_waiting"]
    assert (asked.result()["statuses"], len(refunds(api))) == (["ok"], 1)
    assert '"refund"' in model.results()[0]


def test_a_denied_or_expired_call_is_never_sent(replica, model, api):
    gateway, hasty = replica(), replica({"timeout": "1s"})
    answer(gateway, key=APP, user="ann")
    decide(gateway, pending(gateway)[0], approve=False, reason="Too old.")
    answer(hasty, key=APP, user="bob")
    eventually(lambda: ("expired", "denied") in webhooks(api))
    assert [each["status"] for each in pending(gateway, status="all")] == ["denied", "expired"]
    assert [each["status"] for each in trail(gateway, kind="approval")] == ["expired", "denied"]
    assert decide(gateway, pending(gateway, status="expired")[0]).status_code == 409
    model.script("Sorry.")
    next_turn(gateway)
    assert "Too old." in model.results()[0] and refunds(api) == []


def test_equal_calls_share_an_approval_only_if_their_caller_is_the_same(replica, api, background):
    pair = replica(), replica()
    race = [background(answer, gateway, key=APP, user="ann", temperature=n) for n in (0, 1) for gateway in pair]
    assert len({asked.result()["ran"][0]["approval_id"] for asked in race}) == 1
    assert next_turn(pair[0])["statuses"] == ["queued"]
    answer(pair[1], key=APP, user="bob")
    assert [each["caller"]["user"] for each in pending(pair[0])] == ["ann", "bob"]
    decide(pair[0], approval := pending(pair[0])[0])
    assert (wait_for_result(pair[0], approval), len(refunds(api))) == ("ok", 1)
    (later,) = answer(pair[0], key=APP, user="ann")["ran"]  # once it is sent, an equal call is a new one
    assert later["approval_id"] != approval["id"]


@pytest.mark.parametrize(("dedupe", "approvals"), [(True, 1), (False, 2)])
def test_equal_calls_in_one_request_share_an_approval_unless_dedupe_is_off(replica, model, dedupe, approvals):
    gateway = replica(tool={"dedupe": dedupe})
    model.script(calls(refund(), refund()), "Done.")
    assert (answer(gateway, key=APP)["statuses"], len(pending(gateway))) == (["queued"] * 2, approvals)


@pytest.mark.parametrize(("dedupe", "status", "approvals"), [(True, "denied", 1), (False, "queued", 2)])
def test_unnamed_people_never_share_an_approval(replica, model, api, dedupe, status, approvals):
    gateway = replica(tool={"dedupe": dedupe})
    (first,), (second,) = (answer(gateway, key=APP)["ran"] for _ in range(2))
    assert (second["status"], len(pending(gateway))) == (status, approvals)
    assert second.get("approval_id") != first["approval_id"]
    assert ("not queued" in model.results()[0]) == dedupe
    for approval in pending(gateway):
        decide(gateway, approval)
        assert wait_for_result(gateway, approval) == "ok"
    assert (len(refunds(api)), answer(gateway, key=APP)["statuses"]) == (approvals, ["queued"])


def test_of_equal_calls_that_unnamed_people_make_at_once_only_one_is_queued(replica, model, store_url, background):
    pair, together = (replica(store=store_url), replica(store=store_url)), Say(calls=[refund()], pause=(gate := Gate()))
    model.script(lambda seen: "Done." if seen.json["messages"][-1]["role"] == "tool" else together)
    race = [background(answer, gateway, key=APP, temperature=n) for n in (0, 1, 2) for gateway in pair]
    eventually(lambda: len(model.seen) == len(race))
    gate.open()
    ran = sorted((call["status"], call.get("approval_id")) for asked in race for call in asked.result()["ran"])
    assert ran == [("denied", None)] * 5 + [("queued", each["id"]) for each in pending(pair[0])]


def test_an_unnamed_conversation_joins_the_call_that_it_queued_itself(replica):
    gateway = replica()
    with gateway.client(APP).chat.completions.stream(model="m", messages=QUESTION) as stream:
        echoed = stream.get_final_completion().choices[0].message
    (call,) = answer(gateway, key=APP, messages=[*QUESTION, echoed, {"role": "user", "content": "And now?"}])["ran"]
    assert [(call["status"], call["approval_id"])] == [("queued", each["id"]) for each in pending(gateway)]


@pytest.mark.parametrize("user", ["ann", None])
@pytest.mark.parametrize("approve", [True, False], ids=["approved", "denied"])
def test_a_call_is_not_sent_if_its_equal_was_decided_while_the_model_wrote(
    replica, model, api, background, user, approve
):
    gateway = replica()
    answer(gateway, key=APP, user=user)
    model.script(Say(calls=[refund()], pause=(gate := Gate())), "Done.")
    asked = background(next_turn, gateway, user)
    eventually(lambda: len(model.seen) == 3)
    decide(gateway, approval := pending(gateway)[0], approve=approve, reason="Ann is a fraud.")
    wait_for_result(gateway, approval)
    gate.open()

    assert asked.result()["statuses"] == ["duplicate" if approve and user else "denied"]
    assert (pending(gateway), len(refunds(api))) == ([], approve)
    private = '"refund"' if approve else "fraud"  # the API's reply, or the approver's reason
    assert (private in model.results()[-1]) == bool(user)  # an unnamed caller may be someone else


def test_a_run_that_is_resumed_after_its_call_was_sent_gets_the_result(replica, model, api):
    gateway = replica({"wait": "1m"})
    with leaving(gateway, APP, user="ann"):
        (approval,) = eventually(lambda: pending(gateway))
    eventually(lambda: not read(gateway, approval).json()["caller_waiting"])
    decide(gateway, approval)
    assert wait_for_result(gateway, approval) == "ok"
    assert answer(gateway, key=APP, user="ann", extra_headers=RETRY)["statuses"] == ["ok"]
    assert (len(refunds(api)), pending(gateway)) == (1, [])


@pytest.mark.parametrize(
    ("change", "ending"),
    [
        ({"keys": KEYS | {"app": {"secret": APP + "-rotated", "tools": ["*"]}}}, "ok"),
        ({"keys": KEYS | {"app": {"secret": APP, "tools": ["get_*"]}}}, "denied"),
        ({"keys": {"ops": KEYS["ops"]}}, "denied"),
        ({"tool": {"query": {"all": True}}}, "denied"),
        ({"tool": {"parameters": {"type": "object", "properties": {"why": {"type": "boolean"}}}}}, "invalid"),
    ],
    ids=["secret rotated", "grant removed", "key removed", "request edited", "schema edited"],
)
def test_a_call_is_checked_against_the_current_config_before_it_is_sent(replica, api, change, ending):
    before = replica()
    answer(before, key=APP)
    before.stop()
    after = replica(**change)
    decide(after, approval := pending(after)[0])
    assert (wait_for_result(after, approval), len(refunds(api))) == (ending, ending == "ok")
    assert read(after, approval).json()["summary"].startswith("Not sent") == (ending != "ok")


def test_a_call_is_charged_to_its_limits_when_it_is_sent(replica, api):
    gateway = replica(tool={"limits": {"calls": "1/hour"}})
    outcomes = []
    for user in ("ann", "bob"):
        answer(gateway, key=APP, user=user)
    for approval in pending(gateway):
        decide(gateway, approval)
        outcomes.append(wait_for_result(gateway, approval))
    assert (outcomes, len(refunds(api))) == (["ok", "limited"], 1)


def test_a_resumed_run_does_not_ask_again_for_an_equal_call_that_ended_in_doubt(replica, model, api):
    api.on("POST /refund", lambda seen: web.Response(status=500))
    gateway = replica({"wait": "1m"}, {"idempotent": True})
    with leaving(gateway, APP, user="ann", temperature=0):
        (approval,) = eventually(lambda: pending(gateway))
    eventually(lambda: not read(gateway, approval).json()["caller_waiting"])
    model.script(calls(refund()), Say("Sorry.", pause=Gate()), "Sorry.")
    with leaving(gateway, APP, user="ann"):
        eventually(lambda: read(gateway, approval).json()["caller_waiting"])
        decide(gateway, approval)
        eventually(lambda: len(model.seen) == 3)
    retried = answer(gateway, key=APP, user="ann", extra_headers=RETRY)
    assert (retried["statuses"], pending(gateway)) == (["unknown"], [])


def test_a_replica_that_stops_finishes_the_call_that_it_is_sending(replica, api, background):
    api.on("POST /refund", held(gate := Gate(), {"refund": 1}))
    stopping = replica()
    answer(stopping, key=APP)
    decide(stopping, approval := pending(stopping)[0])
    eventually(lambda: refunds(api))
    other, stopped = replica(), background(stopping.stop)
    assert read(other, approval).json()["summary"] == "It is being sent."
    gate.open()
    stopped.result()
    assert (wait_for_result(other, approval), len(refunds(api))) == ("ok", 1)


def test_a_call_that_turns_out_to_carry_a_token_is_not_detached(replica, api, background, tmp_path):
    gateway, token = replica(tool={"headers": {"x-who": "{caller.headers.x-who}"}}), "Bearer Zk8x2Qw9LmN4pR7tV1yB"
    asked = background(answer, gateway, key=APP, extra_headers={"x-who": token})
    (approval,) = eventually(lambda: pending(gateway))
    assert not approval["detached"]
    decide(gateway, approval)
    assert (asked.result()["statuses"], refunds(api)[0].headers["x-who"]) == (["ok"], token)
    assert token.removeprefix("Bearer ").encode() not in stored_bytes(tmp_path)


def test_a_direct_call_is_not_sent_once_its_key_may_make_none(replica, api):
    before = replica(keys=KEYS | {"app": KEYS["app"] | {"direct": True}})
    reply = before.http.post("/v1/tools/refund", json={"arguments": {"why": "broken"}}, headers={"api-key": APP})
    assert reply.json()["status"] == "queued"
    before.stop()
    decide(after := replica(), approval := pending(after)[0])
    assert (wait_for_result(after, approval), refunds(api)) == ("denied", [])


def test_a_background_call_is_counted_once_as_queued_and_once_as_sent(replica):
    gateway = replica()
    responses = gateway.client(APP).responses
    id = responses.create(model="m", input="Refund.", background=True).id
    (approval,) = eventually(lambda: pending(gateway))
    idle(gateway)
    decide(gateway, approval)
    eventually(lambda: responses.retrieve(id).status == "completed")
    idle(gateway)

    def counted(status):
        return gateway.metrics().sum("tool_calls_total", status=status)

    eventually(lambda: counted("ok") and counted("queued") + counted("duplicate") > 1)
    assert (counted("queued"), counted("ok")) == (1, 1)
