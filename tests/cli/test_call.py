"""`toolway call`."""

import pytest
from aiohttp import web

from gateway.telemetry import log
from tests.harness.cli import toolway
from tests.harness.gateway import service, tool, write_config


@pytest.fixture
def run(api, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "shop-token-0123456789")
    monkeypatch.setattr(log, "install", lambda: None)  # it would take over pytest's logging
    monkeypatch.chdir(tmp_path)
    tools = {
        "get_order": tool("GET /orders/{id}", {"id": "string"}, select="status"),
        "refund": tool("POST /refunds", {"id": "string"}, body={"by": "{caller.user}", "in": "{caller.headers.x-org}"}),
    }
    config = {
        "upstreams": {"up": {"base_url": "https://model.invalid/v1", "api_key": "${UNSET_MODEL_KEY}"}},
        "keys": {"desk": {"secret": "${UNSET_DESK_KEY}", "tools": ["get_*"]}},
    }
    path = write_config(tmp_path, config, [service(api, tools, headers={"Authorization": "Bearer ${SHOP_TOKEN}"})])
    return lambda *words: toolway("call", *words, "-c", path)


def test_it_shows_the_request_and_the_models_view_with_no_model_key(run, api):
    api.on("GET /orders/A 1", {"status": "shipped", "address": "private"})
    result = run("get_order", '{"id": "A 1"}', "--key", "desk")
    request = f"GET {api.url}/orders/A%201\nAuthorization: Bearer ***"
    assert (result.exit_code, result.output) == (0, f'{request}\n\nThe model is given (ok):\n"shipped"\n')
    assert api.seen[0].headers["authorization"] == "Bearer shop-token-0123456789"


def test_a_dry_run_sends_nothing(run, api):
    result = run("refund", '{"id": "A"}', "--dry-run", "--user", "ana", "-H", "X-Org: acme")
    assert result.exit_code == 0
    assert '"by": "ana",\n  "in": "acme",\n  "id": "A"' in result.output
    assert not api.seen


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["get_ordr"], "did you mean get_order?"),
        (["get_order", "{}"], "id: required"),
        (["get_order", "{}", "--key", "dsk"], "no key named dsk"),
        (["refund", '{"id": "A"}', "--key", "desk", "--user", "ana"], "not granted"),
        (["refund", '{"id": "A"}'], "needs caller.user"),
    ],
)
def test_what_is_refused_is_not_sent(run, api, words, says):
    result = run(*words)
    assert (result.exit_code, says in result.output, api.seen) == (1, True, [])


def test_the_tools_own_variables_are_needed_to_send(run, api, monkeypatch):
    monkeypatch.delenv("SHOP_TOKEN")
    result = run("get_order", '{"id": "A"}')
    assert (result.exit_code, "SHOP_TOKEN is not set" in result.output, api.seen) == (1, True, [])
    assert run("get_order", '{"id": "A"}', "--dry-run").exit_code == 0


def test_an_apis_text_cannot_drive_the_terminal(run, api):
    api.on("*", web.Response(status=400, text="no\x1b[2J"))
    result = run("get_order", '{"id": "A"}')
    assert (result.exit_code, "HTTP 400 Bad Request: no\\x1b[2J" in result.output) == (1, True)
