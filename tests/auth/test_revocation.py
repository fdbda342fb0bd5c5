"""A key, grant or approver that is removed stops counting for runs that are already under way."""

from itertools import takewhile

import openai
import pytest

from tests.harness.agents import agent, ask, cast, tree
from tests.harness.approvals import APP, KEYS, OPS, OTHER, QUEUES, decide, pending, wait_for_result
from tests.harness.backend import Gate, eventually, streamed
from tests.harness.gateway import QUESTION, fold
from tests.harness.model import Say, call, calls, event
from tests.harness.shop import PICK, answer, held, order, refund, shop


def listed_tools(gateway):
    return gateway.http.get("/v1/tools", headers={"api-key": APP})


def may_use(gateway, model):
    return gateway.http.get(f"/v1/models/{model}", headers={"api-key": APP}).is_success


def with_app(**changes):
    return KEYS | {"app": KEYS["app"] | changes}


@pytest.mark.parametrize(
    ("keys", "first_call", "error", "words"),
    [
        ({"ops": KEYS["ops"]}, refund(), openai.AuthenticationError, "revoked"),
        (with_app(secret=APP + "2"), refund(), openai.AuthenticationError, "revoked"),
        (with_app(models=["another"]), refund(), openai.PermissionDeniedError, "may not use the model"),
    ],
    ids=["removed", "rotated", "model withdrawn"],
)
def test_a_run_ends_when_its_key_is_revoked_or_loses_the_model(
    serve, model, api, background, keys, first_call, error, words
):
    gateway = serve(shop(api), keys=KEYS)
    model.script(Say(calls=[first_call], pause=(gate := Gate())), calls(refund()), "Done.")
    asked = background(answer, gateway, key=APP)
    eventually(lambda: model.seen)
    gateway.edit_config(keys=keys)
    eventually(lambda: not may_use(gateway, "m"))
    gate.open()
    with pytest.raises(error, match=words):
        asked.result()
    assert (api.sent("POST"), len(model.seen)) == ([], 1)


def test_an_answer_under_way_with_the_clients_calls_outlasts_a_rotation(serve, model, background):
    gateway = serve(keys=KEYS)
    model.script(Say(calls=[call("pick_colour")], pause=(gate := Gate())))
    asked = background(answer, gateway, key=APP, tools=[PICK])
    eventually(lambda: model.seen)
    gateway.edit_config(keys=with_app(secret=APP + "2"))
    eventually(lambda: not may_use(gateway, "m"))
    gate.open()
    assert asked.result()["finish"] == "tool_calls"


@pytest.mark.parametrize("grants", [{"tools": ["get_order"]}, {"models": ["boss"]}, {"models": ["clerk"]}], ids=str)
def test_a_withdrawn_grant_stops_a_sub_agent_before_its_write(serve, model, api, background, grants):
    api.on("GET /order", held(gate := Gate(), {}))
    agents = {"boss": agent("boss", tools=["*"], agents=["clerk"]), "clerk": agent("clerk", tools=["*"])}
    gateway = serve(shop(api), agents=agents, keys=KEYS)
    cast(model, boss=[calls(ask("clerk")), "Done."], clerk=[calls(order()), calls(refund()), "No."])
    asked = background(answer, gateway, key=APP, model="boss")
    eventually(lambda: api.seen)
    gateway.edit_config(keys=with_app(**grants))
    eventually(lambda: "refund" not in listed_tools(gateway).text or not may_use(gateway, "m"))
    gate.open()
    if "tools" in grants:
        assert "clerk/refund: denied" in tree(asked.result())
    else:
        assert isinstance(asked.exception(), openai.PermissionDeniedError)
    assert not api.sent("POST")


def test_a_call_that_awaits_approval_is_denied_when_its_grant_is_withdrawn(serve, model, api, background):
    gateway = serve(shop(api, refund={"approval": ["ops"]}), keys=KEYS)
    model.script(calls(refund()), "Done.")
    asked = background(answer, gateway, key=APP)
    eventually(lambda: pending(gateway))
    gateway.edit_config(keys=with_app(tools=[]))
    assert (asked.result()["statuses"], api.seen) == (["denied"], [])


@pytest.mark.parametrize("rule", [["ops"], QUEUES], ids=["attached", "detached"])
def test_an_approved_call_is_not_sent_once_its_agent_is_withdrawn(serve, model, api, background, rule):
    agents = {"boss": agent("boss", agents=["clerk"]), "clerk": agent("clerk", tools=["*"])}
    gateway = serve(shop(api, refund={"approval": rule}), agents=agents, keys=KEYS)
    cast(model, boss=[calls(ask("clerk")), "Done."], clerk=[calls(refund()), "Asked."])
    asked = background(answer, gateway, key=APP, model="boss")
    (approval,) = eventually(lambda: pending(gateway))
    gateway.edit_config(keys=with_app(models=["boss"]))
    eventually(lambda: not may_use(gateway, "clerk"))
    decide(gateway, approval).raise_for_status()
    assert (wait_for_result(gateway, approval), api.seen) == ("denied", [])
    asked.exception()


def test_a_run_under_way_follows_a_new_approval_rule_and_then_new_approvers(serve, model, api, background):
    gateway = serve(shop(api), keys=KEYS)
    model.script(Say(calls=[refund()], pause=(gate := Gate())), "Done.")
    asked = background(answer, gateway, key=APP)
    eventually(lambda: model.seen)
    gateway.edit_config(shop(api, refund={"approval": ["ops"]}))
    eventually(lambda: "approv" in listed_tools(gateway).text)
    gate.open()

    (approval,) = eventually(lambda: pending(gateway, OPS))
    gateway.edit_config(shop(api, refund={"approval": ["other"]}))
    eventually(lambda: pending(gateway, OTHER))
    assert (decide(gateway, approval, OPS).status_code, api.seen) == (404, [])
    assert decide(gateway, approval, OTHER).is_success
    assert asked.result()["statuses"] == ["ok"]


def test_a_read_that_comes_to_need_approval_while_the_model_streams_is_held(serve, model, api):
    def sent(**delta):
        return event({"choices": [{"index": 0, "delta": delta}]})

    gateway, before, after = serve(shop(api), keys=KEYS), Gate(), Gate()
    reads = b"".join(sent(tool_calls=[order(id) | {"index": at}]) for at, id in enumerate("AB"))
    model.script(streamed(sent(content="1"), before, reads + sent(content="2"), after, b"data: [DONE]\n\n"), "Done.")
    stream = gateway.client(APP).chat.completions.create(model="m", messages=QUESTION, stream=True)
    gateway.edit_config(shop(api, order={"approval": QUEUES}))
    eventually(lambda: "approv" in listed_tools(gateway).text)
    before.open()
    chunks = list(takewhile(lambda chunk: chunk.choices[0].delta.content != "2", stream))
    after.open()
    assert [entry["status"] for entry in fold([*chunks, *stream])["ran"]] == ["queued", "queued"]
    assert not api.seen
