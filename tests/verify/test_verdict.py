import pytest

from fctrain.chat.conversation import Assistant, ToolCall, ToolSpec
from fctrain.chat.dialects.qwen import QWEN
from fctrain.verify.verdict import judge
from tests.samples import FEED, call_text, tool_of

MAIL = tool_of("farm.mail", {"to": {"type": "string"}, "body": {"type": "string"}, "copy": {"default": False}})
TOOLS = (ToolSpec.of(FEED), ToolSpec.of(MAIL))


def feeds(*pens):
    return Assistant("", tuple(ToolCall.of("feed", {"pen": pen}) for pen in pens))


def calls(name, **arguments):
    return Assistant("", (ToolCall.of(name, arguments),))


@pytest.mark.parametrize(
    ("text", "failure"),
    [
        ("Boat does.", None),
        ("<tool_call>\nfeed pen=x\n</tool_call>", "malformed"),
        (" ", "empty"),
        (call_text("x"), "false_call"),
    ],
)
def test_only_words_pass_when_no_call_is_expected(text, failure):
    assert judge(QWEN.parse(text), TOOLS, Assistant("Coat does.")).failure == failure


@pytest.mark.parametrize(
    ("turn", "failure"),
    [
        (calls("feed", wet=True, kilos=1, pen="goats"), None),
        (calls("feed", pen="goats", kilos=40, wet=True), "wrong_arguments"),
        (calls("feed", pen="goats", kilos=1.0), "wrong_arguments"),
        (calls("feed", pen="goats", kilos=True, wet=True), "invalid_arguments"),
        (calls("feed", pen="goats", kilos=1.0, wet="true"), "invalid_arguments"),
        (calls("feed", pen="goats", kilos=1.0, wet=1), "invalid_arguments"),
        (calls("feed", pen="goats", kilos=1.0, wet=True, fast=True), "invalid_arguments"),
        (calls("water", pen="goats"), "unknown_tool"),
        (calls("farm.mail"), "wrong_tool"),
        (Assistant("No."), "missed_call"),
        (feeds("goats", "goats"), "wrong_call_count"),
    ],
)
def test_each_way_to_miss_an_expected_call_has_its_own_failure(turn, failure):
    assert judge(turn, TOOLS, calls("feed", pen="goats", kilos=1.0, wet=True)).failure == failure


def test_parallel_calls_match_in_any_order_but_one_to_one():
    assert judge(feeds("hens", "goats"), TOOLS, feeds("goats", "hens")).passed
    verdict = judge(feeds("goats", "goats"), TOOLS, feeds("goats", "hens"))
    assert verdict.message == 'feed(pen="goats") — pen should be "hens", not "goats"'


def test_a_default_equals_a_value_left_out_and_false_is_not_zero():
    assert judge(calls("farm.mail", copy=False), TOOLS, calls("farm.mail")).passed
    assert not judge(calls("farm.mail", copy=0), TOOLS, calls("farm.mail")).passed


def test_only_a_reworded_text_counts_as_free_text_only():
    expected = calls("farm.mail", to="vet", body="The goat limps.")
    assert judge(calls("farm.mail", to="vet", body="Our goat is lame."), TOOLS, expected).free_text_only
    assert not judge(calls("farm.mail", to="bank", body="Our goat is lame."), TOOLS, expected).free_text_only
