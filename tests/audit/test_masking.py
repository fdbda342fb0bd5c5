"""What the audit trail keeps of a call's arguments."""

import json
import sqlite3
from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from gateway.audit.masking import MAX_ARGUMENTS, stored_arguments
from gateway.config.secrets import Redactor
from tests.audit.helpers import CONFIG, TOKEN, run_calls, trail
from tests.harness.gateway import service, tool
from tests.harness.model import call

SECRET = "s3cret-0123456789"
texts = st.builds(
    lambda unit, times: unit * times, st.sampled_from(["x", '"', "\x00", "😀", SECRET]), st.integers(0, 2000)
)
values = st.recursive(
    texts | st.integers() | st.none(),
    lambda inner: (
        st.builds(lambda item, times: [item] * times, inner, st.integers(0, 9)) | st.dictionaries(texts, inner)
    ),
    max_leaves=3,
)


@given(st.dictionaries(texts, values, max_size=8), st.integers(0, 100))
def test_arguments_of_any_shape_are_bounded_masked_and_keep_what_is_short(arguments, extras):
    arguments |= {f"extra{n}": "y" * 200 for n in range(extras)} | {"amount": 10**30}
    stored = stored_arguments(arguments, Redactor([SECRET]))
    assert len(stored) <= MAX_ARGUMENTS and b"s3c" not in stored
    assert json.loads(stored)["amount"] == 10**30


def test_no_secret_is_stored_and_padding_hides_no_argument(serve, model, api, tmp_path):
    api.on("POST /pay", {})
    query = {"token": "{caller.headers.x-user-token}", "api_key": TOKEN}
    pay = tool("POST /pay", {"memo": "string", "items": "object", "amount": "integer"}, query=query)
    gateway, forwarded = serve(service(api, {"pay": pay}), **CONFIG), "user-token-9876543210"
    paying = call("pay", memo="x" * 990 + TOKEN + "y" * 50_000, items={"all": ["z" * 500] * 200}, amount=10**18)
    run_calls(gateway, model, paying, extra_headers={"x-user-token": forwarded})
    assert api.sent("POST")[0].query["token"] == forwarded
    (entry,) = trail(gateway)
    assert entry["arguments"]["amount"] == 10**18 and "x***y" in entry["arguments"]["memo"]
    assert len(json.dumps(entry)) < 5000
    with closing(sqlite3.connect(tmp_path / "state.db")) as database:
        [[stored]] = database.execute("SELECT value FROM trail")
    assert b"shop-token" not in stored and forwarded.encode() not in stored


def test_a_password_among_the_arguments_is_sent_and_not_kept(serve, model, api):
    api.on("POST /users", {})
    arguments = {"name": "string", "new_password": "string", "app": "object"}
    add = tool("POST /users", arguments, query={"password": "{new_password}", "name": "{name}"})
    gateway = serve(service(api, {"add_user": add}), **CONFIG)
    app = {"clientSecret": "hunter3", "old_password": [1234], "is_secret": True}
    run_calls(gateway, model, call("add_user", name="bo", new_password="hunter 2", app=app))
    (entry,) = trail(gateway)
    assert api.seen[0].query["password"] == "hunter 2" and "hunter" not in str(entry)
    assert entry["arguments"]["app"] == {"clientSecret": "***", "old_password": ["***"], "is_secret": True}
    assert entry["arguments"]["name"] == "bo" and entry["request"]["url"].endswith("&name=bo")
