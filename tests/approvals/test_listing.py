"""Who is shown which approvals."""

from tests.harness.approvals import APP, KEYS, OPS, OTHER, QUEUES, decide, pending
from tests.harness.model import calls
from tests.harness.shop import order, refund, shop


def test_a_users_approval_is_found_behind_pages_of_other_peoples(serve, api, model):
    gateway = serve(shop(api, refund={"approval": QUEUES | {"by": "caller"}}), keys=KEYS)
    for user, count in [("ann", 1), *[(f"other-{n}", 21) for n in range(10)]]:
        model.script(calls(*(refund(f"{n}") for n in range(count))), "Queued.")
        gateway.ask(APP, user=user)

    assert [each["caller"]["user"] for each in pending(gateway, APP, user="ann", limit=1)] == ["ann"]
    assert len(pending(gateway, APP, user="other-0", status="all")) == 21


def test_the_console_says_when_older_approvals_are_left_out_and_keeps_an_admins_own(serve, api, model):
    tools = shop(api, order={"approval": QUEUES | {"by": ["other"]}}, refund={"approval": QUEUES})
    gateway = serve(tools, keys=KEYS, loop={"max_calls": 200})
    for made in ([order()], [refund(f"{n}") for n in range(200)]):
        model.script(calls(*made), "Queued.")
        gateway.ask(APP)
    shown = gateway.http.get("/console/api/approvals", headers={"api-key": OTHER}).json()
    assert shown["more"] and [each["name"] for each in shown["approvals"]] == ["get_order", *["refund"] * 200]


def test_the_console_lists_the_latest_decision_first(serve, api, model):
    gateway = serve(shop(api, refund={"approval": QUEUES}), keys=KEYS)
    model.script(calls(refund("a"), refund("b"), refund("c")), "Queued.")
    gateway.ask(APP)
    first, second, _ = pending(gateway)
    decide(gateway, second)
    decide(gateway, first, approve=False)
    shown = gateway.http.get("/console/api/decided", headers={"api-key": OPS}).json()["approvals"]
    assert [each["id"] for each in shown] == [first["id"], second["id"]]


def test_the_current_rule_names_the_approvers_and_with_none_the_original_rule_does(serve, api, model):
    model.script(calls(refund()), "Queued.")
    serve(shop(api, refund={"approval": QUEUES}), keys=KEYS).ask(APP)
    edited = serve(shop(api, refund={"approval": QUEUES | {"by": ["other"]}}), keys=KEYS)
    assert (len(pending(edited, OPS)), len(pending(edited, OTHER))) == (0, 1)
    without_rule = serve(shop(api), keys=KEYS)
    assert (len(pending(without_rule, OPS)), len(pending(without_rule, OTHER))) == (1, 0)
