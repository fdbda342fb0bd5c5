"""`toolway demo`, as a real process."""

import os
import pty
import re
import signal
import subprocess
import sys

import httpx
import pytest
from aiohttp import web

from tests.harness.backend import PATIENCE, eventually
from tests.harness.gateway import free_port
from tests.harness.model import call, calls

LOCAL = {"trust_env": False, "verify": False, "timeout": PATIENCE}  # loading certificates is slow


class Demo:
    def __init__(self, folder, stdin, options):
        self._output = folder / "output"
        self.port = free_port()
        with self._output.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "gateway", "demo", "--port", str(self.port), *options],
                stdin=stdin,
                stdout=output,
                stderr=output,
                cwd=folder,
                env=os.environ | {"UPSTREAM_API_KEY": "sk-0123456789"},
                start_new_session=True,
            )

    def shows(self, text):
        eventually(lambda: text in self._output.read_text() or self.process.poll() is not None, timeout=90)
        output = self._output.read_text()
        assert text in output
        return output

    def ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def has_stopped_cleanly(self):
        assert self.process.wait(PATIENCE) == 0
        assert "Traceback" not in self.shows("Stopped.")
        with pytest.raises(httpx.ConnectError):
            httpx.get(f"http://127.0.0.1:{self.port}/healthz", **LOCAL)


@pytest.fixture
def demo(tmp_path):
    started = []
    # A shell's background job ignores SIGINT, and the demo would inherit that.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)

    def start(*options, stdin=subprocess.DEVNULL):
        started.append(Demo(tmp_path, stdin, options))
        return started[0]

    yield start
    signal.signal(signal.SIGINT, inherited)
    started[0].process.terminate()
    started[0].process.wait(PATIENCE)


@pytest.fixture
def terminal():
    keyboard, stdin = pty.openpty()
    yield keyboard, stdin
    os.close(keyboard)
    os.close(stdin)


def test_the_refund_is_made_once_approved_and_the_printed_examples_work(demo, terminal):
    running = demo(stdin=terminal[1])
    output = running.shows("Send it?")
    assert "a scripted stand-in" in output
    order = re.search(r"POST (\S+)/refunds", output)[1]
    assert httpx.get(order, **LOCAL).json()["status"] == "delivered"
    os.write(terminal[0], b"y\n")
    output = running.shows("Ctrl-C")
    assert "I refunded 34.00 EUR for order A-1041" in output

    url, body = re.search(r"curl (\S+) .*\n +-d '(.*)'", output).groups()
    reply = httpx.post(url, content=body, headers={"content-type": "application/json"}, **LOCAL)
    assert "A-1041 (Glass teapot): refunded" in reply.json()["choices"][0]["message"]["content"]
    question = [{"role": "user", "content": re.search(r'"(.*)" keeps both busy', output)[1]}]
    reply = httpx.post(url, json={"model": "support", "messages": question}, **LOCAL).json()
    assert {call["name"] for call in reply["server_tool_calls"] if "parent" in call} == {"get_order", "search_products"}
    assert re.search("shipped.*\nGlass teapot: 34.00", reply["choices"][0]["message"]["content"])
    conversation = [{"role": "assistant", "content": re.search("I refunded.*", output)[0]}]
    for said, answer in [
        ("Was it refunded?", "A-1041 (Glass teapot): refunded"),
        ("List my orders.", "A-1043"),
        ("Refund it.", "Which order do you mean"),
        ("Where is the second one?", "Order A-1042"),
        ("And the last one?", "Order A-1043"),
        ("When does it arrive?", "Order A-1043"),
    ]:
        conversation.append({"role": "user", "content": said})
        reply = httpx.post(url, json={"model": "support", "messages": conversation}, **LOCAL).json()
        conversation.append(reply["choices"][0]["message"])
        assert answer in conversation[-1]["content"]
    script = re.search(r"from openai.*?content\)", output, re.DOTALL)[0].replace("\n  ", "\n")
    assert "packing" in subprocess.check_output([sys.executable, "-c", script], text=True)
    assert httpx.get(re.search(r"\S+/console", output)[0], **LOCAL, follow_redirects=True).is_success
    running.ctrl_c()
    running.has_stopped_cleanly()


def test_ctrl_c_at_the_question_stops_it(demo, terminal):
    running = demo(stdin=terminal[1])
    running.shows("Send it?")
    running.ctrl_c()
    running.has_stopped_cleanly()


def test_with_an_upstream_and_no_terminal_the_refund_is_denied(demo, model):
    model.script(calls(call("refund_order", order_id="A-1041")), "Sorry\x1b[2J.")
    running = demo("--upstream", model.base_url, "--model", "real")
    output = running.shows("Ctrl-C")
    assert r"Sorry\x1b[2J." in output
    assert "stand-in" not in output
    assert "denied" in model.results()[0]
    assert (model.requests[0]["model"], model.seen[0].headers["authorization"]) == ("real", "Bearer sk-0123456789")
    running.process.terminate()
    running.has_stopped_cleanly()


def test_an_upstreams_refusal_is_shown(demo, model):
    model.script(web.json_response({"error": {"message": "No such model."}}, status=404))
    running = demo("--upstream", model.base_url, "--model", "absent")
    running.shows("No such model.")
    assert running.process.wait(PATIENCE) == 1
