"""What the log, the metrics and usage say of attempts that fail, and of calls that end apart from their run."""

import json

import openai
import pytest
from aiohttp import web

from tests.harness.approvals import APP, KEYS, OTHER, QUEUES, decide, pending
from tests.harness.backend import eventually
from tests.harness.gateway import service, tool
from tests.harness.model import call, calls
from tests.providers.helpers import refuse


@pytest.mark.parametrize("record_content", [False, True])
def test_a_providers_words_are_kept_unless_they_may_quote_the_prompt(serve, model, logged, record_content):
    said = {400: "my diary is too long", 403: "Blocked my diary", 429: "Rate limit reached for 4111 1111"}
    said |= {500: "Failed while processing my diary", 502: "Can't parse 'the account'", 503: "Overloaded: try later"}
    gateway = serve(keys=KEYS, record_content=record_content)
    for status, message in said.items():
        model.script(refuse(status, message, {"retry-after": "9"}))
        with pytest.raises(openai.APIStatusError):
            gateway.ask(APP)

    failures = [failure for line in logged("run", len(said)) for failure in line["upstream_failures"]]
    cut = {400: None, 403: "Blocked …", 429: "Rate limit reached for …", 500: "Failed while processing …"}
    kept = said if record_content else said | cut | {502: "Can't parse …"}
    assert {each["status"]: each.get("message") for each in failures} == kept
    assert {each["target"] for each in failures} == {"up/m"}
    assert gateway.metrics().sum("upstream_failures_total", upstream="up", status="503") == 1


@pytest.mark.parametrize("wait", ["0s", "2m"], ids=["after its run", "while its run waits"])
def test_a_detached_call_is_counted_once(serve, model, api, logged, background, wait):
    api.on("POST /refunds", web.Response(status=409))
    model.script(calls(call("refund")), "Done.")
    gateway = serve(service(api, {"refund": tool("POST /refunds", approval=QUEUES | {"wait": wait})}), keys=KEYS)
    asking = background(gateway.ask, APP, user="ann")
    (approval,) = eventually(lambda: pending(gateway))
    if wait == "0s":
        asking.result()
    decide(gateway, approval)

    (sent,) = [line for line in logged("run", 2) if line["operation"] == "detached_call"]
    assert (sent["request_id"], sent["user"]) == (asking.result()._request_id, "ann")
    assert [(each["fault"], each["status"]) for each in sent["tools"][0]["failures"]] == [("http_status", 409)]
    page = gateway.metrics()
    assert (page.sum("requests_total"), page.sum("tool_calls_total", status="failed")) == (1, 1)
    assert page.sum("tool_failures_total", tool="refund", status="409") == 1
    (used,) = gateway.http.get("/v1/usage", headers={"api-key": OTHER}).json()["data"]
    assert (used["model"], used["requests"], used["tool_calls"]) == ("m", 1, 1)


@pytest.mark.parametrize(
    ("fields", "recorded"),
    [
        ({"code": "rate_limit_exceeded"}, "rate_limit_exceeded"),
        ({"code": "DeploymentNotFound"}, "DeploymentNotFound"),
        ({"code": 1302}, "1302"),
        ({"code": "invalid_diary"}, "other"),
        ({"code": 4111111111111111}, "other"),
        ({"type": "my diary"}, "other"),
    ],
)
def test_a_providers_error_code_reaches_the_client_but_is_recorded_only_if_well_known(
    serve, model, logged, fields, recorded
):
    model.script(refuse(429, headers={"retry-after": "30"}, **fields))
    with pytest.raises(openai.RateLimitError) as caught:
        serve().ask()
    (run,) = logged("run")
    assert caught.value.body.items() >= fields.items()
    assert [failure["code"] for failure in run["upstream_failures"]] == [recorded]
    records = json.dumps([run, logged("target_failed")])
    assert "diary" not in records and "41111111" not in records
