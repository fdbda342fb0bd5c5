"""Signing in to the console. tests/auth/test_access.py checks who may use each of its routes."""

from contextlib import closing

from playwright.sync_api import expect

from tests.harness.backend import eventually
from tests.harness.console import ADMIN, APP, KEYS, WITH_KEYS, sign_in
from tests.harness.gateway import service, tool
from tests.harness.issuer import CLIENT, Issuer
from tests.harness.model import call, calls


def test_signing_in_and_out(page, serve):
    gateway = serve(**WITH_KEYS)
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    sign_in(page, gateway, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("not one of this gateway's")

    page.get_by_label("API key").fill(ADMIN)
    page.keyboard.press("Enter")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    page.reload()
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    assert all(address.startswith(gateway.url) and ADMIN not in address for address in addresses)
    assert page.context.storage_state() == {"cookies": [], "origins": []}

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_focused()


def test_a_person_signs_in_at_their_issuer_and_approves(page, serve, api, model, background):
    api.on("POST /refunds", {})
    shop = service(api, {"refund": tool("POST /refunds", approval=["group:finance"])})
    model.script(calls(call("refund")), "Refunded.")
    with closing(Issuer()) as issuer:
        teams = {"shop": {"groups": ["*"]}}
        gateway = serve(shop, keys={"app": KEYS["app"]}, teams=teams, issuers={"corp": issuer.config(**CLIENT)})
        asking = background(gateway.ask, APP)
        page.goto(f"{gateway.url}/console?code=planted&state=elsewhere")
        expect(page.get_by_role("alert")).to_contain_text("not begun in this tab")
        page.get_by_role("button", name="Continue with corp").click()
        expect(page.get_by_role("alert")).to_contain_text("access_denied")

        issuer.visitor = ("fay", "finance")
        page.get_by_role("button", name="Continue with corp").click()
        expect(page.get_by_text("fay@example.com")).to_be_visible()
        page.get_by_role("button", name="Approve").click()
        assert asking.result().server_tool_calls[0]["status"] == "ok"
        assert page.url == f"{gateway.url}/console"

        session = page.evaluate("sessionStorage['toolway.key']")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("button", name="Continue with corp")).to_be_focused()
        eventually(lambda: gateway.http.get("/v1/approvals", headers={"api-key": session}).status_code == 401)


def test_only_the_consoles_own_files_are_served(serve):
    http = serve(**WITH_KEYS).http
    assert "default-src 'none'" in http.get("/console").headers["content-security-policy"]
    assert [http.get(f"/console/static/{name}").status_code for name in ("app.js", "..%2Fapi.py")] == [200, 404]
