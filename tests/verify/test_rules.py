import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fctrain.chat.conversation import Assistant, ToolCall, ToolSpec
from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.model import reply_of
from fctrain.evaluation.queries import turn_under
from fctrain.verify.fuzzy import says_the_same
from fctrain.verify.order import expected_calls_of, judge_order
from fctrain.verify.pairing import pair_calls
from fctrain.verify.rules import CallMatcher, ExpectedCall, Rules
from fctrain.verify.verdict import judge
from tests.samples import FEED, call, call_text, checked, result, row, says, tool_of, user

LETTER = "Tell Ann that her order of twenty bales is ready, and that she can come to collect it from our barn by car."


def passes(rules, expected, actual, tool=FEED, **details):
    name = tool["function"]["name"]
    matcher = CallMatcher(Rules(rules), (ToolSpec.of(tool),), (ExpectedCall(ToolCall.of(name, expected), **details),))
    return matcher.judge(Assistant("", (ToolCall.of(name, actual),))).passed


@pytest.mark.parametrize(
    ("change", "strict", "lenient"),
    [
        ({"kilos": 1}, True, True),
        ({"kilos": 40}, False, False),
        ({"kilos": True}, False, False),
        ({"kilos": "True"}, False, False),
        ({"kilos": " 1.00"}, False, True),
        ({"kilos": "1e999"}, False, False),
        ({"wet": "true"}, False, True),
        ({"wet": "True"}, False, True),
        ({"wet": "False"}, False, False),
        ({"wet": 1}, False, False),
        ({"wet": "1"}, False, False),
        ({"pen": "Goats"}, False, True),
        ({"pen": "boats"}, False, False),
        ({"PEN": "hens"}, False, False),
    ],
)
def test_lenient_forgives_spelling_and_nothing_else(change, strict, lenient):
    expected = {"pen": "goats", "kilos": 1.0, "wet": True}
    assert [passes(rules, expected, expected | change) for rules in ("strict", "lenient")] == [strict, lenient]


def test_keys_are_matched_in_any_case_at_any_depth():
    tool = tool_of("f", {"guest_list": {"type": "array", "items": {"properties": {"age": {"type": "integer"}}}}})
    assert passes("lenient", {"guest_list": [{"age": 7}]}, {"GuestList": [{"Age": "7"}]}, tool)
    assert not passes("lenient", {"guest_list": [{"age": 7}]}, {"GuestList": [{"Age": "8"}]}, tool)


@pytest.mark.parametrize(
    ("name", "schema", "expected", "actual", "passed"),
    [
        ("x", {"type": "string"}, "12345", 12345, True),
        ("x", {"type": "string"}, "007", 7, False),
        ("x", {"type": "string"}, "1.0", "1", False),
        ("x", {}, 3, "3", True),
        ("x", {}, 1, "true", False),
        ("x", {"type": "string"}, "SF1029", "sf1029", False),
        ("x", {"type": "string"}, "ann@example.com", "Ann@example.com", False),
        ("x", {"enum": ["red", "Red"]}, "red", "Red", False),
        ("orderId", {"type": "string"}, "abc", "ABC", False),
        ("快递单号", {"type": "string"}, "abc", "ABC", False),
        ("date", {"type": "string"}, "周三", "周", False),
        ("when", {"type": "string"}, "周三", "周", False),
        ("homeAddress", {"type": "string"}, "flat above the old mill in town", "flat above the mill in town", False),
        ("note", {"type": "string"}, "flat above the old mill in town", "flat above the mill in town", True),
        ("x", {"type": "INTEGER", "nullable": True}, 3, "3", True),
        ("city", {"type": "string"}, "北京", "北京市", True),
    ],
)
def test_key_parameters_match_exactly(name, schema, expected, actual, passed):
    assert passes("lenient", {name: expected}, {name: actual}, tool_of("f", {name: schema})) == passed


def test_a_case_can_mark_a_key_parameter():
    assert not passes("lenient", {"pen": "goats"}, {"pen": "Goats"}, key_params=frozenset(["pen"]))


@pytest.mark.parametrize(
    "pair",
    [
        "New York|new york city",
        "Meeting with the design team|meeting with design team.",
        "明天下午开会讨论项目进度|明天下午开会，讨论一下项目的进度",
        "人工智能最新进展|人工智能领域最新进展",
        "ＡＩ 新闻|ai新闻",
        "请把季度预算的材料整理好并且发给财务部门的同事审核|请把季度预算的资料整理好并且发给财务部门的同事审核",
        "1847 * 23|1847*23",
        "Book a table for Ann and Bob|Please book the table for Ann and Bob",
        "Meeting Notes|meeting note",
        "12 Mill Road, Block A|12 mill road block a",
        "北京市朝阳区建国路88号A座|北京 朝阳区 建国路88号 a座",
        f"{LETTER}|{LETTER.replace('ready', 'finished')}",
    ],
)
def test_texts_with_the_same_meaning_match(pair):
    first, second = pair.split("|")
    assert says_the_same(first, second) and says_the_same(second, first)


@pytest.mark.parametrize(
    "pair",
    [
        "周三|周",
        "周三|下周三",
        "周三下午在大会议室开项目评审会|周四下午在大会议室开项目评审会",
        "周三下午在大会议室开项目评审会|周下午在大会议室开项目评审会",
        "明天提醒我给物业打电话|后天提醒我给物业打电话",
        "我会参加这次的部门聚餐|我不会参加这次的部门聚餐",
        "北京|南京",
        "张三|张三丰",
        "朝阳市|朝阳区",
        "北京到上海|上海到北京",
        "Austria|Australia",
        "Lunch with Ann and her team on Monday|Lunch with Ann and her team on Sunday",
        "Send the launch plan to Ann when it is ready|Send the launch plan to Bob when it is ready",
        "把客厅空调温度调高|把客厅空调温度调低",
        "中国工商银行北京分行|中国建设银行北京分行",
        "buy shares of apple stock for my account|sell shares of apple stock for my account",
        "I will come to the launch party|I will not come to the launch party",
        "Pay invoice 1042 by bank transfer today|Pay invoice 1043 by bank transfer today",
        "2 + 3|2 * 3",
        "(1 + 2) * 3|1 + 2 * 3",
        "C++|C#",
        "👍|👎",
        "goats|",
        "江苏省南京市鼓楼区中山北路8号阳光花园小区5栋302室|江苏省徐州市鼓楼区中山北路8号阳光花园小区5栋302室",
        "上海市静安区愚园路168号环球世界大厦A座1201室|上海市长宁区愚园路168号环球世界大厦A座1201室",
        "上海市静安区愚园路168号环球世界大厦A座1201室|上海市静安区愚园路168号环球世界大厦B座1201室",
        "上海市静安区愚园路168号环球世界大厦A座1201室|上海市静安区愚园路168号环球世界大厦座1201室",
        "上海市静安区愚园路168号环球世界大厦A座1201室|上海市静安区愚园路168号环球大厦A座1201室",
        "41 upper mill road, suite 135, leeds|41 mill road, suite 135, leeds",
        "meet me by the north gate of the farm|meet me by the gate of the farm",
        "leave it at the door of block A|leave it at the door of block",
        "Send the launch plan to Ann Lee today|Send the launch plan to Ann today",
        "Send the launch plan to Mr Adams today|Send the launch plan to Mr Adam today",
        "请把季度预算的材料整理好并且发给财务部门的张伟审核|请把季度预算的材料整理好并且发给财务部门的张薇审核",
        "请把季度预算的材料整理好发给张伟审核|请把季度预算的材料整理好发给张伟明审核",
        "请把季度预算的材料整理好发给张伟审核|请把季度预算的材料整理好发给张伟和李娜审核",
        f"{LETTER}|{LETTER.replace('Ann', 'Bob')}",
        f"{LETTER}|{LETTER.replace('twenty', 'thirty')}",
        f"{LETTER.lower()}|{LETTER.replace('Ann', 'Bob').lower()}",
    ],
)
def test_texts_with_different_meanings_do_not_match(pair):
    first, second = pair.split("|")
    assert not says_the_same(first, second) and not says_the_same(second, first)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@given(VALUES, VALUES, st.sampled_from(Rules))
def test_under_any_rules_a_call_matches_itself_and_no_value_raises(value, other, rules):
    tool = tool_of("f", {"x": {}})
    assert passes(rules, {"x": value}, {"x": value}, tool)
    assert passes(rules, {"x": value}, {"x": other}, tool) or value != other or isinstance(value, int | list | dict)


@pytest.mark.parametrize(
    ("text", "readers"),
    [
        ('<tool_call>\n{"name": "feed", "arguments": "{\\"pen\\": \\"</tool_call>\\"}"}\n</tool_call>', {"lenient"}),
        ('<tool_call>\n{"name": "feed", "arguments": []}\n</tool_call>', {"lenient"}),
        ('<tool_call>\n{"name": "feed", "arguments": "{pen"}\n</tool_call>', set()),
        (call_text("a") + " Done.", {"bfcl"}),
        (call_text("a")[:-3], set()),
    ],
)
def test_only_some_rules_parse_a_call_that_a_server_would_refuse(text, readers):
    reply = reply_of(text, False, QWEN)
    assert {rules for rules in Rules if isinstance(turn_under(rules, reply, QWEN), Assistant)} == readers


NUMBERS = {"type": "array", "items": {"type": "number"}}


@pytest.mark.parametrize(
    ("schema", "allowed", "arguments", "passed"),
    [
        ({"type": "string"}, ["New York", "NYC"], {"x": "new-york."}, True),
        ({"type": "string"}, ["New York"], {}, False),
        ({"type": "string"}, ["New York", ""], {}, True),
        ({"type": "string"}, ["a"], {"x": "a", "y": 1}, False),
        ({"type": "number"}, [2.0], {"x": 2}, True),
        ({"type": "integer"}, [2], {"x": 2.0}, False),
        ({"type": "integer"}, [1], {"x": True}, False),
        ({"type": "integer", "enum": [1]}, [2], {"x": 2}, True),
        (NUMBERS, [[1.0, 2.0]], {"x": [1, 2]}, False),
        (NUMBERS, [[1.0, 2.0]], {"x": [2.0, 1.0]}, False),
        (NUMBERS, ["my_list"], {"x": "my_list"}, True),
        (NUMBERS, ["my_list"], {"x": "My_list"}, False),
        ({"type": "object"}, [{"a": ["b c"], "d": [1, ""]}], {"x": {"a": "BC"}}, True),
        ({"type": "object"}, [{"a": ["b"]}], {"x": {"a": "b", "e": 1}}, False),
    ],
)
def test_the_bfcl_rules_accept_what_the_leaderboard_accepts(schema, allowed, arguments, passed):
    assert passes("bfcl", {}, arguments, tool_of("f", {"x": schema}), allowed_json=json.dumps({"x": allowed})) == passed


def test_strict_rules_accept_any_allowed_value_if_it_is_spelled_exactly():
    allowed = json.dumps({"pen": ["goats", "kids"], "kilos": [2, ""]})
    found = [passes("strict", {}, {"pen": pen}, allowed_json=allowed) for pen in ("goats", "kids", "Kids")]
    assert found == [True, True, False]


def feed(pen):
    return ToolCall.of("feed", {"pen": pen})


@pytest.mark.parametrize(("rounds", "passed"), [("a b c", True), ("ca b", True), ("ab c", False), ("b a c", False)])
def test_a_call_waits_for_those_that_it_depends_on(rounds, passed):
    expected = (ExpectedCall(feed("a")), ExpectedCall(feed("b"), after=frozenset([0])), ExpectedCall(feed("c")))
    verdict = judge_order([list(map(feed, r)) for r in rounds.split()], CallMatcher(Rules.STRICT, (), expected))
    assert verdict.message == ("" if passed else 'feed(pen="b") — it must wait for the result of feed(pen="a")')


def test_equal_calls_are_assigned_so_that_the_order_passes():
    expected = (ExpectedCall(feed("a")), ExpectedCall(feed("a")), ExpectedCall(feed("b"), after=frozenset([1])))
    assert judge_order([[feed("a")], [feed("b")], [feed("a")]], CallMatcher(Rules.STRICT, (), expected)).passed


def test_dependencies_are_inferred_from_values_in_earlier_results():
    turns = [m for pen, said in (("goats", "see hens"), ("pigs", "ok"), ("hens", "ok"))
             for m in (says("", tool_calls=[call({"pen": pen})]), result(said))]  # fmt: skip
    steps = expected_calls_of(checked(row(user("Feed goats and pigs, and any that they name."), *turns)), 1)
    assert [set(step.after) for step in steps] == [set(), set(), {0}]


@pytest.mark.parametrize("rules", Rules)
def test_only_a_list_that_the_case_marks_may_come_in_any_order(rules):
    tool = tool_of("f", {"ids": {"type": "array"}, "route": {"type": "array"}})
    expected, marked = {"ids": ["a1", "b2", "b2"], "route": [1, 2]}, {"unordered_params": frozenset(["ids"])}
    assert passes(rules, expected, expected | {"ids": ["b2", "a1", "b2"]}, tool, **marked)
    assert not passes(rules, expected, expected | {"ids": ["b2", "a1", "b2"]}, tool)
    assert not passes(rules, expected, expected | {"ids": ["b2", "a1", "a1"]}, tool, **marked)
    assert not passes(rules, expected, expected | {"route": [2, 1]}, tool, **marked)


def test_unordered_lists_may_be_nested_and_hold_objects():
    expected = {"pens": [{"name": "Goats", "feed": [1.0, 2]}, {"name": "Hens", "feed": [3]}]}
    actual = {"pens": [{"feed": [3], "name": "hens"}, {"name": "goats", "feed": [2, 1]}]}
    tool = tool_of("f", {"pens": {}})
    assert passes("lenient", expected, actual, tool, unordered_params=frozenset(["pens", "pens.feed"]))
    assert not passes("lenient", expected, actual, tool, unordered_params=frozenset(["pens"]))


@pytest.mark.parametrize("unit", ["a", "好", "ab ", "上", "1-"])
@pytest.mark.parametrize("length", [19_000, 100_000])
def test_a_huge_argument_gets_a_verdict(unit, length):
    text = unit * (length // len(unit))
    assert not passes("lenient", {"pen": f"Ann {text} Bob"}, {"pen": f"Bob {text} Ann"})


@pytest.mark.parametrize("wrong", [0, 1, 200])
def test_many_parallel_calls_are_not_each_compared_with_every_other(wrong):
    expected = [feed(f"pen {number}") for number in range(200)]
    made = [feed(f"sty {number}") for number in range(wrong)] + expected[wrong:][::-1]
    matcher, compared = CallMatcher(Rules.LENIENT, (ToolSpec.of(FEED),), tuple(map(ExpectedCall, expected))), []

    def compare(call, index):
        compared.append(index)
        return matcher.differences(call, index)

    assert judge(Assistant("", tuple(made)), matcher.tools, Assistant("", matcher.calls), compare).passed == (not wrong)
    assert len(compared) <= 2000


def test_a_call_gives_up_its_partner_to_one_that_has_no_other():
    matches = {(0, 0), (0, 1), (1, 0)}
    assert pair_calls([feed("a")] * 2, [feed("a")] * 2, lambda *pair: pair in matches) == {0: 1, 1: 0}


def test_the_search_for_an_order_is_bounded():
    firsts = [ExpectedCall(feed("a"))] * 12
    expected = (*firsts, *(ExpectedCall(feed(str(index)), after=frozenset([index])) for index in range(12)))
    rounds = [[feed("a")] * 11, [feed("a"), *(feed(str(index)) for index in range(12))]]
    assert judge_order(rounds, CallMatcher(Rules.STRICT, (), expected)).failure == "wrong_order"
