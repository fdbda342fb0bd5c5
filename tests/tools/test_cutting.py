"""Where a long result is cut, and how the rest is read."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.tools.cutting import cut

ROWS = [{"id": n, "user": {"name": "é" * 20}} for n in range(50)]


def pages(text, limit):
    offset = 0
    while offset is not None:
        body, _, note = cut(text, limit, offset).rpartition("\n")
        assert len(body.encode()) <= limit
        yield body, note
        offset = int(rest[1]) if (rest := re.search(r"starts at offset (\d+)", note)) else None


def test_a_list_is_cut_between_items_inside_what_holds_it():
    text = json.dumps({"data": [{"the rows": ROWS, "price": 1.5}], "total": 50}, ensure_ascii=False)
    read = list(pages(text.replace("1.5", "1.50"), 500))
    assert [row for body, _ in read for row in json.loads(body)["data"][0]["the rows"]] == ROWS
    assert all('"total":50' in body and '"price":1.50' in body for body, _ in read)
    assert 'of the 50 items of data[0]."the rows"' in read[0][1]
    assert '"the rows":[{id:number,user:{name:string}}]' in read[0][1]
    assert "Nothing is left" in cut(text, 500, 50)


def test_a_map_is_cut_between_members_and_a_long_string_between_lines():
    members = {f"k{n}": row for n, row in enumerate(ROWS)}
    assert {k: v for body, _ in pages(json.dumps(members), 500) for k, v in json.loads(body).items()} == members
    file = {"content": 'a "line"\n' * 200, "sha": "abc"}
    read = [json.loads(body) for body, _ in pages(json.dumps(file), 200)]
    assert "".join(part["content"] for part in read) == file["content"]
    assert all(part["sha"] == "abc" and part["content"].endswith("\n") for part in read)


def test_an_item_over_the_limit_is_marked_as_partial_and_the_next_page_goes_past_it():
    notes = [note for _, note in pages(json.dumps(["x" * 500, "y"]), 100)]
    assert ["only the start" in note for note in notes] == [True, False]


@pytest.mark.parametrize("text", ["[" * 5000 + "]" * 5000, '{"a":' * 900 + "1" + "}" * 900, "1" * 500, "[NaN]" * 99])
def test_odd_json_is_cut_too(text):
    assert "Truncated" in cut(text, 100)


@given(st.lists(st.text("aé😀 ", min_size=1, max_size=40), min_size=1), st.integers(8, 200))
def test_reading_on_gives_all_of_a_text_once(lines, limit):
    text = "\n".join(lines)
    bodies = [body for body, _ in pages(text, limit)]
    assert "".join(bodies).replace("\n", "") == "".join(lines)
    if max(len(line.encode()) for line in lines) < limit:
        assert "\n".join(bodies) == text
