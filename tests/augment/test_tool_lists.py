import random

import pytest

from fctrain.augment.before_training import join_requests
from fctrain.augment.step import StepAugmenter
from fctrain.chat.dialects.qwen import QWEN
from fctrain.config.settings import AugmentConfig
from fctrain.data.formats.definitions import read_tools
from fctrain.demo.conversations import demo_conversations
from fctrain.synth.kinds import validate_conversation
from tests.samples import FEED, ONE_CALL, checked, feeds, result, row, says, user

STEP = demo_conversations(24, "train", 0)
NAMES = ["feed_animal", "mow_lawn", "paint_barn", "sell_wool", "goat_census"]
POOL = read_tools([{"name": name} for name in NAMES], "pool")


def varied(rows, seed=0, pool=POOL, **settings):
    return StepAugmenter(AugmentConfig(**settings), rows, pool).augment(rows, random.Random(seed))


@pytest.mark.parametrize("seed", range(8))
def test_a_step_keeps_one_prefix_and_its_rows_stay_valid(seed):
    rows = varied(STEP, seed, distractors=3, shuffle_tools=True, mask_names=0.5, remove_tools=0.3)
    assert len(rows) == len(STEP) and len({found.tools for found in rows}) == 1 and rows[0].tools != STEP[0].tools
    for found, plain in zip(rows, STEP, strict=True):
        validate_conversation(found, QWEN)
        assert found.requests()[0] == plain.requests()[0]


def test_without_settings_nothing_changes():
    assert varied(STEP) == STEP


def test_a_distractor_is_never_a_second_right_answer():
    seen = {tool.name for seed in range(20) for tool in varied([checked(ONE_CALL)], seed, distractors=5)[0].tools}
    assert seen == {"feed", "mow_lawn", "paint_barn", "sell_wool"}


def test_a_request_whose_tool_is_gone_is_declined_in_its_language():
    asked = checked(row(user("你好"), says("你好！"), user("去喂山羊"), feeds("山羊"), result("{}"), says("好了")))
    [refusal] = varied([asked], pool=read_tools([{"name": "mow", "description": "修剪草坪"}], "pool"), remove_tools=1.0)
    assert [tool.name for tool in refusal.tools] == ["mow"]
    assert refusal.messages[:3] == asked.messages[:3] and "工具" in refusal.messages[-1].content
    assert varied([asked], remove_tools=1.0) == [asked]  # Words cannot show that an English tool does not fit.


@pytest.mark.parametrize("rest", [(), (user("Goats."), feeds("goats"))])
def test_a_tool_stays_if_a_row_may_be_asking_for_its_arguments(rest):
    rows = [checked(ONE_CALL), checked(row(user("Dinner time."), says("Which pen?"), *rest))]
    assert varied(rows, remove_tools=1.0) == rows


def test_a_declined_request_is_not_offered_its_tool():
    rows = [checked(row(user("Will it rain?"), says("I cannot tell.")))]
    pool = read_tools([{"name": "get_weather"}], "pool")
    assert all(varied(rows, seed, pool, distractors=3) == rows for seed in range(5))


def test_a_tool_stays_if_another_could_do_its_job():
    twin = {"name": "feed_all"}
    value = checked(row(*ONE_CALL["messages"], tools=[FEED, twin]))
    assert varied([value], remove_tools=1.0) == [value]


def test_masking_renames_calls_and_mentions_but_keeps_names_without_a_description():
    properties = {"pen": {"type": "string", "description": "Which pen."}, "kilos": {"type": "number"}}
    tool = {"name": "feed_pen", "description": "Feed.", "parameters": {"properties": properties, "required": ["pen"]}}
    turn = says("", tool_calls=[{"name": "feed_pen", "arguments": {"pen": "pen", "kilos": 2}}])
    system = {"role": "system", "content": "请用feed_pen。"}
    [masked] = varied([checked(row(system, user("Feed."), turn, tools=[tool]))], mask_names=1.0)
    [call], [key] = masked.calls(), masked.tools[0].parameters["required"]
    assert key != "pen" and call.arguments == {key: "pen", "kilos": 2}
    assert "feed_pen" not in QWEN.render(masked).text and masked.messages[0].content == f"请用{call.name}。"


def test_requests_for_one_tool_are_joined_in_the_order_of_their_calls():
    rows = [checked(row(user(f"Feed the {pen}"), feeds(pen))) for pen in ("goats", "hens", "hens")]
    made = join_requests(rows, 1.0, random.Random(0))
    assert len(made) == 2
    for joined in made:
        first, second = (call.arguments["pen"] for call in joined.calls())
        assert joined.requests()[0].startswith(f"Feed the {first}. ") and joined.requests()[0].endswith(second)
