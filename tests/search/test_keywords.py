"""Tool search by keywords."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.examples import Example
from gateway.core.prompt import ToolDefinition
from gateway.tools.search.index import ToolIndex

DESCRIPTIONS = {
    "listInvoices": "Lists the invoices of a customer.",
    "invoices_delete": "Deletes an invoice.",
    "create_invoice": "Creates an invoice.",
    "pins_remove": "Takes a pin off the board.",
    "t1": "查询订单的物流状态。用户询问快递到哪里时使用。",
    "t2": "为订单申请退款。",
    "t3": "查询城市的天气预报。",
    "t4": "会議室を予約します。",
    "t5": "회의실 예약을 취소합니다.",
    "t6": "Показывает баланс счёта.",
    "t7": "通过API查询VIP会员积分。",
}
INDEX = ToolIndex([ToolDefinition(name, text, {}) for name, text in DESCRIPTIONS.items()])


@pytest.mark.parametrize(
    ("text", "best"),
    [
        ("Show me my INVOICES", "listInvoices"),
        ("erase that invoice", "invoices_delete"),
        ("I need a new invoice", "create_invoice"),
        ("unpin it", "pins_remove"),
        ("我的快递到哪里了？", "t1"),
        ("这个订单我想退款", "t2"),
        ("明天北京天气怎么样", "t3"),
        ("明日の会議室を予約して", "t4"),
        ("예약 취소해 줘", "t5"),
        ("Баланс?", "t6"),
        ("我是ＶＩＰ吗", "t7"),
    ],
)
def test_the_best_match_comes_first(text, best):
    assert INDEX.search(text, 1) == [best]


def test_only_matches_are_returned():
    assert INDEX.search("is it the kangaroo?", 10) == []
    assert ToolIndex([]).search("invoice", 10) == []


def test_a_tools_arguments_are_searched_too():
    parameters = {"properties": {"kind": {"enum": ["holiday", "sickness"]}, "anything": True}}
    index = ToolIndex([ToolDefinition("book", "", parameters), ToolDefinition("other", "", {})])
    assert index.search("holidays", 10) == ["book"]


def test_examples_are_searched_unless_they_say_not_to_call():
    examples = (Example("Where is my parcel?", {}), Example("What do you sell?", None))
    index = ToolIndex([ToolDefinition("get_order", "", {}, examples=examples), ToolDefinition("other", "", {})])
    assert index.search("parcels", 10) == ["get_order"] and index.search("sell", 10) == []
    assert "parcel" in index.passages[0] and "sell" not in index.passages[0]


def test_a_high_score_does_not_spill_into_the_next_tools():
    words = " ".join(f"k{a}{b}x" for a in "bcdfghjklmnpqrtv" for b in "bcdfghjklmnpqrtv")
    index = ToolIndex([ToolDefinition(words, words, {}), ToolDefinition("other", "", {})])
    assert index.search(words, 10) == [words]


@given(st.lists(st.text(), max_size=8), st.text(), st.integers(0, 5))
def test_any_text_gives_distinct_known_names(descriptions, text, limit):
    names = [f"tool_{n}" for n in range(len(descriptions))]
    found = ToolIndex([ToolDefinition(*pair, {}) for pair in zip(names, descriptions, strict=True)]).search(text, limit)
    assert len(set(found)) == len(found) <= limit and set(found) <= set(names)
