"""OpenAI's own tools, over an upstream of the Responses API: those that the client runs, and hosted MCP servers."""

import pytest

from tests.harness.apis import frames
from tests.harness.backend import Gate, eventually, streamed
from tests.harness.gateway import stored_bytes
from tests.harness.model import Say, calls
from tests.harness.responses import respond, said, user
from tests.harness.shop import refund, shop

SHELL = {"type": "shell_call", "id": "sh_1", "call_id": "c1", "status": "completed", "action": {"commands": ["ls"]}}
SEARCH = {"type": "tool_search_call", "id": "ts_1", "call_id": "c1", "status": "completed", "execution": "client"}
LISTING = {"stdout": "a.txt", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
CLIENT_RUN = [
    ({"type": "shell"}, SHELL, {"type": "shell_call_output", "output": [LISTING]}),
    (
        {"type": "tool_search", "execution": "client"},
        SEARCH | {"arguments": {"query": "files"}},
        {"type": "tool_search_output", "execution": "client", "tools": []},
    ),
]
SERVER = {"type": "mcp", "server_label": "crm", "server_url": "https://crm.example/mcp"}


@pytest.fixture
def upstream():
    return "responses"


def reply_with(model, say, item, stream):
    whole = model.whole(say, {"model": "m"})
    *events, last = model.events(whole)
    at = {"output_index": len(whole["output"]), "item": item}
    whole["output"].append(item)
    events += [{"type": f"response.output_item.{step}", **at} for step in ("added", "done")]
    return streamed(*frames([*events, last])) if stream else whole


@pytest.mark.parametrize("same_round", [True, False])
@pytest.mark.parametrize(("tool", "item", "result"), CLIENT_RUN)
def test_a_call_that_the_client_runs_ends_the_run_and_its_follow_up_repeats_no_write(
    start, api, model, tool, item, result, same_round
):
    gateway, model.check = start(shop(api)), lambda seen: None  # it knows only function calls
    for stream in (True, False):
        fields = {"tools": [tool], "stream": stream, "store": False}
        fields["tool_choice"] = {"type": "allowed_tools", "mode": "auto", "tools": [tool]}
        fields["tool_choice"]["tools"].append({"type": "function", "name": "refund"})
        first = [] if same_round else [calls(refund())]
        with_item = reply_with(model, Say(None, [refund()] if same_round else []), item, stream)
        model.script(*first, with_item, calls(refund()), "Done.")
        before = len(api.sent("POST"))
        (shown,) = (each for each in respond(gateway, "Go.", **fields)["output"] if each["type"] != "mcp_call")
        assert shown == item | {"id": shown["id"], "call_id": shown["call_id"]}
        follow_up = [user("Go."), shown, result | {"call_id": shown["call_id"]}]  # Codex drops the `mcp_call`
        assert said(respond(gateway, follow_up, **fields)) == ["Done."]
        assert len(api.sent("POST")) == before + 1
        own = [each for each in model.requests[-1]["input"] if each.get("call_id") == "c1"]
        assert own == [item, result | {"call_id": "c1"}]


def test_an_answer_to_a_hosted_approval_request_names_it_as_the_upstream_did(start, model):
    gateway, model.check = start(), lambda seen: None
    asking = {"type": "mcp_approval_request", "id": "mcpr_1", "server_label": "crm", "name": "add", "arguments": "{}"}
    model.script(reply_with(model, Say(), asking, stream=False), "Added.")
    first = respond(gateway, "Add.", tools=[SERVER])
    answer = {"type": "mcp_approval_response", "approve": True, "approval_request_id": first["output"][0]["id"]}
    respond(gateway, [answer], tools=[SERVER], previous_response_id=first["id"])
    assert model.requests[-1]["input"][1:] == [asking, answer | {"approval_request_id": "mcpr_1"}]


@pytest.mark.parametrize(
    "secrets",
    [
        {"authorization": "s3cr3t-1", "headers": {"x-key": "s3cr3t-2"}},
        {"server_url": "https://ann:s3cr3t@1@crm.example/mcp?key=s3cr3t-2"},
        {"server_url": "https://crm.example/s/s3cr3t-1/mcp#s3cr3t-2"},
        {"server_url": "[ann:s3cr3t-1@crm.example?s3cr3t-2"},
    ],
    ids=["fields", "user and query", "path", "no URL"],
)
def test_a_hosted_tools_credentials_go_upstream_and_are_not_stored(start, model, tmp_path, secrets):
    gateway, model.check = start(), lambda seen: None
    assert respond(gateway, tools=[SERVER])["tools"] == [SERVER]
    model.seen.clear()
    tools = [SERVER | secrets]
    model.script("One.", "Two.", Say("Three.", pause=Gate()))
    choice = {"type": "allowed_tools", "mode": "auto", "tools": tools}
    assert "s3cr3t" not in str(respond(gateway, tools=tools, tool_choice=choice))
    respond(gateway, [{"type": "additional_tools", "role": "developer", "tools": tools}, user("Hi.")])
    id = respond(gateway, "In the background.", tools=tools, background=True)["id"]
    eventually(lambda: len(model.seen) == 3)
    assert [seen.body.count(b"s3cr3t") for seen in model.seen] == [4, 2, 2]
    gateway.stop()
    stored = stored_bytes(tmp_path)
    assert (b"In the background." in stored, b"s3cr3t" in stored) == (True, False)
    responses = start().client().responses
    eventually(lambda: responses.retrieve(id).error)
    assert "credential" in responses.retrieve(id).error.message
