"""What holds for the console's pages in real Chromium: escaping, layout, refreshes, the keyboard and outages."""

import re

import openai
import pytest
from playwright.sync_api import expect

from tests.harness.console import ADMIN, APP, KEYS, WITH_KEYS, card, go, play, sign_in
from tests.harness.gateway import service, tool
from tests.harness.model import call, calls

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script><b id=injected>bold</b>"


def test_a_write_in_doubt_is_not_shown_as_no_write(page, serve, api, model):
    api.on("POST /pay", lambda seen: seen.drop())
    model.script(calls(call("pay")), "Perhaps.")
    gateway = serve(service(api, {"pay": tool("POST /pay")}))
    page.goto(f"{gateway.url}/console#run?id={gateway.ask()._request_id}")
    expect(page.locator(".stats")).to_contain_text("0 writes made, 1 in doubt")


@pytest.mark.parametrize("width", [390, 1280])
def test_a_long_name_pushes_no_column_out_of_sight(page, serve, width):
    gateway = serve(keys=KEYS | {"app": {"secret": APP}, "k" * 64: {"secret": APP * 2, "limits": {"requests": "0/s"}}})
    with pytest.raises(openai.BadRequestError):
        gateway.ask(APP * 2)
    page.set_viewport_size({"width": width, "height": 1000})
    sign_in(page, gateway, ADMIN)
    expect(card(page, "Who is being limited").locator("td.number")).to_be_in_viewport(ratio=0.99)


def test_markup_stays_text(page, serve, shop, model, api):
    api.on("GET /orders/A-1", {"note": MARKUP})
    shop["tools"]["get_order"]["description"] = MARKUP
    model.script(calls(call("get_order", id="A-1")), MARKUP)
    sign_in(page, serve(shop, record_content=True, **WITH_KEYS), ADMIN, "playground")
    page.get_by_label("Run as another key").fill(APP)
    play(page)

    def shown_as_text(*places):
        for place in places:
            expect(page.locator(place).first).to_contain_text(MARKUP)
        expect(page.locator("main img, main script, #injected")).to_have_count(0)

    shown_as_text(".result", ".text")
    page.get_by_role("link", name="See the waterfall").click()
    shown_as_text(".step.call", "section:last-child")
    go(page, "Tools")
    shown_as_text(".description")


def test_one_console_shows_two_replicas(page, serve, shop, model, store_url):
    first, second = (serve(shop, store=store_url, **WITH_KEYS) for _ in range(2))
    model.script(calls(call("get_order", id="A-1")), "Shipped.")
    request_id = second.ask(APP)._request_id
    first.ask(APP)
    second.ask(APP)
    with pytest.raises(openai.RateLimitError):
        second.ask(APP)

    sign_in(page, first, ADMIN)
    expect(page.locator(".stats")).to_contain_text(re.compile(r"Requests4.*Limited1"))
    expect(card(page, "Who is being limited").locator("td")).to_have_text(["app", "requests 3/hour", "1"])
    expect(card(page, "Slowest tools")).to_contain_text("get_order")
    go(page, "Usage")
    page.get_by_label("Team or key").select_option(label="shop")
    expect(page).to_have_url(re.compile("team=shop"))
    expect(card(page, "Limits").locator("td")).to_have_text(["key app", "requests 3/hour", "3 of 3", "100%", "1"])
    go(page, "Tools")
    page.get_by_role("link", name="get_order").click()
    expect(page.locator(".stats")).to_contain_text("of 1 sent")
    go(page, "Runs")
    page.get_by_role("searchbox").fill(request_id)
    expect(card(page, "Recent runs").locator("tbody a")).to_have_text([request_id])
    card(page, "Recent runs").get_by_role("link").click()
    expect(page.locator(".step")).to_have_count(3)


def test_a_refresh_keeps_focus_and_selection(page, serve):
    gateway = serve()
    oldest = gateway.ask()._request_id
    page.goto(f"{gateway.url}/console#runs")
    recent = card(page, "Recent runs")
    link = recent.get_by_role("link", name=oldest)
    link.focus()
    link.evaluate("link => getSelection().selectAllChildren(link)")
    gateway.ask()
    expect(recent.locator("tbody tr")).to_have_count(2)
    expect(link).to_be_focused()
    assert page.evaluate("getSelection().toString()") == oldest


@pytest.mark.parametrize(
    "leave",
    ["document.querySelector('nav [aria-current]').click()", "location.hash = 'tools'"],
    ids=["link", "address"],
)
def test_a_key_pressed_as_a_view_is_left_does_not_bring_its_filters_back(page, serve, shop, leave):
    sign_in(page, serve(shop, **WITH_KEYS), ADMIN, "tools?effect=write")
    expect(page.locator("tbody a")).to_have_text(["refund"])
    page.get_by_role("searchbox").evaluate(f"box => {{ {leave}; box.dispatchEvent(new Event('input')); }}")
    expect(page.locator("tbody a")).to_have_text(["get_order", "refund"])
    page.go_back()
    expect(page.locator("tbody a")).to_have_text(["refund"])


def test_a_plot_is_read_from_the_keyboard(page, serve):
    gateway = serve(limits={"requests": "4/min"})
    gateway.ask()
    page.goto(f"{gateway.url}/console#usage")
    requests = card(page, "Requests")
    expect(requests).to_contain_text("limit 4")
    served = {}  # by minute, since one may end at any step
    for _ in range(4):
        requests.get_by_role("group").press("ArrowLeft")
        minute, count = re.match(r"(\S+) to .*Served(\d+)", requests.locator(".tooltip").text_content()).groups()
        served[minute] = int(count)
    assert len(served) >= 3 and sum(served.values()) == 1


def test_a_store_outage_is_shown_and_passes(page, serve, redis_server):
    gateway = serve(store=redis_server.url)
    page.goto(f"{gateway.url}/console")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    redis_server.stop()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("store.*out of date"))
    redis_server.start()
    expect(page.get_by_role("alert")).to_have_count(0)
