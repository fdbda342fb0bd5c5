"""A target that keeps failing is skipped for a while."""

import asyncio
import time
from types import SimpleNamespace

from gateway.providers import breaker
from gateway.telemetry import log
from tests.harness.backend import Gate, until
from tests.harness.model import Say
from tests.providers.helpers import ask, refuse


async def test_a_failing_target_is_skipped_and_then_probed_by_one_request(router, model, monkeypatch):
    routes, gate, logged = router(), Gate(), []
    monkeypatch.setattr(log, "write", lambda name, fields: logged.append((name, fields["target"])))
    model.script(refuse(503))
    assert [(await ask(routes, "two")).text for _ in range(3)] == ["Spare."] * 3
    assert len(model.seen) == 3

    later = SimpleNamespace(monotonic=lambda: time.monotonic() + breaker.COOLDOWN)
    monkeypatch.setattr(breaker, "time", later)
    model.script(Say("Back.", pause=gate))
    probe = asyncio.create_task(ask(routes, "two"))
    await until(lambda: len(model.seen) == 4)
    assert (await ask(routes, "two")).text == "Spare."
    gate.open()
    assert [(await probe).text, (await ask(routes, "two")).text] == ["Back."] * 2
    assert logged == [("target_failed", "main/a"), ("target_recovered", "main/a")]


async def test_a_skipped_target_is_still_tried_when_the_others_fail(router, model, spare):
    routes = router()
    model.script(*[refuse(503)] * 3, "Back.")
    spare.script("Spare.", refuse(503))
    assert [(await ask(routes, "two")).text for _ in range(2)] == ["Spare.", "Back."]
