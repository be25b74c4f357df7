import pytest

from fctrain.chat.conversation import Assistant, ToolCall
from fctrain.chat.dialects.lenient import whole_calls
from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.reasoning import split_reasoning
from tests.samples import call_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" Hello. ", ("", " Hello. ", True)),
        ("<think>\n先查天气\n</think>\n\nHello.", ("先查天气", "Hello.", True)),
        ("\n<think>\n\n</think>\n\nHello.", ("", "Hello.", True)),
        ("The prompt opened it.\n</think>\nHello.", ("The prompt opened it.", "Hello.", True)),
        ("<think>a</think>End it with </think>.", ("a", "End it with </think>.", True)),
        ("Write <think>a</think> first.", ("", "Write <think>a</think> first.", True)),
        ("<think>Let me see", ("Let me see", "", False)),
    ],
)
def test_reasoning_is_split_off_the_answer(text, expected):
    assert split_reasoning(text) == expected


def test_a_call_that_is_drafted_while_thinking_is_not_made():
    for opening in ("<think>", ""):
        assert QWEN.parse(f"{opening}{call_text('hens')}</think>No.") == Assistant("No.", reasoning=call_text("hens"))
    assert whole_calls(f"<think>{call_text('hens')}</think>{call_text('goats')} and", QWEN) == (feed("goats"),)
    assert whole_calls(f"<think>{call_text('hens')}", QWEN) == ()


def test_a_closing_tag_inside_an_argument_ends_no_reasoning():
    assert QWEN.parse(call_text("</think>")) == Assistant("", (feed("</think>"),))


def feed(pen):
    return ToolCall.of("feed", {"pen": pen})
