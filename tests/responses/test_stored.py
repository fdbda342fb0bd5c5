"""Stored responses: continuing from them, reading them, and who may."""

from contextlib import closing

import openai
import pytest

from tests.harness.issuer import Issuer
from tests.harness.model import call, calls
from tests.harness.responses import PICK, output_for, post, respond, said, user
from tests.harness.shop import order, refund, shop

OURS, THEIRS = "o" * 20, "t" * 20
KEYS = {"ours": {"secret": OURS, "tools": "*"}, "theirs": {"secret": THEIRS, "tools": "*"}}


@pytest.mark.parametrize(("upstream", "stream"), [("chat", False), ("responses", True), ("anthropic", True)])
def test_a_chain_brings_input_output_and_results_but_no_instructions(start, api, model, stream):
    one, other = (start(shop(api), memory={"ttl": "0s"}) for _ in range(2))
    model.script(calls(order()), "Shipped.", calls(refund(), call("pick_colour")), calls(refund()), "Done.")
    first = respond(one, "Where?", instructions="Be brief.", stream=stream)
    second = respond(other, "Refund.", previous_response_id=first["id"], tools=[PICK], stream=stream)
    (asked,) = [item for item in second["output"] if item["type"] == "function_call"]
    third = respond(one, [output_for(asked, "red")], previous_response_id=second["id"], tools=[PICK], stream=stream)
    assert (said(third), third["output"][0]["call_status"], len(api.sent("POST"))) == (["Done."], "duplicate", 1)
    assert model.heard(3) == [
        ("user", "Where?"),
        ("call", "get_order", {"id": "A"}),
        ("result", '{"order": "A"}'),
        ("assistant", "Shipped."),
        ("user", "Refund."),
        ("call", "refund", {"why": "broken"}),
        ("call", "pick_colour", {}),
        ("result", '{"refund": 1}'),
        ("result", "red"),
    ]
    assert "instructions" not in model.requests[3]
    assert other.http.get(f"/v1/responses/{third['id']}").json() == third


def test_references_and_echoed_items_lead_to_the_results_unless_the_answer_was_changed(start, api, model):
    gateway = start(shop(api))
    model.script(calls(order()), "Shipped.")
    made, message = respond(gateway, "Where?")["output"]
    changed = message | {"content": [{"type": "output_text", "text": "Lost."}]}
    references = [{"type": "item_reference", "id": item["id"]} for item in (made, made, message)]
    for answer, results in ((references, 1), ([{"id": message["id"]}], 1), ([message], 1), ([changed], 0)):
        respond(gateway, [user("Where?"), *answer, user("Sure?")])
        assert len(model.results()) == results
        assert [entry for entry in model.heard() if entry[0] == "assistant"] == [
            ("assistant", "Shipped." if results else "Lost.")
        ]


def test_nobody_else_can_refer_to_a_responses_items(start):
    """tests/auth/test_access.py checks the routes that take a response's own id."""
    gateway = start(keys=KEYS)
    reference = [{"id": respond(gateway, key=OURS, user="ann")["output"][0]["id"]}, user("And?")]
    for key, name, status in ((THEIRS, None, 404), (THEIRS, "ann", 404), (OURS, "bob", 404), (OURS, None, 200)):
        assert post(gateway, reference, key=key, user=name).status_code == status


def test_a_deleted_unstored_or_unknown_response_is_not_found(start):
    gateway = start()
    responses, deleted = gateway.client().responses, respond(gateway)["id"]
    responses.delete(deleted)
    for id in (deleted, respond(gateway, store=False)["id"], "resp_1"):
        with pytest.raises(openai.NotFoundError):
            responses.retrieve(id)


def test_listed_input_can_be_sent_again_whole_or_by_reference(start, api, model):
    gateway = start(shop(api))
    responses = gateway.client().responses
    model.script(calls(order()), "Shipped.")
    first = respond(gateway, [user("Hello."), {"role": "assistant", "content": "Hello."}, user("Where?")])
    listed = [item.to_dict() for item in responses.input_items.list(first["id"], order="asc")]
    for earlier in (listed, [{"id": item["id"]} for item in listed]):
        second = respond(gateway, [*earlier, first["output"][-1], user("Sure?")])
        assert model.results() == ['{"order": "A"}']
        assert [item.to_dict() for item in responses.input_items.list(second["id"], order="asc")][:3] == listed


def test_a_long_chain_is_read_whole_and_in_order_or_not_at_all(start, model):
    gateway, ids = start(), [None]
    for turn in range(70):
        model.script(f"a{turn}")
        ids.append(post(gateway, f"q{turn}", previous_response_id=ids[-1]).json()["id"])
    spoken = [f"{who}{turn}" for turn in range(70) for who in "qa"][:-1]
    assert [text for _, text in model.heard()] == spoken
    responses = gateway.client().responses
    assert [item.content[0].text for item in responses.input_items.list(ids[-1], limit=60)] == spoken[::-1]
    responses.delete(ids[3])
    reply = post(gateway, previous_response_id=ids[-1])
    assert (reply.status_code, reply.json()["error"]["code"]) == (404, "previous_response_not_found")
    assert len(model.seen) == 70


def test_a_follow_up_whose_response_was_evicted_writes_nothing(start, api, model, tmp_path):
    gateway = start(shop(api), store={"url": f"sqlite:///{tmp_path}/small.db", "max_content": "100KB"})
    model.script(calls(refund(), call("pick_colour")), "x" * 20_000)
    first = respond(gateway, tools=[PICK])
    for _ in range(8):
        respond(gateway)
    model.script(calls(refund()), "Done.")
    result = output_for(first["output"][-1], "red")
    assert post(gateway, [result], previous_response_id=first["id"], tools=[PICK]).status_code == 404
    respond(gateway, [user("Where is my order?"), *first["output"], result], tools=[PICK])
    assert len(api.sent("POST")) == 1


@pytest.mark.parametrize("background", [False, True])
def test_a_deleted_responses_results_leave_memory_and_its_write_is_not_repeated(start, api, model, background):
    gateway = start(shop(api))
    for last in ("Refunded.", calls(call("pick_colour"))):
        model.script(calls(refund()), last, "Hello.")
        first = respond(gateway, user="ann", tools=[PICK], stream=True, background=background)
        item = first["output"][-1] | {"id": None}  # so that only memory can find its run
        history = [user("Where is my order?"), item, output_for(item, "red") if "call_id" in item else user("Thanks.")]
        respond(gateway, history, user="ann", tools=[PICK])
        assert "refund" in model.results()[0]
        gateway.client().responses.delete(first["id"])
        respond(gateway, history, user="ann", tools=[PICK])
        assert model.results() in ([], ["red"])
    model.script(calls(refund()), "Done.")
    assert respond(gateway, history, user="ann", tools=[PICK])["output"][0]["call_status"] == "denied"


def test_a_replay_has_the_same_id(start, api, model):
    gateway = start(shop(api))
    model.script(calls(refund()), "Done.")
    first, again = (respond(gateway, stream=stream, headers={"idempotency-key": "k"}) for stream in (False, True))
    assert (again["id"], again["output"][0]["replayed"], len(api.sent("POST"))) == (first["id"], True, 1)


def test_a_verified_persons_response_is_theirs_alone(start):
    with closing(Issuer()) as issuer:
        gateway = start(issuers={"corp": issuer.config()}, teams={"all": {"groups": ["*"]}}, keys=KEYS)

        def through_app(who):
            return {"key": OURS, "headers": {"x-toolway-user-token": issuer.token(who)}}

        others = [
            {"key": issuer.token("bob")},
            through_app("bob"),
            {"key": OURS, "user": "ann@example.com"},
            {"key": OURS},
        ]
        for ann in (lambda: {"key": issuer.token("ann")}, lambda: through_app("ann")):
            id = respond(gateway, **ann())["id"]
            statuses = [post(gateway, previous_response_id=id, **who).status_code for who in (ann(), *others)]
            assert statuses == [200, 404, 404, 404, 404]


def test_references_to_nothing_are_refused_without_looking_each_up(start, redis_server):
    gateway = start(store=redis_server.url)
    assert post(gateway, [{"id": f"msg_tw{n:024}0"} for n in range(20000)]).json()["error"]["code"] == "item_not_found"
    assert redis_server.round_trips() < 50
