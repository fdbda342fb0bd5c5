"""The retry of a request that an overloaded gateway refused unread is not given an earlier request's run."""

import openai
import pytest

from tests.harness.backend import eventually
from tests.harness.model import calls
from tests.harness.retries import RETRY, idle, rewording
from tests.harness.shop import answer, leaving, never, refund, shop


def turn_away(gateway, model, **fields):
    """Has a request refused for `max_runs`."""
    asked = len(model.seen)
    model.script(never)
    with leaving(gateway, user="someone else"):
        eventually(lambda: len(model.seen) > asked)
        with pytest.raises(openai.InternalServerError, match="max_runs"):
            answer(gateway, **fields)
    idle(gateway)
    model.script(rewording)


def break_off(gateway, model, **fields):
    """Has a client disconnect after its write."""
    model.script(calls(refund()), never)
    with leaving(gateway, **fields):
        eventually(lambda: len(model.seen) == 2)
    idle(gateway)


def test_the_retry_is_not_given_the_result_of_an_earlier_request(serve, model, api):
    gateway = serve(shop(api), max_runs=1)
    model.script(rewording)
    answer(gateway, user="ann")
    idle(gateway)
    turn_away(gateway, model, user="ann")
    with pytest.raises(openai.APIStatusError, match="turned requests away"):
        answer(gateway, user="ann", extra_headers=RETRY)
    idle(gateway)
    assert answer(gateway, user="bob", extra_headers=RETRY)["statuses"] == ["ok"]
    assert len(api.seen) == 2


def test_an_unnamed_retry_does_not_resume_a_broken_run(serve, model, api):
    gateway = serve(shop(api), max_runs=1)
    break_off(gateway, model)
    turn_away(gateway, model)
    with pytest.raises(openai.APIStatusError, match="turned requests away"):
        answer(gateway, extra_headers=RETRY)


def test_a_named_user_still_resumes_their_own_broken_run(serve, model, api):
    gateway = serve(shop(api), max_runs=1)
    break_off(gateway, model, user="ann")
    turn_away(gateway, model, user="ann")
    assert (answer(gateway, user="ann", extra_headers=RETRY)["statuses"], len(api.seen)) == (["ok"], 1)
