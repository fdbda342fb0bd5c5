"""`toolway init`, `check`, `keygen` and `--help`."""

import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import openai
import pytest

from gateway.config.yaml import parse
from tests.harness.cli import toolway
from tests.harness.gateway import InThread
from tests.harness.model import call, calls

ROOT = Path(__file__).parents[2]


@pytest.fixture
def starter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert toolway("init").exit_code == 0
    return Path("config/gateway.yaml")


def append(path, text):
    Path(path).write_text(Path(path).read_text() + text)


def test_the_starter_answers_with_only_a_model_key(starter, model):
    Path(".env").write_text(f"OPENAI_API_KEY=sk-0123456789\nOPENAI_BASE_URL={model.base_url}\n")
    model.on("GET /v1/models", {"data": [{"id": "big"}, {"id": "small"}]})
    model.script(calls(call("list_models")), "Big and small.")
    with ExitStack() as stack:
        stack.callback((gateway := InThread(starter)).stop)
        assert gateway.ask().choices[0].message.content == "Big and small."
    assert model.seen[-1].json["messages"][-1]["content"] == '["big","small"]'
    assert {seen.headers["authorization"] for seen in model.seen} == {"Bearer sk-0123456789"}


def test_the_starters_commented_lines_work_too(starter):
    starter.write_text(re.sub(r"(?m)^# (?=store:|keys:|  )", "", starter.read_text()))
    assert "my-app" in parse(starter.read_bytes())["keys"]
    assert toolway("check", "--strict").exit_code == 0


def test_shipped_files_pass_the_strict_check_and_point_editors_at_a_schema(starter):
    for root in (Path(), ROOT):
        assert toolway("check", "--strict", "-c", root / starter).exit_code == 0
        for path in [root / starter, *(root / "tools").glob("*.yaml")]:
            assert (path.parent / path.read_text().splitlines()[0].partition("$schema=")[2]).is_file()


def test_init_overwrites_nothing(starter):
    starter.write_text("mine")
    Path("tools/provider.yaml").unlink()
    assert toolway("init").exit_code == 1
    assert (starter.read_text(), Path("tools/provider.yaml").exists()) == ("mine", False)


def test_warnings_fail_only_the_strict_check(starter):
    append(starter, "keys: {a: {secret: '${A}', tools: [list_model]}}\n")
    append("tools/provider.yaml", "  vague: {request: GET /, description: Gets it.}\n")
    result = toolway("check")
    assert (result.exit_code, toolway("check", "--strict").exit_code) == (0, 1)
    assert "keys.a.tools.0: warning: matches no tool. Did you mean 'list_models'?" in result.stdout
    assert result.stdout.endswith("3 tools in 1 service: no errors, 2 warnings.\n")


@pytest.mark.parametrize("command", ["check", "serve"])
def test_errors_of_every_stage_come_in_one_report(starter, monkeypatch, command):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    append(starter, "relay: nver\n")
    append("tools/provider.yaml", "  broken: {request: GET /, select: '[['}\n")
    result = toolway(command)
    assert result.exit_code == 1
    assert re.fullmatch(
        r"config/gateway.yaml:\d+: relay: .*\ntools/provider.yaml:\d+: .*select: .*\n2 errors.\n", result.stderr
    )


def test_a_missing_config_points_to_toolway_init(tmp_path):
    result = toolway("serve", "-c", tmp_path / "absent.yaml")
    assert (result.exit_code, "toolway init" in result.stderr) == (1, True)


@pytest.mark.parametrize("command", [["check", "-c"], ["init"]])
def test_a_path_that_the_system_refuses_is_named(command):
    assert "File name too long" in toolway(*command, "x" * 300).stderr


def test_a_generated_key_opens_a_gateway_that_knows_only_its_hash(serve):
    key = parse(toolway("keygen").stdout.encode())
    gateway = serve(keys={"app": {"sha256": key["sha256"]}})
    assert gateway.ask(key["secret"]).choices[0].message.content == "Hello."
    with pytest.raises(openai.AuthenticationError):
        gateway.ask(parse(toolway("keygen").stdout.encode())["secret"])


def test_the_demo_refuses_a_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = toolway("demo", "--port", taken.getsockname()[1])
    assert (result.exit_code, "--port" in result.stderr) == (1, True)


def test_help_loads_none_of_the_gateway():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "gateway", "--help"], capture_output=True, text=True
    )
    assert "keygen" in result.stdout
    assert not re.search("pydantic|httpx|fastapi", result.stderr)


@pytest.mark.parametrize("command", ["demo", "init", "import", "check", "call", "keygen", "serve"])
def test_each_command_has_help(command):
    assert re.match(rf"Usage: \S+ {command} \[OPTIONS\]", toolway(command, "--help").stdout)
