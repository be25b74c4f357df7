"""Properties that hold for every layout."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, System, ToolCall, ToolResult, ToolSpec, User
from fctrain.chat.wire import row_dict, row_json
from fctrain.data.records import RecordReader
from fctrain.errors import RowError
from tests.data.layouts import LAYOUTS, written
from tests.data.test_other_formats import SAME
from tests.data.test_robustness import damaged
from tests.samples import FEED, tool_of

TOOLS = (ToolSpec.of(FEED), ToolSpec.of(tool_of("tank", {"litres": {"type": "number"}})))
TEXTS = st.sampled_from(["Feed them.", "喂羊。", 'A "quoted" word,\nand a line', "7", '{"a": 1}', "It's \\ done 🐐"])
VALUES = st.sampled_from([1, 1.0, None, True, "007", "羊", [1, {"b": None}], {"z": 1, "a": []}])
OBJECTS = st.dictionaries(st.sampled_from(["pen", "kilos", "type", "name", "content"]), VALUES, max_size=3)
THOUGHTS = st.sampled_from(["", "They are hungry.", 'Perhaps <tool_call>{"name": "tank"}</tool_call>, or not.'])
CALLS = st.builds(ToolCall.of, st.sampled_from(["feed", "tank"]), OBJECTS)


@st.composite
def conversations(draw):
    messages = draw(st.lists(st.builds(System, TEXTS), max_size=1))
    for _ in range(draw(st.integers(1, 2))):
        messages.append(User(draw(TEXTS)))
        for calls in draw(st.lists(st.lists(CALLS, min_size=1, max_size=3), max_size=2)):
            messages.append(Assistant(draw(st.just("") | TEXTS), tuple(calls), reasoning=draw(THOUGHTS)))
            messages += [ToolResult(strict_json.dumps(draw(OBJECTS))) for _ in calls]
        messages.append(Assistant(draw(TEXTS), reasoning=draw(THOUGHTS)))
    return Conversation(tuple(messages), TOOLS)


@settings(max_examples=60)
@given(conversations(), st.booleans())
def test_a_conversation_reads_back_the_same_from_every_layout(conversation, shuffled):
    for layout in LAYOUTS:
        [record] = RecordReader().records(written(layout, conversation, shuffled))
        assert (layout, record.item, record.unread) == (layout, conversation, [])


EXAMPLE = Conversation(
    (
        System("Be brief."),
        User("Feed and water them."),
        Assistant("At once.", (ToolCall.of("feed", {"pen": "goats"}), ToolCall.of("tank", {})), reasoning="Both."),
        ToolResult('{"fed": true}'),
        ToolResult('{"litres": 9}'),
        Assistant("Done."),
    ),
    TOOLS,
)
ROWS = {layout: written(layout, EXAMPLE) for layout in LAYOUTS} | {f"{n} row": v for n, (v, _) in SAME.items()}
STRAY_CALLS = [
    {"name": "stray", "arguments": {"pen": "hens"}},
    [{"type": "function", "function": {"name": "stray", "arguments": "{}"}}],
    {"steps": [{"toolName": "stray", "args": {}}]},
    '{"functionCall": {"name": "stray", "args": {"n": 1}}}',
    'Then <tool_call>{"name": "stray", "arguments": {}}</tool_call>',
]


def additions(value, key, stray):
    """Yields a copy of the value for each object in it, also within JSON strings, with the key added to that object."""
    if isinstance(value, dict):
        if key not in value:
            yield value | {key: stray}
        for name, inner in value.items():
            yield from (value | {name: changed} for changed in additions(inner, key, stray))
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from ([*value[:index], changed, *value[index + 1 :]] for changed in additions(inner, key, stray))
    elif isinstance(value, str) and isinstance(inner := strict_json.parsed(value), dict | list):
        yield from map(strict_json.dumps, additions(inner, key, stray))


@pytest.mark.parametrize("layout", ROWS)
@settings(max_examples=4)
@given(st.sampled_from(["aside", "nextStep", "x_id", "备注"]), st.sampled_from(STRAY_CALLS))
def test_an_unknown_key_that_holds_a_call_is_never_passed_over(layout, key, stray):
    for row in additions(ROWS[layout], key, stray):
        [record] = RecordReader().records(row)
        # Within arguments, a result or a schema, the key is the user's own data, and is kept.
        assert isinstance(record.item, RowError) or record.unread or "stray" in row_json(record.item), row


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_call_beside_a_rows_own_keys_makes_the_row_an_error(layout):
    [record] = RecordReader().records(ROWS[layout] | {"aside": STRAY_CALLS[0]})
    assert record.item.code == "unread_key" and "aside looks like a call" in str(record.item)


@settings(max_examples=1000)
@given(st.sampled_from(list(LAYOUTS)), st.data())
def test_a_damaged_row_of_any_layout_is_read_or_refused(layout, data):
    for record in RecordReader().records(damaged(ROWS[layout], data)):
        if isinstance(record.item, Conversation):
            assert RecordReader().item(row_dict(record.item)) == record.item
