"""Sub-agents: what they are given, what they share, and what the client sees of them."""

import asyncio
import itertools
import json
from contextlib import closing

import openai
import pytest
from aiohttp import web

from tests.harness.agents import agent, ask, cast, names_offered, results_in, tree
from tests.harness.apis import MODELS
from tests.harness.approvals import APP, KEYS, OTHER, trail
from tests.harness.backend import Gate, eventually
from tests.harness.gateway import QUESTION, service, tool
from tests.harness.intents import AGENTS, Intent
from tests.harness.model import Say, call, calls
from tests.harness.shop import answer, both_ways, held, order, refund, shop
from tests.harness.simulation import configure, simulate

TEAM = {
    "boss": agent("boss", tools=["get_*"], agents=["billing", "lookup"]),
    "billing": agent("billing", tools=["*"], agents=["lookup"], description="Use for refunds."),
    "lookup": agent("lookup", tools=["*", "!refund"]),
}


@both_ways
def test_the_client_gets_the_coordinators_text_and_everyones_calls_and_usage(serve, model, api, stream):
    gateway = serve(shop(api), agents=TEAM, keys=KEYS)
    asked = cast(
        model,
        boss=[calls(ask("billing", "Refund A."), text="One moment."), "Refunded."],
        billing=[calls(ask("lookup", "Find A."), text="Hidden."), calls(refund()), "Refund 1 is made."],
        lookup=[calls(order()), "A is broken."],
    )
    got = answer(gateway, stream, key=APP, model="boss", temperature=0.5)
    assert got["text"] == "One moment.\n\nRefunded."
    assert tree(got) == ["billing: ok", "billing/lookup: ok", "billing/lookup/get_order: ok", "billing/refund: ok"]
    assert got["usage"]["total_tokens"] == 15 * 7
    first = asked["billing"][0]
    assert first["messages"] == [{"role": "system", "content": "billing"}, {"role": "user", "content": "Refund A."}]
    assert "temperature" not in first
    assert results_in(asked["boss"][-1]) == ["Refund 1 is made."]
    (offered,) = [each["function"] for each in asked["boss"][0]["tools"] if each["function"]["name"] == "billing"]
    assert (offered["description"], list(offered["parameters"]["properties"])) == ("Use for refunds.", ["task"])
    (entry,) = trail(gateway, kind="write")
    assert (entry["tool"], entry["key"], entry["status"]) == ("refund", "app", "ok")


def test_an_agent_gets_only_what_the_caller_is_granted_at_every_depth(serve, model, api):
    keys = {"app": {"secret": APP, "tools": ["*"], "read_only": True, "models": ["boss", "billing"]}}
    gateway = serve(shop(api), agents=TEAM, keys=keys)
    asked = cast(
        model, boss=[calls(ask("billing"), ask("lookup")), "No."], billing=[calls(refund(), ask("lookup")), "No."]
    )
    got = answer(gateway, key=APP, model="boss")
    assert tree(got) == ["billing: ok", "billing/lookup: invalid", "billing/refund: invalid", "lookup: invalid"]
    assert names_offered(asked["boss"][0]) == ["get_order", "billing"]
    assert names_offered(asked["billing"][0]) == ["get_order"]
    assert not api.seen

    asked = cast(model, boss=[calls(ask("billing")), "No."], billing=["No."])
    gateway.ask(APP, model="boss", extra_body={"server_tools": ["billing"]})
    assert [names_offered(asked[name][0]) for name in ("boss", "billing")] == [["billing"], ["get_order"]]


def test_sub_agents_run_in_parallel(serve, model, api, background):
    """All twelve calls are open at once, and two branches run to their ends while the third is held."""
    gates = {name: Gate() for name in "abc"}
    tools = {f"{name}{n}": tool(f"GET /{name}/{n}") for name in gates for n in range(4)}
    api.on("*", lambda seen: held(gates[seen.path[1]], {}))
    agents = {name: agent(name, tools=[f"{name}*"]) for name in gates} | {"boss": agent("boss", agents=list(gates))}
    gateway = serve(service(api, tools), agents=agents, loop={"max_parallel": 12})
    parts = {name: [calls(*(call(f"{name}{n}") for n in range(4))), name.upper()] for name in gates}
    asked = cast(model, boss=[calls(*map(ask, gates)), "Done."], **parts)
    asking = background(answer, gateway, model="boss")
    eventually(lambda: len(api.seen) == 12)
    gates["b"].open(), gates["c"].open()
    eventually(lambda: len(asked["b"]) == len(asked["c"]) == 2)
    assert len(asked["a"]) == len(asked["boss"]) == 1
    gates["a"].open()
    assert asking.result()["statuses"] == ["ok"] * 15
    assert results_in(asked["boss"][-1]) == ["A", "B", "C"]


def test_sub_agents_take_no_parallel_slot_and_share_max_calls(serve, model, api):
    boss = TEAM["boss"] | {"loop": {"max_parallel": 1, "max_calls": 8}}
    gateway = serve(shop(api, sequential=True, name="toolway"), agents=TEAM | {"boss": boss})
    reads = [calls(order("A"), order("B")), calls(order("C"), order("D")), calls(order("E")), "Done."]
    cast(
        model,
        boss=[calls(ask("billing"), ask("lookup"), order()), "Done."],
        billing=[calls(ask("lookup")), "Done."],
        lookup=reads,
    )
    for stream in (False, True):
        api.seen.clear()
        got = answer(gateway, stream, model="boss")
        assert (got["text"], got["statuses"].count("ok"), len(api.seen)) == ("Done.", 8, 5)
        assert set(got["statuses"]) <= {"ok", "limited"}


def test_the_coordinators_timeout_ends_its_sub_agents_too(tmp_path):
    async def scenario(world):
        made = await world.replica().send(Intent("ann", model="desk"))  # a round takes a second
        await asyncio.sleep(60)
        assert (made.status, len(world.model_requests), world.writes) == (504, 3, [])
        assert "timeout of 1.5s" in made.error["message"]

    simulate(configure(tmp_path, agents=AGENTS | {"desk": AGENTS["desk"] | {"loop": {"timeout": "1.5s"}}}), scenario)


def test_parallel_rounds_are_each_reserved_and_settled(serve, model, api, background):
    keys = {
        "app": {"secret": APP, "tools": ["*"], "limits": {"tokens": "100000/day"}},
        "small": {"secret": OTHER, "tools": ["*"], "limits": {"tokens": "5000/day"}},
    }
    gateway = serve(shop(api), agents=TEAM, keys=keys)

    def left(key):
        reply = gateway.client(key).chat.completions.with_raw_response.create(
            model="m", messages=QUESTION, max_tokens=1
        )
        return int(reply.headers["x-ratelimit-remaining-tokens"])

    both, usage = Gate(), {"prompt_tokens": 1000, "completion_tokens": 0, "total_tokens": 1000}
    part = [Say(calls=[order()], usage=usage, pause=both), Say("Done.", usage=usage)]
    asked = cast(model, boss=[calls(ask("billing"), ask("lookup")), "Done."], billing=part, lookup=part, other=["Hi."])
    before = left(APP)
    asking = background(answer, gateway, key=APP, model="boss")
    eventually(lambda: asked["billing"] and asked["lookup"])
    both.open()
    assert asking.result()["usage"]["total_tokens"] == 4030
    assert before - left(APP) == 4030 + 15

    # The coordinator reserves nearly all, which must be freed for its sub-agents; and they can use the limit up.
    assert answer(gateway, key=OTHER, model="boss", max_tokens=400)["text"] == "Done."
    with pytest.raises(openai.RateLimitError):
        gateway.ask(OTHER, model="boss")


def test_a_sub_agent_that_cannot_answer_fails_alone_unless_it_has_written(serve, model, api):
    gateway = serve(shop(api), agents=TEAM)
    broken = web.json_response({"error": {"message": "Too long."}}, status=400)
    tasks = calls(ask("billing"), ask("lookup"), call("lookup", task=" "), call("lookup", task="Find it.", id="A"))
    asked = cast(
        model, boss=[tasks, "Partly."], billing=[calls(order()), broken], lookup=[Say("Half", finish="length")]
    )
    got = answer(gateway, model="boss")
    assert tree(got) == ["billing: failed", "billing/get_order: ok", "lookup: invalid", "lookup: invalid", "lookup: ok"]
    assert "Too long." in results_in(asked["boss"][-1])[0] and "cut short" in results_in(asked["boss"][-1])[1]

    cast(model, boss=[calls(ask("billing")), "Done."], billing=[calls(refund()), broken])
    with pytest.raises(openai.APIStatusError) as failure:
        gateway.ask(model="boss", user="ann")
    assert failure.value.status_code == 424
    cast(model, boss=[calls(ask("billing")), "Done."], billing=[calls(refund("again")), "Made."])
    assert tree(answer(gateway, model="boss", user="ann")) == ["billing: ok", "billing/refund: ok, replayed"]
    assert [json.loads(seen.body) for seen in api.sent("POST")] == [{"why": "broken"}]


def test_sub_agents_stay_on_offer_among_many_tools(serve, model, api):
    tools = {f"get_{n}": tool(f"GET /{n}") for n in range(6)}
    gateway = serve(service(api, tools), agents=TEAM, loop={"max_tools": 3})
    asked = cast(model, boss=[calls(ask("billing")), "Done."], billing=["Done."])
    gateway.ask(model="boss")
    assert {"search_tools", "billing", "lookup"} <= set(names_offered(asked["boss"][0]))
    assert {"search_tools", "lookup"} <= set(names_offered(asked["billing"][0]))


@pytest.mark.parametrize("upstream", MODELS)
def test_an_agent_serves_every_client_api_from_every_upstream_api(serve, api, upstream):
    with closing(MODELS[upstream]()) as model:
        agents = TEAM | {"boss": TEAM["boss"] | {"instructions": "Lead well."}}
        gateway = serve(shop(api), agents=agents, upstreams=model.upstreams)
        own = "Answer in French."
        bodies = {
            "responses": {"instructions": own, "input": "Hello."},
            "messages": {"system": own, "messages": QUESTION, "max_tokens": 100},
        }
        for (path, body), stream in itertools.product(bodies.items(), (False, True)):
            model.seen.clear()
            model.script(calls(ask("lookup")), calls(order(), text="Hidden."), "Hidden.", "Found.")
            reply = gateway.http.post(f"/v1/{path}", json=body | {"model": "boss", "stream": stream}).text
            assert "Foun" in reply and "Hidd" not in reply and '"parent":"tw_' in reply
            assert '"output_tokens":20' in reply
            first = model.requests[0]
            read = json.dumps([first.pop("instructions", ""), first])  # a model reads that field first
            assert read.index("Lead well.") < read.index("French") and read.count("Lead well.") == 1
            assert b"French" not in model.seen[1].body
        assert model.refusals == []


def test_a_sub_agent_with_no_tools_can_call_nothing_and_its_prompt_file_is_reloaded(serve, model, tmp_path):
    (prompt := tmp_path / "prompt.md").write_text("writer")
    writer = agent("${file:../prompt.md}")
    gateway = serve(agents={"boss": agent("boss", agents=["writer"], loop={"max_calls": 2}), "writer": writer})
    asked = cast(model, boss=[calls(ask("writer")), "Done."], writer=[calls(order()), "A poem."], poet=["A song."])
    got = answer(gateway, model="boss")
    assert (tree(got), got["calls"]) == (["writer: ok", "writer/get_order: invalid"], [])
    assert [request.keys() & {"tools", "tool_choice"} for request in asked["writer"]] == [set(), set()]
    prompt.write_text("poet")
    eventually(lambda: answer(gateway, model="writer")["text"] == "A song.")
