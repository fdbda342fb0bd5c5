"""The playground, in real Chromium."""

import re

import pytest
from aiohttp import web
from playwright.sync_api import expect

from tests.harness.backend import Gate, eventually, streamed
from tests.harness.console import ADMIN, APP, KEYS, WITH_KEYS, button, card, play, sign_in
from tests.harness.gateway import service, tool
from tests.harness.model import Say, call, calling, calls, event
from tests.harness.programs import MCP_SERVER
from tests.harness.shop import held, never


def test_the_playground_holds_a_conversation(page, serve, api, model):
    api.on("GET /orders", held(gate := Gate(), {"carrier": "顺丰"}))
    model.script(calls(call("find", note="退款")), "It has shipped.")
    gateway = serve(service(api, {"find": tool("GET /orders", {"note": "string"})}, timeout="5m"))
    page.goto(f"{gateway.url}/console#playground")
    page.get_by_label("Model").fill("m")
    page.get_by_label("Message").fill("Where is it?")
    place = button(page, "Run").bounding_box()
    button(page, "Run").dblclick()
    expect(page.locator(".tool-call")).to_contain_text(re.compile("running.*退款"))
    gate.open()
    expect(page.locator(".ended")).to_contain_text("Finish: stop")
    assert button(page, "Run").bounding_box() == place

    def say(text):
        turns = page.locator(".ended").count()
        page.get_by_label("Message").fill(text)
        button(page, "Run").click()
        expect(page.locator(".ended")).to_have_count(turns + 1)
        return [(message["role"], message.get("content")) for message in model.seen[-1].json["messages"]]

    model.script(lambda _: web.json_response({"error": {"message": "No."}}, status=400))
    say("With whom?")
    expect(page.get_by_label("Message")).to_have_value("With whom?")
    model.script("By courier.")
    asked, _, (_, result), answered, followed = say("With which carrier?")
    assert (asked, answered, followed) == (
        ("user", "Where is it?"),
        ("assistant", "It has shipped."),
        ("user", "With which carrier?"),
    )
    assert "顺丰" in result
    button(page, "New conversation").click()
    assert say("Hello.") == [("user", "Hello.")]


def test_a_message_that_is_stopped_and_sent_again_repeats_no_write(page, serve, api, model):
    api.on("POST /refunds", {})
    model.script(calls(call("refund")), never)
    page.goto(f"{serve(service(api, {'refund': tool('POST /refunds')})).url}/console#playground")
    play(page)
    expect(page.locator(".tool-call .badge")).to_have_text("ok")
    eventually(lambda: len(model.sent("POST")) == 2)
    button(page, "Stop").click()
    eventually(lambda: model.abandoned)
    expect(page.get_by_label("Message")).to_have_value("Where is my order?")
    model.script(calling(call("refund")))
    button(page, "Run").click()
    expect(page.locator(".text")).to_have_text("Done.")
    assert len(api.seen) == 1


def test_deciding_one_call_in_the_playground_does_not_move_the_next(page, serve, api, model):
    api.on("POST /refunds", {"refunded": True})
    refund = tool("POST /refunds", {"order": "integer"}, approval="caller")
    gateway = serve(service(api, {"refund": refund}), keys={"ops": KEYS["app"] | {"admin": True, "team": None}})
    model.script(calls(call("refund", order=1), call("refund", order=2)), "Done.")
    page.set_viewport_size({"width": 1280, "height": 1400})
    sign_in(page, gateway, APP, "playground")
    play(page)
    expect(button(page, "Approve")).to_have_count(2)
    place = button(page, "Approve").last.bounding_box()
    button(page, "Approve").first.click()
    expect(page.locator(".approval").first).to_contain_text("Approved and sent")
    assert button(page, "Approve").bounding_box() == place
    button(page, "Stop").click()
    expect(page.locator(".ended")).to_contain_text("stopped")
    assert len(api.seen) == 1


def test_a_playground_run_shows_calls_as_they_happen_and_then_its_waterfall(page, serve, shop, model, api):
    api.on("GET /orders/A-1", held(gate := Gate(), {"status": "shipped"}))
    del shop["tools"]["refund"]
    model.script(calls(call("get_order", id="A-1"), call("get_order", id="gone")), "It has shipped.")
    page.goto(f"{serve(shop, prices={'up/m': {'input': 1000, 'output': 1000}}).url}/console/#playground")
    play(page)
    expect(page.locator(".tool-call .badge")).to_have_text(["running", "failed"])
    gate.open()
    expect(page.locator(".tool-call .badge")).to_have_text(["ok", "failed"])
    expect(card(page, "Answer")).to_contain_text("It has shipped.")
    expect(card(page, "Answer")).to_contain_text("show_results: true")

    page.get_by_role("link", name="See the waterfall").click()
    expect(page.locator(".step .label")).to_have_text(["Round 1up/m", "get_order", "get_order", "Round 2up/m"])
    expect(page.locator(".step .badge")).to_have_text(["tool calls", "ok", "failed", "stop"])
    expect(page.locator(".stats")).to_contain_text(re.compile(r"Tokens30.*Cost0\.03"))
    _, slow_call, quick_call, _ = (bar.bounding_box() for bar in page.locator(".bar:not(.held)").all())
    assert quick_call["x"] < slow_call["x"] + slow_call["width"]
    page.locator(".step summary").nth(1).press("Enter")
    expect(page.locator(".step [open]")).to_contain_text("Started")
    assert "A-1" not in page.content()  # content is not recorded unless the config asks


def test_the_playground_runs_as_another_key_and_approves_in_place(page, serve, api, model):
    api.on("POST /refunds", {"refunded": True})
    gateway = serve(service(api, {"refund": tool("POST /refunds", approval="caller")}), **WITH_KEYS)
    model.script(calls(call("refund")), "Refunded.")
    sign_in(page, gateway, ADMIN, "playground")
    expect(page.get_by_text("This key is granted no tools")).to_be_visible()
    page.get_by_label("Run as another key").fill(APP)
    page.get_by_label("End user").fill("ann")
    play(page)
    expect(page.locator(".tool-call .badge")).to_have_text("awaiting approval")
    page.get_by_role("button", name="Approve").click()
    expect(card(page, "Answer")).to_contain_text("Refunded.")
    assert len(api.seen) == 1


def test_an_mcp_call_with_blank_arguments_can_be_decided(page, serve, model):
    pytest.importorskip("mcp")
    gateway = serve({"service": "notes", "mcp": {"command": MCP_SERVER}, "tools": {"picture": {"approval": "caller"}}})
    eventually(lambda: gateway.http.get("/v1/tools").json()["data"])
    model.script(calls(call("picture", " ")), "No picture, then.")
    page.goto(f"{gateway.url}/console#playground")
    play(page)
    expect(page.locator(".approval")).to_contain_text("tools/call")
    page.get_by_role("button", name="Deny").click()
    expect(page.locator(".tool-call .badge")).to_have_text("denied")


def test_the_playground_shows_a_stream_that_breaks(page, serve, model):
    model.script(streamed(event({"choices": [{"index": 0, "delta": {"content": "Half an"}}]}), None))
    page.goto(f"{serve().url}/console#playground")
    play(page)
    expect(page.get_by_role("alert")).to_be_visible()
    expect(page.locator(".text")).to_have_text("Half an")
    page.get_by_role("link", name="See the waterfall").click()
    expect(page.locator(".stats .badge")).to_have_text("provider unreachable")


def test_a_double_click_on_run_does_not_stop_the_run(page, serve, model):
    model.script(Say("Slowly.", pause=Gate()))
    page.goto(f"{serve().url}/console#playground")
    page.get_by_label("Model").fill("m")
    page.get_by_label("Message").fill("Hello.")
    button(page, "Run").dblclick(delay=50)
    expect(page.get_by_text("Slowly.")).to_be_visible()
    expect(button(page, "Stop")).to_be_visible()
