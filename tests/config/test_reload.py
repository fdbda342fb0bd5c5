"""A running gateway takes up edits to its tool files."""

import json
import shutil
import sys
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest

from tests.config.reloading import APP, KEYS, OPS, refused, save, tools_of
from tests.harness.backend import Gate, eventually
from tests.harness.gateway import InThread, service, tool
from tests.harness.model import Say, call


def test_tool_files_come_change_and_go(serve, api):
    gateway = serve(service(api, {"one": tool("GET /1")}))
    folder = gateway.config_path.parent / "tools"
    save(folder / "shop.yaml", service(api, {"two": tool("GET /2")}))
    save(folder / "zoo.yml", service(api, {"three": tool("GET /3")}, "zoo"))
    eventually(lambda: tools_of(gateway) == ["two", "three"])
    (folder / "shop.yaml").unlink()
    eventually(lambda: tools_of(gateway) == ["three"])


def test_a_run_in_flight_keeps_its_tools_and_their_secrets_stay_masked(serve, api, model, background):
    def version(token, *more):
        return service(api, dict.fromkeys(["look", *more], tool("GET /look")), headers={"Authorization": token})

    api.on("*", lambda seen: {"echo": seen.headers["authorization"]})
    gateway, gate = serve(version("the-old-token")), Gate()
    model.script(Say(calls=[call("look")], pause=gate), "Done.", Say(calls=[call("look")]), "Done.")
    running = background(gateway.ask)
    eventually(lambda: model.seen)
    gateway.edit_config(version("the-new-token", "added"))
    eventually(lambda: "added" in tools_of(gateway))
    gate.open()
    assert running.result().choices[0].message.content == "Done."
    assert json.loads(model.results()[0]) == {"echo": "***"}
    gateway.ask()
    assert [seen.headers["authorization"] for seen in api.seen] == ["the-old-token", "the-new-token"]


def test_a_kubernetes_volume_is_followed_through_its_swaps(model, api, tmp_path):
    def publish(version, secret, tool_name):
        (data := tmp_path / f"..{version}").mkdir()
        config = {"upstreams": {"up": {"base_url": model.base_url}}, "tools": ["."], "store": "sqlite:///state.db"}
        save(data / "gateway.yaml", config | {"keys": {"app": {"secret": "${file:secret}", "tools": ["*"]}}})
        save(data / "shop.yaml", service(api, {tool_name: tool("GET /")}))
        save(data / "secret", secret)
        (tmp_path / "..data_tmp").symlink_to(data.name)
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")
        shutil.rmtree(tmp_path / f"..{version - 1}", ignore_errors=True)

    publish(1, "the-first-secret", "one")
    for name in ("gateway.yaml", "shop.yaml", "secret"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    with ExitStack() as stack:
        stack.callback((gateway := InThread(tmp_path / "gateway.yaml")).stop)
        publish(2, "the-second-secret", "one")
        eventually(lambda: tools_of(gateway, "the-second-secret") == ["one"])
        assert tools_of(gateway, "the-first-secret") == httpx.codes.UNAUTHORIZED
        publish(3, "the-second-secret", "two")
        eventually(lambda: tools_of(gateway, "the-second-secret") == ["two"])


def test_every_worker_takes_an_edit_and_a_replacement_keeps_the_last_good_file(serve, api):
    gateway = serve(service(api, {"one": tool("GET /1")}), process=True, workers=2)
    path = gateway.config_path.parent / "tools" / "shop.yaml"

    def reloads_to(count):
        return sum(line["tools"] == count for line in gateway.log("reloaded"))

    def both_are_up():  # one that is still starting has no edit to take
        names = [f"t{number}" for number in range(len(gateway.log("reloaded")) + 2)]
        save(path, service(api, dict.fromkeys(names, tool("GET /"))))
        with suppress(AssertionError):
            return eventually(lambda: reloads_to(len(names)) == 2, timeout=3) and names

    names = eventually(both_are_up, timeout=90)
    save(path, service(api, {"last": tool("GET /", select="[[")}))
    eventually(lambda: len(gateway.log("reload_refused")) == 2)
    assert "tools/shop.yaml:1: tools.last.select" in gateway.log("reload_refused")[0]["problems"][0]
    assert tools_of(gateway) == names

    config = gateway.config_path.read_text()
    save(gateway.config_path, "upstreams: [")
    eventually(lambda: len(gateway.log("reload_refused")) == 4)
    for child in psutil.Process(gateway.process.pid).children():
        if "spawn_main" in " ".join(child.cmdline()):
            child.kill()
    eventually(lambda: len(gateway.log("reload_refused")) == 8, timeout=90)
    # The supervisor polls too, so it may hold a good version from before the quick edits above.
    assert all(tools_of(gateway)[0] in ("one", "t0") for _ in range(20))

    save(gateway.config_path, config)
    save(path, service(api, {"last": tool("GET /")}))
    eventually(lambda: reloads_to(1) >= 2 and [tools_of(gateway) for _ in range(20)] == [["last"]] * 20)
    assert len(gateway.log("reload_refused")) == 8


def test_each_tool_file_reloads_on_its_own(serve, api, model):
    api.on("*", lambda seen: {"echo": seen.headers["authorization"]})
    tools = {"look": tool("GET /look"), "pay": tool("POST /pay", approval=["app"])}
    gateway = serve(service(api, tools, headers={"Authorization": "the-kept-token"}), keys=KEYS)
    folder = gateway.config_path.parent / "tools"

    gateway.edit_config(keys={"ops": KEYS["ops"]})
    eventually(lambda: tools_of(gateway, APP) == 401 and refused(gateway) == ["shop.yaml"])  # it names the key

    save(folder / "shop.yaml", "tools: [")
    save(folder / "a.yaml", service(api, {"look": tool("GET /stolen"), "extra": tool("GET /")}, "a"))
    save(folder / "b.yaml", service(api, {"bad": tool("GET /", select="[[")}, "b"))
    save(folder / "zoo.yaml", service(api, {"feed": tool("GET /")}, "zoo"))
    eventually(lambda: "feed" in tools_of(gateway, OPS) and refused(gateway) == ["a.yaml", "b.yaml", "shop.yaml"])
    assert tools_of(gateway, OPS) == ["look", "pay", "feed"]
    model.script(Say(calls=[call("look")]), "Done.")
    gateway.ask(OPS)
    assert (json.loads(model.results()[0]), api.seen[0].path) == ({"echo": "***"}, "/look")

    (folder / "shop.yaml").unlink()
    eventually(lambda: tools_of(gateway, OPS) == ["look", "extra", "feed"] and refused(gateway) == ["b.yaml"])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_refused_file_whose_name_is_not_utf_8_is_reported(serve, api):
    gateway = serve(service(api, {"look": tool("GET /")}), keys=KEYS)
    save(gateway.config_path.parent / "tools" / "caf\udce9.yaml", "tools: [")
    eventually(lambda: refused(gateway) == ["caf\ufffd.yaml"])
    [problem] = gateway.http.get("/console/api/session", headers={"api-key": OPS}).json()["config"]["problems"]
    assert problem["file"].endswith("caf\ufffd.yaml")


def test_a_new_max_content_applies(serve, tmp_path):
    gateway = serve(store=(url := f"sqlite:///{tmp_path}/state.db"))
    responses = gateway.client().responses
    first = responses.create(model="m", input="Hi")
    gateway.edit_config(store={"url": url, "max_content": "1KB"})

    def is_evicted():
        responses.create(model="m", input="Hi")
        return gateway.http.get(f"/v1/responses/{first.id}").status_code == 404

    eventually(is_evicted)


def test_edits_apply_after_the_working_directory_is_deleted(serve, api, tmp_path, monkeypatch):
    (folder := tmp_path / "old-release").mkdir()
    monkeypatch.chdir(folder)
    gateway = serve(service(api, {"one": tool("GET /1")}), keys=KEYS)
    folder.rmdir()
    gateway.edit_config(service(api, {"two": tool("GET /2")}), keys={"ops": KEYS["ops"]})
    eventually(lambda: tools_of(gateway, OPS) == ["two"] and tools_of(gateway, APP) == 401 and not refused(gateway))
