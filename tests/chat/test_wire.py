from hypothesis import given
from hypothesis import strategies as st

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, System, ToolCall, ToolResult, ToolSpec, User
from fctrain.chat.wire import row_dict, row_json

TEXTS = st.text('a羊"\\\n\x01\u2028', max_size=4)
VALUES = TEXTS | st.sampled_from([1, 1.0, 1e100, True, None, [], {"a": [0.1]}])
CALLS = st.builds(ToolCall.of, TEXTS, st.dictionaries(TEXTS, VALUES, max_size=2))
TURNS = st.builds(Assistant, TEXTS, st.lists(CALLS, max_size=2).map(tuple), st.booleans(), TEXTS)
MESSAGES = st.one_of(TURNS, *(st.builds(kind, TEXTS) for kind in (System, User, ToolResult)))


@given(st.lists(MESSAGES, max_size=6), st.lists(TEXTS, max_size=2))
def test_a_row_is_written_exactly_as_its_dict_would_be(messages, names):
    row = Conversation(tuple(messages), tuple(ToolSpec.of({"function": {"name": name}}) for name in names))
    assert row_json(row) == strict_json.dumps(row_dict(row))
