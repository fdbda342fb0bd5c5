"""Keys in the config: what they are granted, and a gateway that has none."""

import hashlib

import openai
import pytest

from gateway.api.compiled_config import check
from gateway.config.settings import ConfigError
from tests.harness.approvals import APP, OTHER
from tests.harness.gateway import QUESTION, write_config
from tests.harness.model import calls
from tests.harness.shop import answer, order, refund, shop


def test_a_key_gets_only_the_models_and_tools_of_its_team(serve, model, api):
    keys = {
        "app": {"sha256": ["0" * 64, hashlib.sha256(APP.encode()).hexdigest()], "team": "desk", "show_results": True},
        "other": {"secret": OTHER},
    }
    teams = {"desk": {"tools": ["get_*"], "models": ["m"]}}
    gateway = serve(shop(api), keys=keys, teams=teams, models={"m": "up/m", "big": "up/big"})
    with pytest.raises(openai.AuthenticationError):
        gateway.ask("wrong")
    with pytest.raises(openai.PermissionDeniedError, match="big"):
        gateway.ask(APP, model="big")

    model.script(calls(order(), refund()), "Done.")
    got = answer(gateway, key=APP)
    assert (model.offered(), got["statuses"], api.sent("POST")) == (["get_order"], ["ok", "invalid"], [])
    assert got["ran"][0]["result"] == '{"order": "A"}'
    assert APP not in repr([(seen.headers, seen.body) for seen in model.seen + api.seen])

    gateway.ask(OTHER)
    assert model.offered() == []
    assert [listed.id for listed in gateway.client(APP).models.list()] == ["m"]
    tools = gateway.http.get("/v1/tools", headers={"api-key": APP}).json()["data"]
    assert [tool["name"] for tool in tools] == ["get_order"]


def test_a_tool_that_reads_a_header_never_gets_the_clients_key(serve, model, api):
    forwarding = shop(api, headers={"Authorization": "{caller.headers.authorization}"})
    gateway = serve(forwarding, keys={"app": {"secret": APP, "tools": ["*"]}})
    model.script(calls(order()), "Done.", calls(order()), "Done.")
    assert answer(gateway, key=APP)["statuses"] == ["denied"]
    assert answer(gateway, key="the-users-token", extra_headers={"api-key": APP})["statuses"] == ["ok"]
    assert [seen.headers["authorization"] for seen in api.seen] == ["Bearer the-users-token"]


def test_with_no_keys_a_web_page_cannot_drive_the_gateway(serve, model, api):
    gateway, chat = serve(shop(api)), {"model": "m", "messages": QUESTION}
    bodies = {"/v1/chat/completions": chat, "/v1/tools/refund": {"arguments": {"why": "x"}}, "/mcp": {}}
    for headers, status in [
        ({"host": "rebound.example:8080"}, 403),
        ({"host": "127.0.0.1.example"}, 403),
        ({"origin": "https://site.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"content-type": "text/plain"}, 415),
    ]:
        for path, body in bodies.items():
            assert gateway.http.post(path, json=body, headers=headers).status_code == status, (path, headers)
    assert model.seen == api.seen == []

    same_origin = {"host": "[::1]:1", "origin": "http://[::1]:1", "content-type": "Application/JSON; charset=utf-8"}
    assert gateway.http.post("/v1/chat/completions", json=chat, headers=same_origin).status_code == 200


def test_a_public_host_needs_keys_and_a_store(tmp_path):
    path = write_config(tmp_path, {"upstreams": {"up": {"base_url": "http://127.0.0.1:1/v1"}}}, [])
    check(path)
    with pytest.raises(ConfigError) as raised:
        check(path, public=True)
    assert [problem.field for problem in raised.value.problems] == ["keys", "store"]
