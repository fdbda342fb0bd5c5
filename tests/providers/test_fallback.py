"""Which failures are retried, which fall back to the next target, and which reach the client."""

import time
from email.utils import formatdate
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from aiohttp import web

from gateway.core.errors import ApiError
from gateway.providers import route
from gateway.wire.chat.output import new_envelope
from gateway.wire.errors import openai_error
from tests.harness.backend import streamed
from tests.harness.gateway import QUESTION, service, tool
from tests.harness.model import call, calls, event
from tests.harness.rounds import Notes, prompt
from tests.providers.helpers import HI, KEY, ROLE, ask, failure, refuse

TEMPORARY = {
    "408": refuse(408),
    "429": refuse(429),
    "500": refuse(500),
    "dropped before the headers": lambda seen: seen.drop() or web.Response(),
    "dropped after the role": streamed(ROLE, None),
    "ended after the role": streamed(ROLE),
    "error in a 200": streamed(ROLE, event({"error": {"message": "Busy"}})),
    "nonsense": streamed(b"data: {nonsense\n\n"),
}


@pytest.mark.parametrize("fault", TEMPORARY.values(), ids=TEMPORARY)
async def test_a_round_is_retried_and_then_falls_back(router, model, spare, fault):
    routes = router()
    model.script(fault, fault, "Third.", fault)
    assert (await ask(routes, "two")).text == "Third."
    assert (await ask(routes, "two")).target == "spare/b"
    assert (len(model.seen), len(spare.seen)) == (6, 1)
    assert "authorization" not in spare.seen[0].headers


async def test_a_closed_port_falls_back_and_its_error_shows_no_credentials(router, model):
    routes = router(query={"key": "hidden"})
    model.close()
    assert (await ask(routes, "two")).text == "Spare."
    error = await failure(routes)
    assert (error.status, error.code) == (502, "upstream_unreachable")
    assert "hidden" not in error.message


@pytest.mark.parametrize("status", [499, 999])
def test_a_status_that_cannot_be_passed_on_is_a_502_and_after_a_write_a_424(serve, model, api, status):
    api.on("POST /refunds", {"id": 1})
    gateway = serve(service(api, {"refund": tool("POST /refunds")}))
    model.script(calls(call("refund")), refuse(status, "The operation was cancelled."))
    for user, expected in (("ana", 424), ("bob", 502)):
        reply = gateway.http.post("/v1/chat/completions", json={"model": "m", "messages": QUESTION, "user": user})
        assert (reply.status_code, "was cancelled" in reply.text) == (expected, True)


@pytest.mark.parametrize("status", [400, 413, 422])
async def test_a_refusal_of_the_request_is_passed_on_at_once(router, model, spare, status):
    model.script(refuse(status, f"Bad {KEY}", code=KEY, param="n", type="odd"))
    error = await failure(router(), "two")
    assert error.status == status
    assert openai_error(error) == {"error": {"message": "Bad ***", "type": "odd", "param": "n", "code": "***"}}
    assert (len(model.seen), spare.seen) == (1, [])


@pytest.mark.parametrize(
    ("status", "message", "fields"),
    [
        (400, "Your credit balance is too low to access the Anthropic API.", {}),
        (400, "You have reached your specified API usage limits.", {}),
        (400, "The model has been retired.", {"code": "model_decommissioned"}),
        (402, "Insufficient Balance", {}),
        (403, "Project does not have access to the model.", {}),
        (404, "The model does not exist.", {}),
        (429, "You exceeded your current quota.", {"code": "insufficient_quota"}),
        (429, "You exceeded your current quota.", {"type": "insufficient_quota", "code": "a_new_kind_of_limit"}),
        (429, "The project has reached its limit.", {"code": "project_spend_limit_exceeded"}),
        (429, "You have reached your API usage limits.", {"details": {"error_code": "enforced_spend_limit_reached"}}),
    ],
)
async def test_a_fault_of_the_account_falls_back_at_once_with_the_whole_prompt(router, model, status, message, fields):
    routes = router()
    model.script(*[refuse(status, message, **fields)] * 2, "Topped up.")
    answer = await routes.route("two").ask(prompt(), new_envelope("two"), Notes(), lambda: pytest.fail("shortened"))
    assert (answer.text, len(model.seen)) == ("Spare.", 1)
    assert (await failure(routes)).status == status
    assert (await ask(routes, "two")).text == "Topped up."


@pytest.mark.parametrize(("status", "message"), [(403, "Your input was flagged."), (404, "File not found: file_1")])
async def test_a_403_or_404_about_the_request_does_not_fall_back(router, model, spare, status, message):
    model.script(refuse(status, message))
    assert ((await failure(router(), "two")).status, spare.seen) == (status, [])


async def test_a_fallbacks_empty_account_does_not_hide_an_outage(router, model, spare):
    model.script(refuse(503))
    spare.script(refuse(402))
    assert (await failure(router(), "two")).status == 503


async def test_geminis_400_for_a_bad_key_is_a_misconfigured_upstream(router, model):
    error = {"code": 400, "message": "API key not valid. Please pass a valid API key.", "status": "INVALID_ARGUMENT"}
    model.script(web.json_response([{"error": error}], status=400))
    assert (await failure(router())).code == "upstream_misconfigured"
    assert (await ask(router(), "two")).text == "Spare."


async def test_only_a_web_servers_404_points_to_the_base_url(router, model):
    model.script(web.Response(status=404, text="404 page not found"), refuse(404, "No such model."))
    assert "Check its base_url" in (await failure(router())).message
    assert (await failure(router())).message == "No such model."


async def test_shortening_workarounds_and_retries_share_one_budget(router, model):
    async def attempts(*steps):
        model.seen.clear()
        model.script(*steps)
        with pytest.raises(ApiError):
            await router().route("one").ask(prompt(), new_envelope("one"), Notes(), prompt)
        return len(model.seen)

    assert await attempts(refuse(400, "Bad stream_options"), refuse(413)) == route.BUDGET
    assert await attempts(refuse(503), refuse(503), refuse(413)) == 6


async def test_a_prompt_that_is_too_long_is_sent_shorter(router, model):
    model.script(lambda seen: "Fits." if seen.json.get("user") else refuse(400, "Too many tokens."))
    shorter = prompt(fields={"user": "short"})
    assert (await router().route("one").ask(prompt(), new_envelope("one"), Notes(), lambda: shorter)).text == "Fits."


@pytest.mark.parametrize(("status", "setting"), [(401, "credentials"), (307, "base_url")])
async def test_a_fault_in_our_config_is_not_blamed_on_the_client(router, model, spare, status, setting):
    model.script(refuse(status, "Wrong key sk-up***789", {"location": f"{spare.base_url}/chat/completions"}))
    error = await failure(router())
    assert (error.status, len(model.seen), spare.seen) == (502, 1, [])
    assert setting in error.message
    assert "789" not in error.message
    assert (await ask(router(), "two")).text == "Spare."


@pytest.mark.parametrize("rest", [[None], [], [event({"error": "Busy"})], [b'data: {"choi']])
async def test_nothing_is_retried_once_the_client_has_seen_output(router, model, spare, rest):
    model.script(streamed(HI, ROLE * 2000, *rest))
    assert (await failure(router(), "two")).status == 502
    assert (len(model.seen), spare.seen) == (1, [])


async def test_a_short_retry_after_is_waited_for(router, model, monkeypatch):
    monkeypatch.setattr(route, "asyncio", SimpleNamespace(sleep=(sleep := AsyncMock())))
    model.script(refuse(429, headers={"retry-after-ms": "1500"}), "Now.")
    assert (await ask(router())).text == "Now."
    sleep.assert_awaited_once_with(1.5)


@pytest.mark.parametrize("header", [lambda: "3600", lambda: formatdate(time.time() + 3600, usegmt=True)])
async def test_a_long_retry_after_is_left_to_the_next_target_or_the_client(router, model, header):
    model.script(refuse(429, headers={"retry-after": header()}))
    error = await failure(router())
    assert (error.status, len(model.seen)) == (429, 1)
    assert 3000 < int(error.headers["retry-after"]) <= 3600
    assert (await ask(router(), "two")).text == "Spare."


async def test_a_call_that_the_provider_could_not_parse_is_asked_for_again(router, model):
    routes, unparsed = router(), refuse(400, code="tool_use_failed")
    model.script(unparsed, "Better.", unparsed, unparsed, unparsed, "Still here.")
    assert [(await ask(routes, "two")).text for _ in range(3)] == ["Better.", "Spare.", "Still here."]


async def test_a_fallback_that_cannot_express_the_request_leaves_the_first_error(router, model, spare):
    model.script(refuse(503, "Busy"))
    routes = router({"two": ["main/a", "spare/b"], "other": "spare/b"}, second={"api": "anthropic"})
    assert (await failure(routes, "two", fields={"n": 2})).message == "Busy"
    assert (await failure(routes, "other", fields={"n": 2})).status == 400
    assert (spare.seen, routes.route("two").hides_reasoning, router().route("two").hides_reasoning) == ([], True, False)
