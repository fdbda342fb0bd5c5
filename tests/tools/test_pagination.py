"""`paginate`: further pages are fetched and joined."""

import json

import pytest

from tests.harness.tools import attempt, result_of, schema
from tests.tools.helpers import KEYED, in_turn, reply


def five_rows(seen):
    page = int(seen.query.get("p", 1))
    more = page < 3
    data = {"rows": [{"id": n} for n in range(5)][2 * page - 2 : 2 * page], "next": more and page + 1}
    link = f'</x?p={page + 1}>; rel="next", </x?p=3>; rel="last"' if more else '</x?p=1>; rel="first"'
    return reply(data | {"url": f"?p={page + 1}" if more else None}, link=link, total="5")


@pytest.mark.parametrize("next_page", ["link", {"url": "url"}, {"cursor": "next", "query": "p"}, {"page": "p"}])
async def test_pages_are_joined_before_select(api, make, next_page):
    api.on("*", five_rows)

    async def read(arguments=None, **paginate):
        paginate |= {"next": next_page, "items": "rows", "limit": "size"}
        parameters = schema(p="integer", size={"type": "integer", "default": 2})
        tool = make("GET /x", parameters, KEYED, paginate=paginate, select="[].id", show_headers=["total"])
        return (await result_of(tool, arguments)).text.removeprefix("total: 5\n\n")

    assert await read() == "[0,1,2,3,4]"
    assert await read({"p": 2}) == "[2,3,4]"
    assert (await read({"size": 1})).startswith("[0,1]\n[Stopped early")
    items, note = (await read(max_pages=2)).split("\n")
    assert (items, "may be more" in note, note.endswith("at p=3]")) == ("[0,1,2,3]", True, True)
    assert {seen.query["api_key"] for seen in api.seen} == {"key-0123456789"}


@pytest.mark.parametrize(
    ("second", "says"),
    [
        (reply(status=500), "HTTP 500"),
        ({"error": "busy"}, "busy"),
        ({"rows": "none"}, "no list at `rows`"),
        ({"message": "Slow down."}, 'no list at `rows`: {"message": "Slow down."}'),
        ({"rows": [1], "next": "b"}, "the same page again"),
        ({"rows": [], "next": "a"}, "an earlier page"),
    ],
)
async def test_a_fault_in_a_later_page_keeps_the_earlier_ones(api, make, second, says):
    api.on("*", in_turn({"rows": [1], "next": "a"}, second))
    tool = make("GET /x", paginate={"next": {"cursor": "next", "query": "c"}, "items": "rows"}, ok_if="!error")
    result = await result_of(tool)
    assert (result.status, json.loads(result.text.split("\n")[0]), len(api.seen)) == ("ok", [1], 2)
    assert says in result.text


async def test_select_hides_a_page_that_has_no_list(api, make):
    api.on("*", {"users": [{"id": 1, "ssn": "078-05-1120"}]})
    result = await result_of(make("GET /x", paginate={"next": "link"}, select="[].id"))
    assert (result.status, "078" in result.text) == ("failed", False)


@pytest.mark.parametrize(
    ("pages", "text"), [([{}], "[]"), ([{"kind": "k", "rows": [1], "next": "a"}, {"kind": "k"}], "[1]")]
)
async def test_an_api_may_leave_out_an_empty_list(api, make, pages, text):
    api.on("*", in_turn(*pages))
    tool = make("GET /x", paginate={"next": {"cursor": "next", "query": "c"}, "items": "rows"})
    assert (await result_of(tool)).text == text


async def test_pages_stop_while_their_list_can_still_be_kept_whole(api, make):
    api.on("*", lambda seen: [[seen.query.get("p", "1"), "x" * 30_000]] * 100)
    read = await attempt(make("GET /x", paginate={"next": {"page": "p"}}))
    assert (len(json.loads(read.whole)), read.result.text.endswith("The next page is at p=3]")) == (200, True)
