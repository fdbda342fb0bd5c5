"""An operator in the browser: what ran, what is running, and why something failed."""

import re
from contextlib import closing

import openai
import pytest
from aiohttp import web
from playwright.sync_api import expect

from tests.harness.agents import agent, ask, cast
from tests.harness.approvals import decide, pending
from tests.harness.backend import eventually
from tests.harness.console import ADMIN, APP, card, go, sign_in
from tests.harness.gateway import QUESTION, free_port, service, tool
from tests.harness.model import Model, Say, call, calls
from tests.harness.shop import never


def open_run(page, gateway, request_id):
    page.goto(f"{gateway.url}/console#run?id={request_id}")
    expect(page.get_by_role("heading", name=request_id)).to_be_visible()


def refused(gateway, *key, **fields):
    with pytest.raises(openai.APIStatusError) as refusal:
        gateway.ask(*key, **fields)
    return refusal.value.request_id


def test_each_failure_of_a_tool_or_a_provider_is_named(page, serve, api, model):
    tools = {f"get_{status}": tool(f"GET /{status}") for status in (401, 404, 429, 500)}
    for status in (401, 404, 429, 500):
        api.on(f"GET /{status}", web.Response(status=status, text="private"))
    api.on("GET /slow", never)
    api.on("GET /soft", {"ok": False, "error": "private"})
    tools |= {"slow": tool("GET /slow", timeout="200ms"), "soft": tool("GET /soft", ok_if="ok")}
    down = service(api, {"down": tool("GET /")}, "down", base_url=f"http://127.0.0.1:{free_port()}")
    busy = web.json_response({"error": {"message": "Rate limit reached."}}, status=429, headers={"retry-after": "300"})
    with closing(Model()) as first:
        upstreams = {"first": {"base_url": first.base_url}, "up": {"base_url": model.base_url}}
        gateway = serve(
            service(api, tools), down, upstreams=upstreams, models={"m": ["first/m", "up/m"], "solo": "first/m"}
        )
        first.script(busy)
        model.script(calls(*map(call, [*tools, "down"])), "Nothing works.")
        open_run(page, gateway, gateway.ask()._request_id)
        expect(page.locator(".round .attempts li")).to_have_text(
            [re.compile("first/m: HTTP 429.*Rate limit reached"), "Fell back to up/m: answered"]
        )
        causes = ["HTTP 401", "HTTP 404", "HTTP 429", "HTTP 500", "timeout", "`ok_if`", "could not connect"]
        expect(page.locator(".call .attempts")).to_contain_text(causes)
        expect(page.locator(".call", has_text="get_429").locator("li")).to_have_count(3)
        assert "private" not in page.content()

        open_run(page, gateway, refused(gateway, model="solo"))
    expect(page.locator(".stats .badge")).to_have_text("provider 429")
    expect(page.locator(".notice")).to_contain_text(re.compile("first/m failed.*not one of this gateway's.*Rate limit"))
    page.goto(f"{gateway.url}/console#overview")
    expect(card(page, "Who is being limited")).to_contain_text("Nobody")
    card(page, "What is failing").locator("tr", has_text="provider first").get_by_role("link", name="2").click()
    expect(page.locator("tbody tr")).to_have_count(2)


def test_a_replayed_or_cancelled_call_is_not_counted_as_sent(page, serve, api, model):
    api.on("POST /refunds", {})
    api.on("GET /slow", never)
    gateway = serve(service(api, {"refund": tool("POST /refunds"), "slow": tool("GET /slow")}, timeout="5m"))
    model.script(calls(call("refund")), "Refunded.")
    *_, replay = [gateway.ask(extra_headers={"Idempotency-Key": "once"})._request_id for _ in range(3)]
    open_run(page, gateway, replay)
    expect(page.locator(".stats")).to_contain_text("0 writes made, 1 not resent")
    page.goto(f"{gateway.url}/console#tool?name=refund")
    expect(page.locator(".stat dd").first).to_have_text("1")

    model.script(calls(call("slow")))
    with gateway.client().chat.completions.create(model="m", messages=QUESTION, stream=True) as stream:
        go(page, "Runs")
        card(page, "In progress").get_by_role("link", name=stream.response.headers["x-request-id"]).click()
        expect(page.locator(".step .badge")).to_have_text(["tool calls", "running"])
    expect(page.locator(".step .badge")).to_have_text(["tool calls", "cancelled"])
    page.goto(f"{gateway.url}/console#tool?name=slow")
    expect(page.locator(".stats")).to_contain_text(re.compile("Calls1.*of 0 sent"))


def test_a_limited_run_says_which_limit_and_whose(page, serve, model):
    keys = {
        "ops": {"secret": ADMIN, "admin": True},
        "shop": {"secret": APP, "user_limits": {"tokens": "1000/hour"}},
        "shop-mobile": {"secret": APP * 2, "limits": {"cost": "1/hour"}},
    }
    gateway = serve(keys=keys)
    model.script(Say("Hello.", usage={"prompt_tokens": 890, "completion_tokens": 10, "total_tokens": 900}))
    gateway.ask(APP, user="ann", max_tokens=10)
    limited, unpriced = refused(gateway, APP, user="ann", max_tokens=500), refused(gateway, APP * 2)
    sign_in(page, gateway, ADMIN, f"run?id={limited}")
    expect(page.locator(".notice")).to_contain_text(re.compile(r"needs about 5\d\d, and 100 is left.*user was ann"))
    open_run(page, gateway, unpriced)
    expect(page.locator(".notice")).to_contain_text("'up/m' has no price")

    go(page, "Overview")
    page.get_by_role("button", name="24 hours").click()
    page.reload()
    expect(page.get_by_role("button", name="24 hours")).to_have_attribute("aria-pressed", "true")
    expect(card(page, "Who is being limited").locator("td.name")).to_have_text(["shop"])
    card(page, "Who is being limited").get_by_role("link", name="1").click()
    expect(page.locator("tbody .id")).to_have_text([limited])

    page.goto(f"{gateway.url}/console#usage?key=retired")
    expect(page.get_by_label("Team or key").locator(":checked")).to_have_text("retired (not in use now)")


def test_the_list_of_runs_stands_still_while_the_pointer_is_on_it(page, serve):
    gateway = serve()
    first = gateway.ask()._request_id
    page.goto(f"{gateway.url}/console#runs?lane=nonsense")  # an unknown filter is ignored
    newest = page.locator("tbody a").first
    expect(newest).to_have_text(first)
    newest.hover()
    later = gateway.ask()._request_id
    eventually(lambda: later in gateway.http.get("/console/api/runs").text)
    page.evaluate("dispatchEvent(new Event('visibilitychange'))")  # which asks for a refresh at once
    expect(page.get_by_role("button", name="Paused")).to_be_visible()
    expect(newest).to_have_text(first)
    page.mouse.move(0, 0)
    expect(newest).to_have_text(later)


def test_a_refused_edit_and_an_outage_are_not_hidden(page, serve, api, redis_server):
    keys = {"ops": {"secret": ADMIN, "admin": True}, "app": {"secret": APP}}
    gateway = serve(service(api, {"get_order": tool("GET /orders")}), keys=keys, store=redis_server.url)
    gateway.ask(APP)
    (gateway.config_path.parent / "tools" / "shop.yaml").write_text("service: shop\ntools: {}\nbase_ulr: x\n")
    sign_in(page, gateway, ADMIN, "usage?key=app")
    expect(page.get_by_role("alert")).to_contain_text(
        re.compile(r"loaded .* ago.*shop\.yaml:3 base_ulr: unknown field")
    )
    expect(page.get_by_role("button", name="Edit refused")).to_be_visible()
    assert gateway.http.get("/console/api/session", headers={"api-key": APP}).json()["config"] is None

    expect(card(page, "Requests")).to_be_visible()
    redis_server.stop()
    page.get_by_label("Team or key").select_option(label="ops")
    expect(page.locator(".toast")).to_contain_text("store")
    expect(card(page, "Requests")).to_have_count(0)
    redis_server.start()
    expect(card(page, "Requests")).to_be_visible()


def test_sub_agents_are_nested_in_the_waterfall(page, serve, api, model):
    api.on("GET /orders", {})
    team = {"boss": agent("boss", agents=["billing", "lookup"])}
    team |= {name: agent(name, tools=["*"]) for name in ("billing", "lookup")}
    gateway = serve(service(api, {"get_order": tool("GET /orders")}), agents=team)
    looks = [calls(call("get_order")), "Found."]
    cast(model, boss=[calls(ask("billing"), ask("lookup")), "Done."], billing=looks, lookup=looks)
    open_run(page, gateway, gateway.ask(model="boss")._request_id)
    inside = ["Round 1", "get_order", "Round 2"]
    labels = page.locator(".step .label > span > :first-child")
    expect(labels).to_have_text(["Round 1", "billing", *inside, "lookup", *inside, "Round 2"])
    outer, agent_call, inner, inner_call, *_ = (label.bounding_box()["x"] for label in labels.all())
    assert outer < agent_call < inner < inner_call


def test_a_background_run_is_one_run_across_its_pause(page, serve, api, model):
    api.on("*", {})
    gateway = serve(service(api, {"get_order": tool("GET /order"), "refund": tool("POST /refunds", approval="caller")}))
    model.script(calls(call("get_order")), calls(call("refund")), "Refunded.")
    response = gateway.client().responses.create(model="m", input="Refund it.", background=True)
    page.goto(f"{gateway.url}/console#runs")
    expect(card(page, "In progress")).to_contain_text(re.compile("awaiting approval.*background"))
    open_run(page, gateway, response._request_id)
    before = ["tool calls", "ok", "tool calls"]
    expect(page.locator(".step .badge")).to_have_text([*before, "awaiting approval"])

    decide(gateway, *pending(gateway))
    expect(page.locator(".step .badge")).to_have_text([*before, "ok", "stop"])
    expect(page.locator(".stats")).to_contain_text(re.compile("Outcomeok.*1 write made.*Tokens45"))
    page.goto(f"{gateway.url}/console#overview")
    expect(page.locator(".stats")).to_contain_text(re.compile("Requests1all.*Tokens45"))
    (used,) = gateway.http.get("/v1/usage").json()["data"]
    assert (used["requests"], used["tool_calls"]) == (1, 2)

    model.script(calls(call("refund")), calls(call("refund")), web.Response(status=400))
    create = gateway.client().responses.create
    cancelled, _ = (create(model="m", input="Again.", user=user, background=True) for user in ("ann", "bob"))
    eventually(lambda: pending(gateway, user="ann") and pending(gateway, user="bob"))
    eventually(lambda: len(gateway.http.get("/console/api/runs").json()["running"]) == 2)
    gateway.client().responses.cancel(cancelled.id)
    eventually(lambda: not pending(gateway, user="ann"))
    decide(gateway, *pending(gateway, user="bob"), user="bob")
    expect(page.locator(".stats")).to_contain_text(re.compile("Requests3all.*Errors1"))
    expect(card(page, "Latest runs")).to_contain_text("client left")
