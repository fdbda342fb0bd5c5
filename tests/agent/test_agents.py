"""An agent in the config: how a client uses it as a model, and what `check` refuses."""

import openai
import pytest

from gateway.api.compiled_config import check
from gateway.config.settings import ConfigError
from tests.harness.agents import agent, names_offered
from tests.harness.approvals import APP, OTHER
from tests.harness.gateway import QUESTION, service, tool, write_config
from tests.harness.model import calls
from tests.harness.shop import answer, order, shop


def test_an_agent_is_a_model_with_its_own_instructions_tools_and_loop(serve, model, api, tmp_path):
    (tmp_path / "prompt.md").write_text("Be brief. {braces} and ${NOT_FILLED} stay.\n")
    clerk = {"model": "smart", "instructions": "${file:../prompt.md}", "tools": ["get_*"], "loop": {"max_rounds": 3}}
    keys = {
        "app": {"secret": APP, "tools": ["*"], "models": ["clerk"], "offer": "on_request"},
        "tight": {"secret": OTHER, "tools": ["*"], "loop": {"max_rounds": 2}},
    }
    gateway = serve(shop(api), models={"smart": "up/big"}, agents={"clerk": clerk}, keys=keys, loop={"max_rounds": 1})
    model.script(lambda seen: "Done." if seen.json.get("tool_choice") == "none" else calls(order()))
    own = {"role": "system", "content": "Answer in French."}
    assert answer(gateway, key=APP, model="clerk", messages=[own, *QUESTION])["statuses"] == ["ok", "ok"]
    first = model.requests[0]
    assert first["messages"] == [
        {"role": "system", "content": "Be brief. {braces} and ${NOT_FILLED} stay."},
        own,
        *QUESTION,
    ]
    assert (first["model"], names_offered(first)) == ("big", ["get_order"])
    assert answer(gateway, key=OTHER, model="clerk")["statuses"] == ["ok"]  # an agent cannot raise a key's bound

    assert [each.id for each in gateway.client(APP).models.list()] == ["clerk"]
    assert gateway.client(APP).models.retrieve("clerk").id == "clerk"
    with pytest.raises(openai.PermissionDeniedError):
        gateway.ask(APP, model="smart")
    with pytest.raises(openai.BadRequestError, match="is an agent"):
        gateway.client(APP).embeddings.create(model="clerk", input="text")


@pytest.mark.parametrize(
    ("agents", "problem"),
    [
        ({"a": {"agents": ["b"]}, "b": {"agents": ["c"]}, "c": {"agents": ["a"]}}, "cycle: a -> b -> c -> a"),
        ({"a": {"agents": ["a"]}}, "cycle: a -> a"),
        ({f"a{n}": {"agents": [f"a{n + 1}"] * (n < 8)} for n in range(9)}, "more than 8 agents"),
        ({"smart": {}}, "already used in `models`"),
        ({"refund": {}}, "already used for a tool"),
        ({"a": {"model": "b"}, "b": {}}, "names an agent, not a model"),
        ({"a": {"model": "smrat"}}, "names no model.*smart"),
        ({"a": {"agents": ["biling"]}, "billing": {}}, "names no agent.*billing"),
        ({"a b": {}}, "ASCII letters"),
        ({"a": {"instructions": "${file:gone.md}"}}, "gone.md cannot be read"),
        ({"a": {"instructions": "Use ${SHOP_TOKEN}."}}, "would show the model a secret"),
    ],
)
def test_check_refuses_a_faulty_agent(api, tmp_path, monkeypatch, agents, problem):
    monkeypatch.setenv("SHOP_TOKEN", "sk-0123456789abcdef")
    config = {"upstreams": {"up": {"base_url": api.url}}, "models": {"smart": "up/big"}}
    config["agents"] = {name: {"model": "smart"} | fields for name, fields in agents.items()}
    with pytest.raises(ConfigError, match=problem) as refusal:
        check(write_config(tmp_path, config, [shop(api)]))
    assert [each.file.name for each in refusal.value.problems].count("gateway.yaml") == 1


def test_check_refuses_an_agent_whose_timeout_would_detach_a_call_that_needs_the_callers_token(api, tmp_path):
    needs = {
        "headers": {"Authorization": "Bearer {caller.headers.x-who}"},
        "approval": {"by": "caller", "timeout": "5m"},
    }
    services = [service(api, {"pay": tool("POST /pay", **needs)})]
    hasty = agent("boss", loop={"timeout": "1m"})
    config = {
        "upstreams": {"up": {"base_url": api.url}},
        "agents": {"boss": hasty, "till": agent("till", tools=["pay"])},
    }
    check(write_config(tmp_path, config, services))
    hasty["agents"] = ["till"]
    with pytest.raises(ConfigError, match="cannot be detached"):
        check(write_config(tmp_path, config, services))
