"""What a real gateway says of the requests that it serves."""

import json

import openai
import pytest

from tests.harness.backend import eventually
from tests.harness.gateway import service, tool
from tests.harness.model import call, calls
from tests.harness.telemetry import promtool

APP, ADMIN = "app-secret-0123456789abcdef", "admin-secret-0123456789abcdef"
CONFIG = {
    "teams": {"support": {}},
    "keys": {
        "app": {"secret": APP, "team": "support", "tools": ["*"], "user_limits": {"requests": "1/hour"}},
        "ops": {"secret": ADMIN, "admin": True},
    },
    "prices": {"up/m": {"input": 1000, "output": 2000}},
}


@pytest.fixture
def refunds(model, api):
    api.on("POST /refunds", {"note": f"confidential result {APP}"})
    model.script(calls(call("refund", reason="confidential argument")), "A confidential answer.")
    return service(api, {"refund": tool("POST /refunds", {"reason": "string"})})


def test_a_run_and_a_refusal_are_logged_and_counted(serve, refunds, logged):
    gateway = serve(refunds, **CONFIG)
    gateway.ask(APP, user="someone", stream=True)
    with pytest.raises(openai.RateLimitError) as refusal:
        gateway.ask(APP, user="someone")

    run, limited = sorted(logged("run", 2), key=lambda line: line["status"])
    expected = {"key": "app", "team": "support", "model": "m", "rounds": 2, "input_tokens": 20, "cost": 0.04}
    assert (expected | {"outcome": "ok"}).items() <= run.items()
    assert [(made["name"], made["status"]) for made in run["tools"]] == [("refund", "ok")]
    assert logged("write")[0]["request_id"] == run["request_id"]
    assert (limited["outcome"], limited["request_id"]) == ("limited", refusal.value.request_id)

    assert gateway.http.get("/metrics", headers={"api-key": APP}).status_code == 403
    page = gateway.metrics()
    assert page.sum("refusals_total", key="app", limit=limited["limit"]) == 1
    assert page.sum("cost_total", team="support") == pytest.approx(0.04)
    assert page.sum("first_token_seconds_count", model="m") == 1
    assert "confidential" not in page.text + json.dumps(logged())
    assert run["user"] == "someone" and "someone" not in page.text
    promtool("check", "metrics", given=page.text)


def test_content_is_logged_when_asked_for_but_a_secret_never(serve, refunds, logged):
    gateway = serve(refunds, **CONFIG, record_content=True)
    gateway.ask(APP, user="ann", messages=[{"role": "user", "content": ADMIN}])
    [run] = logged("run")
    assert run["answer"] == "A confidential answer."
    assert "confidential argument" in run["tools"][0]["arguments"]
    assert "confidential result ***" in run["tools"][0]["result"]
    assert "***" in run["prompt"]
    assert ADMIN not in json.dumps(logged())
    [kept] = eventually(lambda: gateway.http.get("/console/api/runs", headers={"api-key": ADMIN}).json()["runs"])
    assert kept["prompt"] == "***"


def test_waiting_for_its_turn_does_not_make_a_tool_slow(serve, model, api, logged):
    """Calls that run one at a time cannot take longer in all than their request, unless their waits are counted."""
    api.on("*", {})
    model.script(calls(*(call("get", id=str(number)) for number in range(30))), "Done.")
    gateway = serve(service(api, {"get": tool("GET /{id}", {"id": "string"})}), loop={"max_parallel": 1})
    gateway.ask()
    logged("run")
    page = gateway.metrics()
    assert 0 < page.sum("tool_call_duration_seconds_sum") < page.sum("request_duration_seconds_sum")
