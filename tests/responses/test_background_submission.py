"""A background request makes one job, however often it is sent."""

import sqlite3
from contextlib import closing

from tests.harness.backend import PATIENCE, Gate, eventually
from tests.harness.gateway import hanging_up
from tests.harness.model import Say, calling, calls
from tests.harness.responses import post, respond
from tests.harness.retries import KEYED, RETRY, idle
from tests.harness.shop import refund, shop
from tests.responses.background import ending, submit


def test_a_retried_submission_makes_no_second_run(start, api, model):
    gateway = start(shop(api))
    model.script(calling(refund()))
    for fields, again in (({"headers": KEYED}, {}), ({"user": "ann"}, {"headers": RETRY})):
        id = submit(gateway, **fields)
        assert respond(gateway, background=True, **fields | again)["id"] == id
        ending(gateway, id)
    ending(gateway, submit(gateway))
    assert post(gateway, background=True, headers=RETRY).json()["error"]["code"] == "possible_duplicate"
    assert post(gateway, "Other.", background=True, headers=KEYED).status_code == 422
    assert len(api.sent("POST")) == 3


def test_limits_refuse_a_submission_at_once_and_a_failure_is_stored_with_its_writes(start, api, model):
    gateway = start(shop(api), limits={"requests": "1/hour"})
    model.script(calls(refund()), model.error(400, "No."))
    response = ending(gateway, submit(gateway))
    assert response["error"]["message"].startswith("No. A write was made")
    assert ([item["call_status"] for item in response["output"]], response["usage"]["total_tokens"]) == (["ok"], 15)
    assert post(gateway, background=True).status_code == 429


def test_each_refused_submission_runs_when_it_is_retried(start, api, model, long_lease):
    """Equal requests of one user, or of two strangers, must not be taken for each other."""
    model.script(Say(pause=Gate()), calling(refund()))
    full, free = start(shop(api), limits={"concurrent": 1}), start(shop(api))
    submit(full, input="Never ends.")
    eventually(lambda: model.seen)
    for who in ({"user": "ann"}, {}):
        assert [post(full, background=True, **who).status_code for _ in range(2)] == [429, 429]
        for id in {submit(free, headers=RETRY, **who) for _ in range(2)}:
            ending(free, id)
    assert len(api.sent("POST")) == 4


def catch_up(gateway):
    """Each answer takes turns of the gateway's event loop, in which it also deals with what was sent before."""
    for _ in range(30):
        gateway.http.get("/readyz")


def test_a_submission_whose_client_left_without_its_id_is_not_run_twice(start, api, model, tmp_path):
    gateway = start(shop(api))
    model.script(calling(refund()))
    for number, who in enumerate(({"user": "ann"}, {}), 1):
        body = {"model": "m", "input": "Refund.", "background": True, **who}
        with closing(sqlite3.connect(tmp_path / "state.db", timeout=PATIENCE)) as database:
            database.execute("BEGIN IMMEDIATE")  # the gateway cannot store the job until the client has left
            with hanging_up(gateway, "/v1/responses", body):
                catch_up(gateway)
            catch_up(gateway)
        eventually(lambda number=number: len(api.sent("POST")) == number)
        idle(gateway)
        retry = post(gateway, "Refund.", background=True, **who).json()
        assert retry["status"] == "completed" if who else retry["error"]["code"] == "possible_duplicate"
    assert len(api.sent("POST")) == 2
