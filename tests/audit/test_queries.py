"""`GET /v1/audit`: filters, pages and CSV."""

import csv
import io
import time

from tests.audit.helpers import ADMIN, CONFIG, get, run_calls, trail
from tests.harness.shop import refund, shop


def test_the_trail_is_filtered_paged_and_exported_as_csv(serve, model, api):
    gateway, users = serve(shop(api), **CONFIG), ["ann", '=HYPERLINK("x")', "ann", " @cmd", "a;=1+1\n-2"]
    answers = [run_calls(gateway, model, refund(str(n)), user=user) for n, user in enumerate(users)]
    entries = trail(gateway)
    assert [entry["user"] for entry in entries] == users[::-1]
    assert trail(gateway, user="ann", key="app", tool="refund", kind="write") == entries[2::2]
    assert trail(gateway, request_id=answers[1]._request_id) == [entries[3]]
    assert trail(gateway, **{"from": entries[3]["time"], "to": entries[1]["time"]}) == entries[1:4]
    assert trail(gateway, **{"from": int(time.time()) - 600, "to": entries[0]["time"][:10]}) == entries
    assert trail(gateway, to=entries[0]["time"][:10] + "-05:00") == entries
    assert trail(gateway, kind="key") == trail(gateway, user="an") == trail(gateway, to="0001-01-01") == []
    first = get(gateway, limit=3).json()
    second = get(gateway, limit=2, after=first["last_id"]).json()
    assert (first["has_more"], second["has_more"], first["data"] + second["data"]) == (True, False, entries)

    rows = list(csv.DictReader(io.StringIO(get(gateway, format="csv").text)))
    assert [row["user"] for row in rows] == ["a;'=1+1\n'-2", "' @cmd", "ann", '\'=HYPERLINK("x")', "ann"]
    assert (rows[0]["arguments"], rows[0]["request.method"], rows[0]["http_status"]) == ('{"why":"4"}', "POST", "200")

    for user in ("x" * 1500, f"ann-{ADMIN}"):  # which entries hold cut, and masked
        run_calls(gateway, model, refund(), user=user)
        (entry,) = trail(gateway, user=user)
        assert entry["user"] != user and trail(gateway, user=entry["user"]) == [entry]


def test_a_bad_query_names_its_parameter(serve):
    gateway = serve(**CONFIG)
    wrong = {"usr": "a", "user": "", "kind": "read", "limit": 1001, "after": "x", "from": "today", "format": "xml"}
    for name, value in wrong.items():
        response = get(gateway, **{name: value})
        assert (response.status_code, response.json()["error"]["param"]) == (400, name)
    assert gateway.http.get("/v1/audit?user=a&user=b", headers={"api-key": ADMIN}).status_code == 400
