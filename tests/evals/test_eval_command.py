"""`toolway eval`, with a scripted model and an API that must receive no request."""

import asyncio
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from aiohttp import web
from typer.testing import CliRunner

from gateway.cli.main import app
from gateway.telemetry import log
from tests.harness.backend import until
from tests.harness.cli import toolway
from tests.harness.gateway import service, tool, write_config
from tests.harness.model import Say, call, calling, calls, chat_reply
from tests.harness.programs import MCP_SERVER

ROOT = Path(__file__).parents[2]
EXAMPLES = [{"user": "Where is A-7?", "arguments": {"id": "A-7"}}, {"user": "What do you sell?", "call": False}]
TOOLS = {
    "get_order": tool("GET /orders/{id}", {"id": "string"}, select="{state: status}", examples=EXAMPLES, cache="1h"),
    "refund": tool("POST /refunds", {"id": "string", "amount": "number"}),
}


@pytest.fixture
def evaluate(model, api, tmp_path):
    """`evaluate(cases or text, *options)` gives the command's result, with what `--json` wrote as its `report`."""

    def run(cases, *options, services=None, config=None, **fields):
        config = {"upstreams": {"up": {"base_url": model.base_url}}, **(config or {})}
        path, out = tmp_path / "cases.yaml", tmp_path / "out.json"
        path.write_text(cases if isinstance(cases, str) else json.dumps({"model": "m", "cases": cases, **fields}))
        config = write_config(tmp_path / "config", config, services or [service(api, TOOLS)])
        result = toolway("eval", path, "-c", config, "--json", out, *options)
        result.report = json.loads(out.read_text())["cases"] if out.exists() else None
        return result

    yield run
    assert api.seen == []


def by_question(model, **rounds):
    """The model makes the calls that go with the user's words, and then repeats the last result."""

    def answer(seen):
        last = seen.json["messages"][-1]
        made = rounds.get(last["content"]) if last["role"] == "user" else None
        return calls(*made) if made else last["content"]

    model.script(answer)


def test_cases_run_side_by_side_each_with_its_own_replies(evaluate, model):
    async def once_both_have_asked(seen):
        await until(lambda: len(model.seen) >= 2)
        last = seen.json["messages"][-1]
        return await chat_reply(
            Say(last["content"]) if last["role"] == "tool" else calls(call("get_order", id="A")), seen
        )

    model.script(once_both_have_asked)
    cases = [
        {"user": "Where?", "replies": {"get_order": {"status": state}}, "expect": {"answer_contains": state.upper()}}
        for state in ("shipped", "lost")
    ]
    result = evaluate(cases, config={"prices": {"up/m": {"input": 1000, "output": 2000}}})
    assert result.exit_code == 0
    assert [(case["name"], case["trials"][0]["answer"]) for case in result.report] == [
        ("Where?", '{"state":"shipped"}'),
        ("Where? (2)", '{"state":"lost"}'),
    ]
    assert "m: 2 of 2 cases passed. 40 tokens in, 20 out, cost 0.0800." in result.stdout


def test_nothing_is_sent_or_stored_whatever_the_tools_are(evaluate, model, api, tmp_path, log_file):
    pytest.importorskip("mcp")
    exchange = {"token_url": f"{api.url}/token", "client_id": "gateway", "client_secret": "${UNSET_SECRET}"}
    tools = {
        "held": tool("POST /held/{caller.claims.sub}", approval="caller"),
        "once": tool("POST /once", {"id": "string"}, dedupe={"by": "id"}, limits={"calls": "1/hour"}),
        "job": tool("POST /jobs", poll={"request": "GET /jobs/1", "until": "done"}),
        "pages": tool("GET /pages", paginate={"next": {"page": "page"}, "items": "rows"}, select="[].id"),
    }
    notes = {"command": MCP_SERVER, "env": {"NOTES": str(tmp_path / "notes")}}
    services = [
        service(api, tools, auth={"token_exchange": exchange}),
        {"service": "notes", "mcp": notes, "tools": {"notes_add": {}}},
    ]
    config = {
        "store": f"sqlite:///{tmp_path}/real.db",
        "approvals": {"webhook": {"url": f"{api.url}/hook", "secret": "whsec_" + "a" * 32}},
        "issuers": {"corp": {"url": api.url, "audience": "toolway"}},
        "teams": {"staff": {"groups": ["*"]}},
        "limits": {"requests": "1/hour"},
    }
    by_question(model, Go=[call("held"), call("once", id="A"), call("job"), call("notes_add", text="x"), call("pages")])
    expect = {"calls": [*tools, "notes_add"], "answer_contains": "[1,2]"}
    case = {
        "user": "Go",
        "replies": {"pages": {"rows": [{"id": 1}, {"id": 2}]}, "job": {"done": False}},
        "expect": expect,
    }
    result = evaluate([case], "--repeat", 3, services=services, config=config)
    assert result.exit_code == 0, result.output
    assert [made["status"] for trial in result.report[0]["trials"] for made in trial["calls"]] == ["ok"] * 15
    assert not (tmp_path / "notes").exists() and not (tmp_path / "real.db").exists()
    log.flush()
    assert '"event":"write"' not in log_file.read()


def test_each_failure_says_what_differs(evaluate, model, tmp_path):
    def refund(id, amount=5):
        return call("refund", id=id, amount=amount)

    def wants(id):
        return {"name": "refund", "arguments": {"id": id}}

    table = {
        "mended": ([refund("A", "5")], {"calls": [{"name": "refund", "arguments": {"amount": 5}}]}, []),
        "loose_first": ([refund("A"), refund("B")], {"calls": ["refund", wants("A")]}, []),
        "wrong": ([refund("B")], {"calls": [wants("A")]}, ['refund: id is "B", expected "A"']),
        "none": ([], {"calls": [wants("A")]}, ['did not call refund({"id":"A"})']),
        "extra": ([refund("A"), refund("B")], {"calls": [wants("A")]}, ['also made the write refund({"id":"B"']),
        "invalid": ([call("refund", id="A")], {"calls": [wants("A")]}, ["refund was not sent (invalid): Invalid arg"]),
        "forbidden": ([call("refund", "{")], {"no_calls": "ref*"}, ['should not have called refund("{")']),
        "any": ([call("invented")], {"calls": []}, ["should not have called invented({})"]),
        "order": ([refund("B"), refund("A")], {"calls": [wants("A"), wants("B")], "in_order": True}, ["the calls are"]),
        "It’s A\u20111042, cafe\u0301": ([], {"answer_contains": "it's A-1042, café"}, []),
        "words\x1b[2J": ([], {"answer_contains": ["WORDS", "sorry"]}, ['the answer lacks "sorry"']),
    }
    by_question(model, **{name: made for name, (made, _, _) in table.items()})
    result = evaluate([{"user": n, "expect": expect} for n, (_, expect, _) in table.items()], "--junit", tmp_path / "x")
    assert result.exit_code == 1 and "\x1b" not in result.stdout
    for case in result.report:
        for found, wanted in zip(case["trials"][0]["differences"], table[case["name"]][2], strict=True):
            assert found.startswith(wanted) and found in result.stdout
    suite = ElementTree.parse(tmp_path / "x").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("11", "8")
    assert suite.find("testcase[@name='wrong']/failure").get("message") == 'refund: id is "B", expected "A"'


def test_with_a_baseline_only_a_worse_rate_fails(evaluate, model, tmp_path):
    case, baseline = {"user": "Hi", "expect": {"answer_contains": "yes"}}, tmp_path / "baseline.json"

    def with_answers(*answers, cases=(case,)):
        model.script(*answers)
        return evaluate(list(cases), "--repeat", 2, *(["--baseline", baseline] if baseline.exists() else []))

    first = with_answers("yes", "no")
    assert (first.exit_code, first.report[0]["pass_rate"]) == (1, 0.5)
    (tmp_path / "out.json").rename(baseline)
    assert with_answers("no", "yes").exit_code == 0
    worse = with_answers("no")
    assert worse.exit_code == 1 and "WORSE" in worse.stdout and "1 worse, 0 better" in worse.stdout
    assert with_answers("yes", "no", cases=[case | {"name": "new"}]).exit_code == 1


def test_a_scripted_api_error_and_a_models_error_are_both_reported(evaluate, model):
    model.script(calls(call("refund", id="A", amount=1)), web.json_response({"error": {"message": "No."}}, status=400))
    result = evaluate([{"user": "Hi", "errors": {"refund": 500}, "expect": {"no_calls": "get_order"}}])
    (trial,) = result.report[0]["trials"]
    assert result.exit_code == 1 and "No." in trial["error"] and "write was made" not in trial["error"]
    assert [made["status"] for made in trial["calls"]] == ["unknown"]

    model.script(Say(reasoning="I should", finish="length"))
    result = evaluate([{"user": "Hi", "expect": {"no_calls": "refund"}}])
    assert result.exit_code == 1 and "ran out of output tokens" in result.stdout


def test_examples_serve_as_cases_and_are_then_left_out(evaluate, model):
    model.script(calling(call("get_order", id="A-7")))
    result = evaluate([], examples="*")
    assert {case["name"]: case["pass_rate"] for case in result.report} == {
        "get_order: Where is A-7?": 1,
        "get_order: What do you sell?": 0,
    }
    assert not any("A-7" in json.dumps(request["tools"]) for request in model.requests)
    for options, is_shown in (((), True), (("--no-examples",), False)):
        evaluate([{"user": "Hi", "expect": {"calls": []}}], *options)
        assert ("A-7" in json.dumps(model.requests[-1]["tools"])) == is_shown


def test_an_agents_case_sees_its_sub_agents_calls(evaluate, model):
    agents = {
        "support": {"model": "m", "agents": ["billing"]},
        "billing": {"model": "m", "description": "Refunds.", "tools": ["refund"]},
    }
    by_question(model, Help=[call("billing", task="Refund")], Refund=[call("refund", id="A", amount=1)])
    expect = {"calls": ["billing", {"name": "refund", "arguments": {"id": "A"}}], "answer_contains": "R-1"}
    case = {"user": "Help", "replies": {"refund": {"id": "R-1"}}, "expect": expect}
    result = evaluate([case], "--model", "support", config={"agents": agents})
    assert result.exit_code == 0, result.output
    assert "40 tokens in" in result.stdout


def test_a_keys_grants_apply_and_its_limits_do_not(evaluate, model):
    keys = {"app": {"secret": "${UNSET_KEY}", "tools": "*", "read_only": True, "limits": {"requests": "1/hour"}}}
    cases = [{"user": "Hi", "expect": {"calls": []}}]
    fields = {"key": "app", "system": "Be brief.", "options": {"temperature": 0}}
    assert evaluate(cases, "--repeat", 2, "--model", "other", config={"keys": keys}, **fields).exit_code == 0
    sent = model.requests[-1]
    assert (sent["model"], sent["temperature"], sent["messages"][0]["content"]) == ("other", 0, "Be brief.")
    assert model.offered() == ["get_order"]


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        ("expect: {no_call: refund}", "cases.0.expect.no_call: unknown field. Did you mean 'no_calls'?"),
        ("expect: {no_calls: refnd}", "cases.0.expect.no_calls: matches no tool. Did you mean 'refund'?"),
        ("expect: {calls: [{nam: refund}]}", "cases.0.expect.calls.0.nam: unknown field. Did you mean 'name'?"),
        ("expect: {calls: [{name: refund, arguments: {id: 7}}]}", "cases.0.expect.calls.0.arguments: id: 7 is not of"),
        ("expect: {}", "cases.0.expect: expects nothing"),
        ("expect: {answer_contains: ''}", "cases.0.expect: expects nothing"),
        ("expect: {calls: {name: rows, arguments: {n: null}}}", "cases.0.expect.calls.0.arguments.n: is never absent"),
        ("replies: {get_ordr: 1}\n    expect: {calls: []}", "cases.0.replies.get_ordr: names no tool"),
    ],
)
def test_a_mistake_is_reported_with_its_line_before_the_model_is_asked(evaluate, model, api, case, problem):
    rows = tool("GET /rows", parameters={"type": "object", "properties": {"n": {"type": "integer", "default": 5}}})
    result = evaluate(f"model: m\ncases:\n  - user: Hi\n    {case}\n", services=[service(api, TOOLS | {"rows": rows})])
    assert result.exit_code == 1 and f"cases.yaml:4: {problem}" in result.stderr
    assert model.seen == []


def test_numbers_in_replies_stay_numbers(evaluate, model):
    by_question(model, Hi=[call("refund", id="A", amount=19.9)])
    case = "{user: Hi, replies: {refund: {sum: 19.90}}, expect: {calls: {name: refund, arguments: {amount: 19.90}}}}"
    result = evaluate(f"model: m\ncases: [{case}]")
    assert (result.exit_code, result.report[0]["trials"][0]["answer"]) == (0, '{"sum":19.9}')


def test_the_shops_eval_file_runs(model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused-0123456789")
    by_question(model, **{"Where is order A-1042?": [call("get_order", order_id="A-1042")]})
    result = toolway("eval", ROOT / "evals/shop.yaml", "-c", ROOT / "config/gateway.yaml")
    assert "3 of 5 cases passed" in result.stdout and "did not call refund_order" in result.stdout


def test_the_first_case_waits_until_the_tools_are_embedded(evaluate, model, api, monkeypatch):
    async def embeddings(seen):
        await asyncio.sleep(0.2)
        near = [float("forecast" in text or "umbrella" in text) for text in seen.json["input"]]
        return {"data": [{"index": index, "embedding": [each, 0.1]} for index, each in enumerate(near)]}

    monkeypatch.setattr("gateway.tools.search.semantic.TIMEOUT", 0.01)  # which holds for a gateway, and not here
    model.on("POST /v1/embeddings", embeddings)
    tools = {name: tool(f"GET /{name}") for name in (*(f"stock_{number}" for number in range(50)), "forecast")}
    cases = [{"user": "Do I need an umbrella?", "expect": {"answer_contains": "Hello"}}]
    evaluate(cases, services=[service(api, tools)], config={"tool_search": {"embeddings": "up/mini"}})
    assert model.offered()[1] == "forecast"


def test_options_stay_numbers_however_they_are_written(evaluate, model):
    evaluate("model: m\noptions: {temperature: 0.20, top_p: .9}\ncases: [{user: Hi, expect: {calls: []}}]")
    assert (model.requests[0]["temperature"], model.requests[0]["top_p"]) == (0.2, 0.9)


def test_a_report_survives_an_output_that_is_not_unicode(model, tmp_path):
    config = write_config(tmp_path, {"upstreams": {"up": {"base_url": model.base_url}}}, [])
    (cases := tmp_path / "cases.yaml").write_text("model: m\ncases: [{user: 你好, expect: {calls: []}}]", "utf-8")
    result = CliRunner(charset="cp1252").invoke(app, ["eval", str(cases), "-c", str(config)])
    assert result.exit_code == 0 and "\\u4f60" in result.stdout
