"""Which of its tools' images a model is sent."""

import base64
import itertools
import json
import re
from contextlib import closing

import pytest
from aiohttp import web

from tests.harness.apis import MODELS
from tests.harness.gateway import QUESTION, service, tool
from tests.harness.model import Say, call, calls

LOOP = {"max_rounds": 60, "max_calls": 150}


@pytest.fixture
def screen(api):
    """A service whose nth screenshot ends in the byte n."""
    numbers = itertools.count(1)
    api.on("GET /screen", lambda _: web.Response(body=b"\x89PNG\r\n\x1a\n" + bytes([0] * 999 + [next(numbers)])))
    return service(api, {"look": tool("GET /screen", dedupe=False)}, sequential=True)


def numbers_shown(model):
    shown = (re.findall(rb"iVBORw0KGg[A-Za-z0-9+/=]*", seen.body) for seen in model.seen)
    return [[base64.b64decode(png)[-1] for png in pngs] for pngs in shown]


@pytest.mark.parametrize("name", MODELS)
def test_old_screenshots_are_dropped_four_at_a_time_and_stay_dropped_in_the_next_turn(serve, screen, name):
    with closing(MODELS[name]()) as model:
        gateway = serve(screen, loop=LOOP, upstreams=model.upstreams)
        model.script(
            *(calls(call("look")) for _ in range(9)), "Done.", *(calls(call("look")) for _ in range(3)), "Yes."
        )
        gateway.ask(user="ada")
        gateway.ask(user="ada", messages=[*QUESTION, {"role": "assistant", "content": "Done."}, *QUESTION])
    assert model.refusals == []
    first_and_last = [(shown[0], shown[-1]) for shown in numbers_shown(model)[1:]]
    assert first_and_last == [(1, n) for n in range(1, 7)] + [(5, n) for n in (7, 8, 9, 9, 10)] + [(9, 11), (9, 12)]
    # Between removals, a request only adds to the one before, which is what a prompt cache needs.
    heard = [json.dumps(model.heard(number))[:-1] for number in range(len(model.seen))]
    assert [n for n in range(1, len(heard)) if not heard[n].startswith(heard[n - 1])] == [7, 12]


def test_the_model_sees_every_image_once(serve, model, screen):
    model.script(calls(*(call("look") for _ in range(4))), calls(call("look")), "Done.")
    serve(screen, loop={"max_images": 2}).ask()
    assert numbers_shown(model) == [[], [1, 2, 3, 4], [5]]
    assert "only the latest images are kept" in model.results()[0]


def test_an_agent_has_its_own_max_images(serve, model, screen):
    model.script(calls(call("look")), calls(call("look")), "Done.")
    serve(screen, agents={"viewer": {"model": "m", "tools": ["look"], "loop": {"max_images": 1}}}).ask(model="viewer")
    assert numbers_shown(model) == [[], [1], [2]]


def test_thinking_that_is_bound_to_the_prompt_survives_removals(serve, screen):
    with closing(MODELS["anthropic"]()) as model:
        gateway = serve(screen, loop=LOOP, upstreams=model.upstreams)
        model.script(*(Say(calls=[call("look")], reasoning=f"Step {n}.") for n in range(14)), "Done.")
        assert gateway.ask().choices[0].message.content == "Done."
    assert len(model.refusals) <= 2  # one for each removal
