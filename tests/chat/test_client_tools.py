"""Calls to the client's own tools. The follow-up request goes on with the run, repeats no write, and shows no
result of anyone else's.
"""

import itertools

import openai
import pytest
from aiohttp import web

from gateway.core.call_ids import provider_id
from gateway.memory.conversation import MAX_ANSWERS
from tests.harness.gateway import QUESTION
from tests.harness.model import call, calls
from tests.harness.shop import PICK, answer, both_ways, order, refund, shop

TOO_LONG = {"error": {"message": "Too long.", "code": "context_length_exceeded"}}
_serial = itertools.count()


def pick(id="call_0", **arguments):
    """A call to the client's tool, from a provider that numbers its calls from 0 in every response."""
    return call("pick_colour", **arguments) | {"id": id}


def refunds_then_picks(seen):
    """Refunds, with new arguments each time, unless the history shows a refund. Then it calls the client's tool."""
    made = [made["function"]["name"] for message in seen.json["messages"] for made in message.get("tool_calls", ())]
    if "refund" not in made:
        return calls(refund(f"wording {next(_serial)}"))
    return "Done." if "pick_colour" in made else calls(pick())


def with_results(got, rewrite=lambda id: id):
    """The messages that a client adds after an answer."""
    made = [call(made["name"], made["arguments"]) | {"id": rewrite(made["id"])} for made in got["calls"]]
    results = [{"role": "tool", "tool_call_id": each["id"], "content": "blue"} for each in made]
    return [{"role": "assistant", "content": None, "tool_calls": made}, *results]


def follow_up(gateway, got, stream=False, rewrite=lambda id: id, **fields):
    return answer(gateway, stream, tools=[PICK], messages=QUESTION + with_results(got, rewrite), **fields)


def with_one_id(id):
    return "call_1"


def with_new_id(id):
    return f"{next(_serial):024}x"


@both_ways
def test_a_clients_call_is_returned_and_its_tool_hides_the_server_tool_of_that_name(serve, model, api, stream):
    own = {"type": "function", "function": {"name": "refund", "description": "Mine."}}
    model.script(calls(order()), calls(made := refund(), call("pick_colour", "")))
    got = answer(serve(shop(api)), stream, tools=[own, PICK])
    returned, blank = got["calls"]
    assert got["finish"] == "tool_calls"
    assert returned | {"id": provider_id(returned["id"])} == {"id": made["id"], **made["function"]}
    assert blank["arguments"] == "{}"
    assert [tool for tool in model.requests[0]["tools"] if tool["function"]["name"] == "refund"] == [own]
    assert api.sent("POST") == []


@pytest.mark.parametrize(("store_url", "stream"), [("sqlite", False), ("redis", True)], indirect=["store_url"])
def test_a_mixed_round_is_whole_on_the_follow_up(serve, model, api, store_url, stream):
    first, second = (serve(shop(api), store=store_url, memory={"ttl": "0s"}) for _ in range(2))
    written, picked = refund(), pick()
    model.script(calls(order()), calls(picked, written), calls(refund()), "Done.")
    got = answer(first, stream, tools=[PICK])
    assert (got["finish"], got["statuses"]) == ("tool_calls", ["ok", "ok"])

    assert follow_up(second, got, stream)["statuses"] == ["duplicate"]
    assert model.requests[2]["messages"][3]["tool_calls"] == [picked, written]
    assert model.results(2) == ['{"order": "A"}', '{"refund": 1}', "blue"] and b"twc_" not in model.seen[2].body

    model.script(refunds_then_picks)
    assert follow_up(second, got, stream, user="someone else")["statuses"] == ["denied"]
    assert '{"order": "A"}' not in model.results() and len(api.sent("POST")) == 1


@both_ways
def test_equal_conversations_each_get_their_own_rounds(serve, model, api, stream):
    gateway = serve(shop(api))
    model.script(refunds_then_picks)
    started = [answer(gateway, stream, tools=[PICK]) for _ in range(2)]
    for number, got in enumerate(started, 1):
        assert follow_up(gateway, got, stream)["statuses"] == []
        assert model.results() == [f'{{"refund": {number}}}', "blue"]


@both_ways
def test_after_a_run_with_no_server_call_the_provider_gets_its_own_ids_and_writes_are_allowed(
    serve, model, api, stream
):
    gateway = serve(shop(api))
    model.script(calls(order(), pick()), calls(pick("functions.pick_colour:0")), calls(refund()), "Done.")
    answer(gateway, stream, tools=[PICK])
    got = answer(gateway, stream, tools=[PICK])
    assert follow_up(gateway, got, stream)["statuses"] == ["ok"]
    _, asked, result = model.requests[2]["messages"]
    assert asked["tool_calls"][0]["id"] == result["tool_call_id"] == "functions.pick_colour:0"

    model.script(calls(pick()))
    passed_through = follow_up(gateway, got, stream, extra_body={"server_tools": []})
    assert passed_through["calls"][0]["id"] == "call_0" and b"twc_" not in model.seen[-1].body


def test_a_replay_shows_the_same_ids(serve, model, api):
    gateway = serve(shop(api))
    model.script(calls(refund(), pick("a"), pick("b", shade="dark")))
    tries = [answer(gateway, stream, tools=[PICK], extra_headers={"idempotency-key": "k"}) for stream in (1, 0, 1)]
    assert tries[0]["calls"] == tries[1]["calls"] == tries[2]["calls"] and len(model.seen) == 1
    model.script("Done.")
    follow_up(gateway, tries[2])
    assert model.results() == ['{"refund": 1}', "blue", "blue"]


@both_ways
def test_when_the_stored_rounds_are_gone_writes_are_denied_until_the_next_user_message(
    serve, model, api, tmp_path, stream
):
    gateway, emptied = serve(shop(api)), serve(shop(api), store=f"sqlite:///{tmp_path}/empty.db")
    model.script(calls(pick(), refund()), calls(order(), refund("again")), "I cannot tell.")
    got = answer(gateway, stream, tools=[PICK])
    assert follow_up(emptied, got, stream)["statuses"] == ["ok", "denied"] and len(api.sent("POST")) == 1

    model.script(calls(refund("again")), "Done.")
    messages = [*QUESTION, *with_results(got), {"role": "user", "content": "Do it again."}]
    assert answer(emptied, stream, tools=[PICK], messages=messages)["statuses"] == ["ok"]


@pytest.mark.parametrize("rewrite", [with_one_id, with_new_id])
def test_rewritten_ids_restore_rounds_only_for_a_named_users_only_run(serve, model, api, rewrite):
    gateway = serve(shop(api))
    model.script(refunds_then_picks)
    for writes, (user, restored) in enumerate([("ann", True), ("ann", False), ("", False)], 1):
        got = follow_up(gateway, answer(gateway, tools=[PICK], user=user), rewrite=rewrite, user=user)
        assert got["statuses"] == ([] if restored else ["denied"]) and len(api.sent("POST")) == writes
        assert any('{"refund"' in result for result in model.results()) == restored


def test_rewritten_ids_in_an_altered_history_repeat_no_write(serve, model, api):
    gateway = serve(shop(api))
    model.script(refunds_then_picks)
    earlier = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hello."}]
    got = answer(gateway, tools=[PICK], messages=earlier + QUESTION, user="ann")
    got["calls"][0]["arguments"] = '{"filled_in": "by the framework"}'
    assert follow_up(gateway, got, rewrite=with_new_id, user="ann")["statuses"] == ["denied"]


def test_each_step_gets_its_own_round_under_changing_instructions(serve, model, api):
    gateway, messages = serve(shop(api)), list(QUESTION)
    picked = pick(amount=1.0)
    model.script(calls(order("A"), picked), calls(order("B"), picked), calls(picked), "Done.")
    for second in range(4):
        instructions = {"role": "system", "content": f"It is {second} s past noon."}
        answer(gateway, messages=[instructions, *messages], tools=[PICK], user="ann")
        messages += with_results({"calls": [{"id": "call_0", "name": "pick_colour", "arguments": '{"amount":1}'}]})
    assert model.results() == ['{"order": "A"}', "blue", '{"order": "B"}', "blue", "blue"]


def test_calls_may_come_back_split_dropped_or_with_their_ids_cut(serve, model, api):
    gateway = serve(shop(api))
    model.script(calls(refund(), *(pick(f"call_{'0' * 30}{n}", shade=n) for n in range(3))), "Done.")
    first, _, third = answer(gateway, tools=[PICK])["calls"]
    parts = with_results({"calls": [third]}) + with_results({"calls": [first]}, lambda id: id[:40])
    answer(gateway, tools=[PICK], messages=QUESTION + parts)
    _, asked, *results = model.requests[-1]["messages"]
    assert sorted(made["id"] for made in asked["tool_calls"]) == sorted(result["tool_call_id"] for result in results)
    assert model.results() == ['{"refund": 1}', "blue", "blue"]


@both_ways
def test_legacy_functions_get_one_call_and_the_follow_up_has_the_whole_round(serve, model, api, stream):
    gateway = serve(shop(api))
    model.script(calls(order(), call("pick_colour", shade="dark"), call("pick_colour", shade="light")), "Blue.")
    got = gateway.ask(stream=stream, functions=[PICK["function"]], function_call="auto")
    if stream:
        pieces = [chunk.choices[0].delta.function_call for chunk in got if chunk.choices[0].delta.function_call]
        made = pieces[0].to_dict() | {"arguments": "".join(piece.arguments for piece in pieces)}
    else:
        made = got.choices[0].message.function_call.to_dict()
    assert (made["name"], made["arguments"]) == ("pick_colour", '{"shade": "dark"}')
    assert (got[-1] if stream else got).choices[0].finish_reason == "function_call"

    result = {"role": "function", "name": "pick_colour", "content": "blue"}
    gateway.ask(
        functions=[PICK["function"]], messages=[*QUESTION, {"role": "assistant", "function_call": made}, result]
    )
    _, asked, *results = model.requests[-1]["messages"]
    assert [made["id"] for made in asked["tool_calls"]] == [result["tool_call_id"] for result in results]
    assert model.results() == ['{"order": "A"}', "blue"]


@both_ways
def test_a_legacy_function_call_brings_back_its_rounds_only_if_it_is_echoed_whole(serve, model, api, stream):
    gateway, functions = serve(shop(api)), [PICK["function"]]
    model.script(refunds_then_picks)
    result = {"role": "function", "name": "pick_colour", "content": "blue"}
    if stream:
        with gateway.client().chat.completions.stream(model="m", messages=QUESTION, functions=functions) as events:
            asked = events.get_final_completion().choices[0].message
    else:
        asked = gateway.ask(functions=functions).choices[0].message
    gateway.ask(messages=[*QUESTION, asked, result])
    assert model.results() == ['{"refund": 1}', "blue"] and b"twc_" not in model.seen[-1].body

    rebuilt = {"role": "assistant", "function_call": {"name": "pick_colour", "arguments": "{}"}}
    assert answer(gateway, messages=[*QUESTION, rebuilt, result], functions=functions)["statuses"] == ["denied"]
    assert len(api.sent("POST")) == 1 and '{"refund": 1}' not in model.results()


def test_a_refused_follow_up_loses_long_results_but_never_its_write(serve, model, api):
    gateway = serve(shop(api))
    api.on("POST /refund", web.Response(text="x" * 10_000))
    model.script(refunds_then_picks)
    got = answer(gateway, tools=[PICK])

    def fitting(size):
        return lambda seen: web.json_response(TOO_LONG, status=400) if len(seen.body) > size else "Done."

    model.script(fitting(5000))
    assert follow_up(gateway, got)["text"] == "Done."
    assert model.results()[0].startswith("xxx") and "not kept" in model.results()[0]
    model.script(fitting(0))
    with pytest.raises(openai.BadRequestError, match="Too long"):
        follow_up(gateway, got)
    assert len(model.results()) == 2 and len(api.sent("POST")) == 1


def test_evicted_rounds_repeat_no_write_with_our_ids_or_without(serve, model, api, store_url):
    gateway = serve(shop(api, order={"max_result": "1MB"}), store={"url": store_url, "max_content": "1MB"})
    api.on("GET /order", lambda seen: web.Response(text="x" * 200_000))
    model.script(refunds_then_picks)
    got = answer(gateway, tools=[PICK], user="ann")
    for number in range(8):
        model.script(calls(order()), "Shipped.")
        gateway.ask(user=f"user {number}")
    model.script(refunds_then_picks)
    for rewrite in (str, with_new_id):
        assert follow_up(gateway, got, rewrite=rewrite, user="ann")["statuses"] == ["denied"]
    assert len(api.sent("POST")) == 1


@pytest.mark.parametrize(("rewrite", "statuses"), [(str, []), (with_new_id, ["denied"])])
def test_a_write_is_not_forgotten_many_steps_later(serve, model, api, rewrite, statuses):
    gateway = serve(shop(api))
    model.script(refunds_then_picks)
    first = with_results(answer(gateway, tools=[PICK], user="ann"), rewrite)
    later = with_results({"calls": [{"id": "call_0", "name": "look_around", "arguments": "{}"}]}) * MAX_ANSWERS
    assert answer(gateway, tools=[PICK], messages=QUESTION + first + later, user="ann")["statuses"] == statuses


def test_repeated_ids_restore_their_rounds_once(serve, model, api):
    gateway = serve(shop(api))
    model.script(calls(order("A"), pick()), calls(order("B"), pick()), "Done.")
    steps = [message for _ in range(2) for message in with_results(answer(gateway, tools=[PICK]))]
    answer(gateway, tools=[PICK], messages=QUESTION + steps * 10)
    assert [result for result in model.results() if result != "blue"] == ['{"order": "A"}', '{"order": "B"}']
