"""The real Claude Code and Codex, each with an empty home. test_coding_agents.py runs these."""

import json
import socket
import subprocess

import pytest

from tests.clients.conftest import ENVIRONMENT, HERE
from tests.harness.backend import Gate
from tests.harness.model import Say, call, calls
from tests.harness.shop import refund

MODULES = HERE / "node_modules"
CODEX_CONFIG = """
model = "m"
model_provider = "toolway"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false

[model_providers.toolway]
name = "Toolway"
base_url = "{url}/v1"
env_key = "TOOLWAY_KEY"
"""


class Claude:
    own_call = staticmethod(lambda: call("Bash", command="cat colour.txt"))
    # Where in the stream the gateway's call has begun, and where it has ended.
    begun, ended = rb"(?s)mcp_tool_use.*?content_block_stop.*?\n\n", rb"(?s)mcp_tool_result.*?content_block_stop.*?\n\n"

    def command(self, url, home, task, resume):
        environment = {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "unused",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
        }
        program = ["node", MODULES / "@anthropic-ai/claude-code/cli-wrapper.cjs"]
        return [*program, "-p", task, *["--continue"] * resume, "--allowedTools", "Bash(cat *)"], environment


class Codex:
    own_call = staticmethod(lambda: call("exec_command", cmd="cat colour.txt"))
    begun, ended = rb"(?s)mcp_call.in_progress.*?\n\n", rb"(?s)mcp_call.completed.*?output_item.done.*?\n\n"

    def command(self, url, home, task, resume):
        (home / ".codex").mkdir(exist_ok=True)
        (home / ".codex/config.toml").write_text(CODEX_CONFIG.format(url=url))
        program = ["node", MODULES / "@openai/codex/bin/codex.js", "exec", "--skip-git-repo-check"]
        return [*program, *["resume", "--last"] * resume, task], {"TOOLWAY_KEY": "unused"}


@pytest.fixture(params=[Claude(), Codex()], ids=["claude", "codex"])
def agent(request):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run test_coding_agents.py"
    return request.param


@pytest.fixture
def run(agent, stage, tmp_path):
    (tmp_path / "colour.txt").write_text("teal")
    stage.tap.seen, stage.tap.replies = [], []

    def printed(task, resume=False):
        command, environment = agent.command(stage.tap.url, tmp_path, task, resume)
        environment |= ENVIRONMENT | {"HOME": str(tmp_path)}
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 120}
        done = subprocess.run(command, env=environment, cwd=tmp_path, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return printed


def test_a_task_with_a_tool_of_each_and_then_a_second_turn(agent, run, model, api):
    model.script(calls(refund(), text="Refunding."), calls(agent.own_call()), calls(refund()), "Done.", "Welcome.")
    assert "Done." in run("Refund the order, and read the colour.")
    refunded, colour, _ = model.results()
    assert (json.loads(refunded), "teal" in colour, len(api.seen)) == ({"refund": 1}, True, 1)
    assert "Welcome." in run("Thanks.", resume=True)
    assert model.results()[0] == refunded


@pytest.mark.parametrize("text", ["Refunding.", None])
@pytest.mark.parametrize(("moment", "hidden"), [("begun", False), ("ended", False), ("ended", True)])
def test_a_cut_stream_repeats_no_write(agent, run, stage, model, api, moment, hidden, text):
    stage.tap.cut_at, stage.tap.hides_cut = getattr(agent, moment), hidden
    stalls = Gate()

    def reply(seen):
        """It words the write anew whenever it sees no result, so only the gateway can keep it to one."""
        if not model.results():
            return calls(refund(f"reason {len(model.seen)}"), text=text)
        return Say("Refunded.", pause=stalls if len(stage.tap.replies) == 1 and not hidden else None)

    model.script(reply)
    assert "Refunded." in run("Refund the order.")
    assert [seen.json for seen in api.seen] == [{"why": "reason 1"}]
    assert [status for status, _ in stage.tap.replies] == [200, 200]
    assert len(model.results()) == 1
    run("Thanks.", resume=True)
    assert len(api.seen) == 1


def test_an_empty_answer_repeats_no_write(run, model, api):
    model.script(lambda seen: "" if model.results() else calls(refund(f"reason {len(model.seen)}")))
    run("Refund the order.")
    assert (len(api.seen), len(model.seen)) == (1, 2)
