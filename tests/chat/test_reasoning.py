import pytest

from fctrain.chat.reasoning import split_reasoning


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
