"""An approver in the browser: what they are shown, and that nothing moves as they decide."""

import csv
import re

import pytest
from aiohttp import web
from playwright.sync_api import expect

from tests.harness.approvals import QUEUES, decide, pending
from tests.harness.backend import eventually
from tests.harness.console import ADMIN, APP, APPROVER, KEYS, WITH_KEYS, card, go, sign_in
from tests.harness.gateway import QUESTION, service, tool
from tests.harness.model import call, calls

PHONE = {"width": 390, "height": 844}
OPEN_KEYS = KEYS | {"app": {"secret": APP, "tools": ["*"]}}


def refund(path="/refunds", **approval):
    return tool(f"POST {path}", {"note": "string"}, approval=QUEUES | {"by": ["finance"]} | approval)


def queue(gateway, model, name, note, **fields):
    model.script(calls(call(name, note=note)), "It awaits approval.")
    answer = gateway.ask(APP, **fields)
    return {"id": answer.server_tool_calls[0]["approval_id"], "request_id": answer._request_id}


def test_cards_stay_put_and_say_how_each_call_ended(page, serve, api, model):
    api.on("POST /refunds", {})
    api.on("POST /broken", web.Response(status=500))
    tools = {"refund": refund(), "brief": refund(timeout="1s"), "broken": refund("/broken")}
    tools["attached"] = tool("POST /refunds", approval=["finance"])
    gateway = serve(service(api, tools), keys=OPEN_KEYS)
    expired = queue(gateway, model, "brief", "late")
    sign_in(page, gateway, APPROVER, f"approval?id={expired['id']}")
    expect(page.locator(".approval").get_by_role("status")).to_contain_text("Expired")
    go(page, "Approvals")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    page.set_viewport_size({"width": 1280, "height": 1500})
    denied = queue(gateway, model, "refund", "one")
    first, second, failing, left = (page.locator(".approval").nth(at) for at in range(4))
    aim = first.get_by_role("button", name="Approve").bounding_box()
    other, broken = queue(gateway, model, "refund", "退款", user="ann"), queue(gateway, model, "broken", "a;=1+1")
    place = failing.bounding_box()

    decide(gateway, denied, APPROVER, approve=False)
    expect(first.get_by_role("status")).to_contain_text("Denied")
    page.mouse.click(aim["x"] + 5, aim["y"] + 5)
    assert (failing.bounding_box(), len(pending(gateway, APPROVER)), api.seen) == (place, 2, [])

    decide(gateway, other, APPROVER, approve=True, reason="Checked.")
    expect(second.get_by_role("status")).to_contain_text(re.compile("Approved and sent.*by finance on .*Checked"))
    failing.get_by_role("button", name="Approve").click()
    expect(failing.get_by_role("status")).to_contain_text(re.compile("outcome unknown.*HTTP 500"))
    assert failing.bounding_box() == place

    model.script(calls(call("attached")))
    with gateway.client(APP).chat.completions.create(model="m", messages=QUESTION, stream=True):
        eventually(lambda: pending(gateway, APPROVER))
    expect(left).to_contain_text("its caller has left")
    left.get_by_role("button", name="Approve").click()
    expect(left.get_by_role("status")).to_contain_text("Not sent: its caller has left")
    expect(page.locator(".approval .badge.good")).to_have_count(1)
    assert len(api.seen) == 2

    page.get_by_role("button", name="Decided").click()
    expect(page.locator("tbody tr")).to_have_count(5)
    with page.expect_download() as saving:
        page.get_by_role("button", name="Export CSV").click()
    rows = {row["id"]: row for row in csv.DictReader(saving.value.path().read_text("utf-8-sig").splitlines())}
    assert (rows[other["id"]]["arguments"], rows[broken["id"]]["cause"]) == ('{"note":"退款"}', "HTTP 500")
    assert rows[broken["id"]]["arguments"] == """{"note":"a;'=1+1"}"""
    page.get_by_role("button", name="Expired").click()
    expect(page.locator("tbody code")).to_have_text(["brief"])
    page.get_by_role("button", name="Any").click()
    page.get_by_role("searchbox").fill("退款 ANN")
    expect(page.locator("tbody code")).to_have_text(["refund"])

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()
    sign_in(page, gateway, ADMIN, f"run?id={other['request_id']}")
    expect(page.locator(".stats")).to_contain_text("0 writes made, 1 queued")
    card(page, "Approved calls").get_by_role("link", name=other["id"]).click()
    expect(page.locator(".stats")).to_contain_text("1 write made")

    go(page, "Approvals")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    page.set_viewport_size(PHONE)
    navigation = [each.bounding_box() for each in page.locator("nav a").all()]
    queue(gateway, model, "refund", "last", user="bob")
    expect(page.locator("nav .count")).to_have_text("1")
    assert [each.bounding_box() for each in page.locator("nav a").all()] == navigation  # or it could wrap


def test_a_link_leads_an_apps_key_to_its_users_call_on_a_phone(page, serve, api, model):
    api.on("POST /refunds", {})
    described = refund(by="caller")
    described["parameters"]["properties"]["amount"] = {"type": "integer", "default": 900}
    gateway = serve(service(api, {"refund": described}), keys=OPEN_KEYS)
    held = queue(gateway, model, "refund", "请退款。" * 500 + "THE END\b\U000e0100", user="ann")
    for path, hidden in ((f"approval?id={held['id']}", "approval"), ("approvals", "approvals")):
        assert not gateway.http.get(f"/console/api/{path}", headers={"api-key": APPROVER}).json()[hidden]

    page.set_viewport_size(PHONE)
    sign_in(page, gateway, APP, f"approval?id={held['id']}")
    expect(page.get_by_role("heading", name="refund for ann")).to_be_visible()
    expect(page.get_by_role("navigation")).to_have_text("Approvals1")
    expect(page.locator(".arguments")).to_contain_text("amount900")  # which the model left out
    expect(page.locator(".arguments summary")).to_contain_text("请退款。请退款。")
    expect(page.get_by_role("button", name="Approve")).to_be_in_viewport(ratio=1)
    assert min(each.bounding_box()["height"] for each in page.locator("button, input, summary, nav a").all()) >= 44
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

    whole = page.locator(".arguments").get_by_text(r"THE END\u{8}\u{e0100}")
    expect(whole).to_be_hidden()
    page.get_by_text("All 2,021 characters").click()
    expect(whole).to_be_visible()
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_contain_text("Approved and sent")
    decided = [gateway.http.get("/console/api/decided", headers={"api-key": key}) for key in (APP, APPROVER)]
    assert [len(reply.json()["approvals"]) for reply in decided] == [1, 0]


@pytest.mark.parametrize("approve", [True, False])
def test_an_approver_sees_only_approvals_and_decides(page, serve, shop, model, api, approve):
    gateway = serve(shop, **WITH_KEYS)
    model.script(calls(call("refund", order=9007199254740993, note="a\u202eb")), "Done.")
    with gateway.client(APP).chat.completions.create(model="m", messages=[{"role": "user"}], stream=True) as stream:
        eventually(lambda: pending(gateway, APPROVER))
        sign_in(page, gateway, ADMIN, "approvals")
        expect(page.locator(".approval")).to_contain_text("Only finance may decide this.")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("API key")).to_be_visible()

        sign_in(page, gateway, APPROVER, "runs")
        expect(page.get_by_text("This page needs an admin key")).to_be_visible()
        go(page, "Approvals")
        expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Approvals1"])
        expect(page.locator(".approval")).to_contain_text(
            re.compile(r"POST http.*9007199254740993.*a\\u\{202e}b", re.S)
        )
        page.get_by_label("Reason").fill("Too much.")
        assert not api.seen
        page.get_by_role("button", name="Approve" if approve else "Deny").click()
        expect(page.locator(".approval")).to_contain_text("Approved" if approve else "Denied")
        list(stream)
    assert len(api.seen) == approve
    assert ("refunded" if approve else "Too much.") in model.results()[0]


def test_a_held_call_is_pushed_to_the_page(page, serve, shop, model):
    gateway = serve(shop, **WITH_KEYS)
    page.add_init_script("window.setTimeout = () => {}")  # so that no refresh can show it
    with page.expect_response("**/console/api/changes"):
        sign_in(page, gateway, APPROVER)
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    model.script(calls(call("refund", order=1, note="")), "Done.")
    with gateway.client(APP).chat.completions.create(model="m", messages=[{"role": "user"}], stream=True) as stream:
        expect(page.locator(".approval")).to_contain_text("Expires in")
        [held] = pending(gateway, APPROVER)
        decide(gateway, held, APPROVER, approve=False)
        expect(page.locator(".approval")).to_contain_text("Denied by finance")
        list(stream)
