"""An edit to the keys takes effect, whatever else is wrong with the files."""

import json
import sys

import pytest

from tests.config.reloading import APP, KEYS, OPS, refused, save, tools_of
from tests.harness.backend import eventually
from tests.harness.gateway import service, tool


def test_nothing_else_that_is_wrong_blocks_a_revocation(serve, api):
    gateway = serve(service(api, {"one": tool("GET /1")}), keys=KEYS)
    config, ops = json.loads(gateway.config_path.read_text()), KEYS["ops"]
    for edit in [
        {"upstreams": {"up": {"base_url": "nonsense"}}},
        {"upstreams": {"up": {"base_url": api.url, "api_key": "${file:missing}"}}},
        {"upstreams": {"up": {"base_url": api.url, "profile": "no-such-profile"}}},
        {"upstreams": ["a", "list"]},
        {"tools": ["no-such-folder"]},
        {"store": "sqlite:///other.db"},
        {"relya": "never"},
        {"keys": {"ops": ops | {"secret": "${file:missing}"}}},
        {"keys": {"ops": ops, "new": {"secret": APP, "team": "no-such-team"}}},
        {"keys": {"ops": ops, "app": {"sha256": "0" * 64, "limts": {}}}},
    ]:
        save(gateway.config_path, config | {"keys": {"ops": ops}} | edit)
        eventually(lambda: tools_of(gateway, APP) == 401 and refused(gateway) == ["gateway.yaml"])
        assert tools_of(gateway, OPS) == ["one"], edit
        assert gateway.ask(OPS).choices
        save(gateway.config_path, config)
        eventually(lambda: tools_of(gateway, APP) == ["one"] and not refused(gateway))


def test_a_typo_neither_locks_keys_out_nor_widens_them(serve, api):
    keys = KEYS | {"app": {"secret": APP, "team": "desk", "tools": ["one"]}}
    gateway = serve(
        service(api, dict.fromkeys(["one", "two"], tool("GET /"))), keys=keys, teams={"desk": {"tools": "*"}}
    )
    good = gateway.config_path.read_text()
    for broken in [
        "",
        good[:-1],
        good.replace('"keys"', '"kyes"'),
        good.replace('"teams"', '"taems"'),
        good.replace('"team": "desk"', '"team": "dsek"'),
        good.replace('"tools": ["one"]', '"tols": ["one"]'),
    ]:
        save(gateway.config_path, broken)
        eventually(lambda: refused(gateway))
        assert tools_of(gateway, APP) == ["one"], broken
        save(gateway.config_path, good)
        eventually(lambda: not refused(gateway))


def test_deleting_a_secrets_file_revokes_that_secret(serve, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old.write_text(APP)
    new.write_text(OPS)
    gateway = serve(keys={"app": {"secret": [f"${{file:{file}}}" for file in (old, new)]}})
    old.unlink()
    eventually(lambda: tools_of(gateway, APP) == 401)
    assert tools_of(gateway, OPS) == []
    save(old, APP)
    eventually(lambda: tools_of(gateway, APP) == [])


@pytest.mark.parametrize("edited", ["", "OLD_KEY=\n", f"# OLD_KEY={APP}\n"])
def test_removing_a_secret_from_dotenv_revokes_it(serve, tmp_path, monkeypatch, edited):
    monkeypatch.chdir(tmp_path)
    save(dotenv := tmp_path / ".env", f"OLD_KEY={APP}\nNEW_KEY={OPS}")
    gateway = serve(keys={"app": {"secret": ["${OLD_KEY}", "${NEW_KEY}"], "admin": True}})
    save(dotenv, "")  # as in the middle of a save
    eventually(lambda: refused(gateway))
    assert tools_of(gateway, APP) == []
    save(dotenv, f"{edited}NEW_KEY={OPS}")
    eventually(lambda: tools_of(gateway, APP) == 401 and refused(gateway) == ["gateway.yaml"])
    assert tools_of(gateway, OPS) == []


def test_removing_the_last_key_lets_nobody_in(serve):
    gateway = serve(keys=KEYS)
    gateway.edit_config(keys={})
    eventually(lambda: tools_of(gateway, APP) == 401)
    assert gateway.http.get("/v1/tools").status_code == tools_of(gateway, "anything") == 401


def test_a_revocation_does_not_wait_for_an_mcp_server(serve, monkeypatch):
    monkeypatch.setattr("gateway.server.reload.MCP_PATIENCE", 600)
    gateway = serve(keys=KEYS)
    silent = [sys.executable, "-c", "import sys; open('started', 'w'); sys.stdin.read()"]
    gateway.edit_config({"service": "slow", "mcp": {"command": silent}, "tools": {"think": {}}})
    eventually((gateway.config_path.parent / "tools" / "started").exists)
    gateway.edit_config(keys={"ops": KEYS["ops"]})
    eventually(lambda: tools_of(gateway, APP) == 401)
