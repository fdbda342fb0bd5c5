"""Computer use: the documented tool file in front of real Chromium."""

import base64
import re
import sys
from pathlib import Path

import pytest
import yaml
from aiohttp import web

from tests.harness.backend import eventually
from tests.harness.model import call, calls
from tests.harness.programs import CHROMIUM_OFFLINE, chromium

HERE = Path(__file__).parent
LOOP = {"max_rounds": 60, "max_calls": 150}
FORM = """<style>input, button {position: fixed; left: 0; width: 200px; height: 40px}</style>
<form method=post action=/order target=reply>
  <input id=name name=name aria-label=Name style="top: 0">
  <input id=count name=count aria-label=Count value=0 style="top: 50px">
  <button type=button onclick="form.count.value++" style="top: 100px">One more</button>
  <button style="top: 150px">Order</button>
</form><iframe name=reply hidden></iframe>"""


def images_in(body):
    """The bytes of each PNG in a request of any API."""
    return [base64.b64decode(text) for text in re.findall(rb"iVBORw0KGg[A-Za-z0-9+/=]*", body)]


def test_a_model_fills_in_a_form_in_a_browser_of_its_callers_own(serve, model, api):
    pytest.importorskip("mcp")
    documented = yaml.safe_load(
        re.search(r"```yaml\n(.*?)```", (HERE.parents[1] / "docs/guides/browser.md").read_text(), re.S)[1]
    )
    documented["mcp"]["command"] = [sys.executable, str(HERE / "browser_server.py"), chromium(), *CHROMIUM_OFFLINE]
    api.on("GET /form", web.Response(text=FORM, content_type="text/html"))
    api.on("POST /order", {})
    gateway = serve(documented, loop=LOOP)
    eventually(lambda: gateway.ask() and "tools" in model.requests[-1], timeout=90)  # the server has listed them

    def then_look(*steps):
        return calls(*steps, call("browser_take_screenshot"))

    def one_more():
        return call("browser_mouse_click_xy", x=100, y=120)

    model.seen.clear()
    model.script(
        then_look(call("browser_navigate", url=f"{api.url}/form")),
        then_look(call("browser_type", target="#name", text="Ada"), one_more(), one_more()),
        *(then_look(one_more()) for _ in range(27)),
        then_look(call("browser_mouse_click_xy", x=100, y=170), call("browser_snapshot")),
        "Ordered.",
    )
    answer = gateway.ask(user="ada")
    assert {entry["status"] for entry in answer.server_tool_calls} == {"ok"}, model.results()
    assert [seen.body for seen in eventually(lambda: api.sent("POST"))] == [b"name=Ada&count=29"]
    assert "Ada" in model.results()[-2]

    shown = [images_in(seen.body) for seen in model.seen]
    assert len({images[-1] for images in shown[1:]}) >= 29  # each was taken after its round's clicks
    assert max(map(len, shown)) == 6
    sizes = [
        len(seen.body) - sum(len(base64.b64encode(png)) for png in pngs)
        for seen, pngs in zip(model.seen, shown, strict=True)
    ]
    assert sizes[30] - sizes[10] < 20 * 1500  # all that still grows is the text of the calls

    model.script(calls(call("browser_snapshot")), "Nothing.")
    assert [entry["status"] for entry in gateway.ask(user="bob").server_tool_calls] == ["ok"]
    assert "Ada" not in model.results()[0]
