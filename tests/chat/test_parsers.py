import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from fctrain.chat.conversation import Assistant, ToolCall
from fctrain.chat.dialect import Malformed
from fctrain.chat.dialects import DIALECTS
from fctrain.chat.dialects.llama3 import LLAMA3
from fctrain.chat.dialects.qwen import QWEN
from tests.samples import call_text

texts = st.lists(
    st.text(max_size=6) | st.sampled_from(["\n", "}", '"', "\\", "</tool_call>", "<tool_call>", "<|tool_end|>"])
).map("".join)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3), max_leaves=6
)
calls = st.builds(
    ToolCall.of, st.sampled_from(["feed", "farm.feed", "Feed API", "喂"]), st.dictionaries(texts, values, max_size=3)
)


prose = st.just("") | st.text() | st.sampled_from(["\n", "a\n", " ", '{"a": 1}'])
each_dialect = pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)


@each_dialect
@given(st.builds(Assistant, prose, st.lists(calls, max_size=3).map(tuple)))
def test_rendering_then_parsing_gives_back_the_turn(dialect, turn):
    if dialect is LLAMA3:  # its template trims text, and it has one call or text
        turn = Assistant("" if turn.calls else turn.content.strip(), turn.calls[:1])
    assume(not dialect.reserved_token_in(turn) and not dialect.unsupported_in(turn))
    assert dialect.parse(dialect.render_turn(turn)) == turn


@each_dialect
@given(st.lists(texts | st.sampled_from(['{"name": "f", "arguments": {}}', "[" * 5000, "<|tool_call|>"])).map("".join))
def test_any_text_parses_or_is_malformed(dialect, text):
    assert isinstance(dialect.parse(text), Assistant | Malformed)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('<|python_tag|>{"name": "feed", "parameters": {}}', Assistant("", (ToolCall.of("feed", {}),))),
        ('{"name": "feed", "arguments": {}}', Malformed),
        ('{"name": "feed", "parameters": {}} Done.', Malformed),
        ('{"name": "feed", "parameters": {"pen": "go', Malformed),
        ("<|python_tag|>feed()", Malformed),
    ],
)
def test_llama3_takes_one_whole_call(text, expected):
    assert (parsed := LLAMA3.parse(text)) == expected or type(parsed) is expected


def test_a_closing_tag_inside_a_string_does_not_end_the_call():
    pen = "sign says </tool_call> {left"
    assert QWEN.parse(call_text(pen)) == Assistant("", (ToolCall.of("feed", {"pen": pen}),))


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>\n{"name": "a", "arguments": {}}\n{"name": "b", "arguments": {}}\n</tool_call>',
        '<tool_call>\n{"name": "feed", "arguments": {"pen": "go',
        '<tool_call>\n{"name": "feed", "arguments": {}}',
        '<tool_call>\n{"name": "feed", "arguments": "{}"}\n</tool_call>',
        '<tool_call>\n{"name": "feed", "arguments": {"kilos": NaN}}\n</tool_call>',
        '<tool_call>\n{"name": "feed", "arguments": {"pen": "a", "pen": "b"}}\n</tool_call>',
        "<tool_call>\nfeed pen=goats\n</tool_call>",
        call_text("goats") + " And more.",
        "stray </tool_call>",
        "hello<|im_start|>user",
    ],
)
def test_broken_output_is_malformed(text):
    assert isinstance(QWEN.parse(text), Malformed)
