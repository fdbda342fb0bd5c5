"""How long the gateway waits for a model."""

import asyncio
from types import SimpleNamespace

import openai
import pytest

from gateway.config.gateway import GatewayConfig
from gateway.providers import exchange, incoming, upstream
from tests.harness.backend import Gate, streamed, until
from tests.harness.model import Say, event
from tests.harness.rounds import DONE, Notes
from tests.providers.helpers import HI, STOP, ask, failure


@pytest.mark.parametrize("rest", [[Gate()], [b": wait\n\n", Gate()], [b'data: {"usage":{"pro']])
async def test_a_finished_stream_is_an_answer_though_it_stays_open_or_breaks_off(router, model, monkeypatch, rest):
    monkeypatch.setattr(exchange, "AFTER_FINISH", 0.05)
    model.script(streamed(HI, STOP, *rest))
    assert (await ask(router())).text == "Hi"


async def test_usage_that_comes_a_while_after_the_finish_counts(router, model):
    gate, notes, usage = Gate(), Notes(), {"prompt_tokens": 1, "completion_tokens": 2}
    model.script(streamed(HI + STOP, gate, event({"choices": [], "usage": usage})))
    asking = asyncio.create_task(ask(router(), notes=notes))
    await until(lambda: notes.shown)
    gate.open()
    assert (await asking).usage == usage


async def test_a_silent_target_is_asked_once_if_there_is_another(router, model):
    model.script(streamed(Gate()))
    assert (await ask(router(timeout="200ms"), "two")).text == "Spare."
    assert len(model.seen) <= 1


@pytest.mark.parametrize("stream", [True, False])
async def test_a_silent_model_times_out_before_the_headers_and_after_them(router, model, stream):
    model.script(Say("Never.", pause=Gate()))
    error = await failure(router(timeout="200ms"), stream=stream)
    assert (error.status, error.code, error.headers) == (504, "upstream_timeout", {"x-should-retry": "false"})
    assert len(model.seen) <= 1


async def test_a_plain_answer_has_a_timeout_of_its_own_unless_one_is_set(router, model, monkeypatch):
    monkeypatch.setattr(upstream, "PLAIN_TIMEOUT", 0.1)
    model.script(Say("Never.", pause=Gate()))
    assert "0.1 s" in (await failure(router(), stream=False)).message
    assert "0.2 s" in (await failure(router(timeout="200ms"), stream=False)).message


def test_by_default_the_gateway_gives_up_before_the_sdk_would_ask_again():
    config = GatewayConfig.model_validate({"upstreams": {"up": {"base_url": "http://127.0.0.1"}}})
    assert config.upstreams["up"].timeout < upstream.PLAIN_TIMEOUT < config.loop.timeout < openai.DEFAULT_TIMEOUT.read


async def test_waiting_for_a_slow_client_does_not_count_towards_the_timeout(router, model, monkeypatch):
    class Slow(Notes):
        def on_events(self, events):
            return not super().on_events(events)

        async def flush(self):
            clock.now += 1  # the only time that passes
            await asyncio.sleep(0.05)  # so that the timeout looks at the clock
            gate.open()

    gate, clock = Gate(), SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(incoming, "time", clock)
    model.script(Say("Long.", pause=gate))
    assert (await ask(router(timeout="20ms"), notes=Slow())).text == "Long."
    assert len(model.seen) == 1


async def test_a_stream_left_open_after_done_holds_nothing_up(router, model):
    model.script(streamed(HI, DONE, Gate()))
    assert (await ask(router())).text == "Hi"
    await until(lambda: model.abandoned)
