"""`read_result`, with which the model reads the rest of a result that was cut."""

import json
import re

import pytest
from aiohttp import web

from tests.harness.gateway import second_turn, service, stored_bytes, tool
from tests.harness.model import call, calls
from tests.tools.helpers import statuses

SECRET = "key-0123456789"
ROWS = [{"id": n, "late": n % 3 == 0, "note": SECRET} for n in range(300)]


@pytest.fixture
def shop(api):
    api.on("GET /rows", {"rows": ROWS})
    api.on("GET /log", web.Response(text="".join(f"line {n}\n" for n in range(500))))
    api.on("GET /small", {})
    tools = {name: tool(f"GET /{name}", max_result="1KB") for name in ("rows", "log", "small")}
    tools["rows"]["cache"] = "1m"
    return service(api, tools, query={"api_key": SECRET})


def noted_ids(model):
    return re.findall(r'read_result with id "(\w+)"', "".join(model.results()))


def test_the_model_filters_counts_and_reads_on(serve, model, api, shop):
    first = call("rows")

    def read(_):
        rows, log = noted_ids(model)
        return calls(
            call("read_result", id=rows, select="length(rows[?late])"),
            call("read_result", id=first["id"], select="sum(rows[].id)"),
            call("read_result", id=rows, offset=299),
            call("read_result", id=log, select="[?contains(@, '499')]"),
            call("read_result", id=rows, select="rows[].id", offset="290"),
            call("read_result", id=rows, select="[?late]"),
            call("read_result", id=rows, select="rows[].idd"),
            call("read_result", id=rows, select="[@,@]|" * 100 + "@"),
            call("read_result", id=rows, select="rows["),
        )

    model.script(calls(call("small")), calls(first, call("log")), read, "Done.")
    answer = serve(shop).ask()
    count, total, last, lines, ids, *_ = model.results()[3:]
    assert (count, total, lines) == ("100", "44850", '["line 499"]')
    assert json.loads(last.split("\n")[0]) == {"rows": [{"id": 299, "late": False, "note": "***"}]}
    assert json.loads(ids.split("\n")[0]) == list(range(290, 300))
    assert statuses(answer)[-4:] == ["invalid"] * 4
    assert len(api.seen) == 3
    own = ["rows", "log", "small"]
    assert [model.offered(n) for n in range(4)] == [own, own, [*own, "read_result"], [*own, "read_result"]]


def test_only_the_same_conversation_reads_it_later_on_any_replica(serve, model, shop, tmp_path):
    one, other = serve(shop), serve(shop)
    model.script(calls(call("rows")), "Many.")
    one.ask(user="ana")
    read = call("read_result", id=noted_ids(model)[0], select="length(rows)")
    later = second_turn("Many.", "How many?")
    model.script(calls(read), "300.")
    other.ask(user="ana", messages=later)
    assert model.results()[-1] == "300"
    assert model.offered(-2) == model.offered(1)

    for user, messages in (("bob", later), ("ana", later[-1:])):
        model.script(calls(call("log")), calls(read), "No.")
        assert statuses(other.ask(user=user, messages=messages)) == ["ok", "invalid"]

    model.script(calls(call("rows")), calls(read), "Cached.")
    assert statuses(other.ask(user="ana", messages=[{"role": "user", "content": "Again."}])) == ["cached", "ok"]
    assert SECRET.encode() not in stored_bytes(tmp_path)
