import json

import pytest

from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.wire import row_dict
from fctrain.errors import RowError
from tests.samples import (
    END,
    FEED,
    GOATS_OVER_HENS,
    ONE_CALL,
    PARALLEL,
    TEXT_AND_CALL,
    call,
    checked,
    feeds,
    pair,
    result,
    row,
    says,
    tool_of,
    user,
)

ASK = user("Feed the goats.")
GOATS = {"name": "feed", "arguments": {"pen": "goats"}}
HENS = {"name": "feed", "arguments": {"pen": "hens"}}


def sharegpt(*turns, **extra):
    conversations = [{"from": role, "value": v if isinstance(v, str) else json.dumps(v)} for role, v in turns]
    return {"conversations": conversations, "tools": json.dumps([FEED["function"]]), **extra}


def parallel(*results):
    return row(*PARALLEL["messages"][:2], *results, PARALLEL["messages"][-1])


@pytest.mark.parametrize(
    ("value", "same_as"),
    [
        (row(ASK, says("", tool_calls=[call('{"pen":"goats"}')])), ONE_CALL),
        (row(ASK, feeds("goats", content=None)), ONE_CALL),
        (row(ASK, {"role": "assistant", "tool_calls": [call({"pen": "goats"})]}), ONE_CALL),
        (row(user([{"type": "text", "text": "Feed the goats."}]), feeds("goats")), ONE_CALL),
        ({"messages": [ASK, {"role": "assistant", "function_call": GOATS}], "functions": [FEED["function"]]}, ONE_CALL),
        (row(ASK, says("No.", tool_calls=[])), row(ASK, says("No."))),
        (parallel(result("tray full", "hens"), result("trough full", "goats")), PARALLEL),
        (parallel(result("trough full"), result("tray full")), PARALLEL),
        (row(ASK, feeds("goats"), result({"ok": True})), row(ASK, feeds("goats"), result('{"ok": true}'))),
        (sharegpt(("human", "Feed the goats."), ("function_call", GOATS)), ONE_CALL),
        (
            sharegpt(("human", "The goats are bleating."), ("gpt", "They are hungry."), ("function_call", GOATS)),
            TEXT_AND_CALL,
        ),
        (
            sharegpt(
                ("human", "Feed goats and hens."),
                ("function_call", [GOATS, HENS]),
                ("observation", ["trough full", "tray full"]),
                ("gpt", "Both are fed."),
            ),
            PARALLEL,
        ),
        (
            sharegpt(("human", "Feed the goats."), ("gpt", "No."), system="Be brief."),
            row({"role": "developer", "content": "Be brief."}, ASK, says("No.")),
        ),
        (
            sharegpt(
                ("human", "Feed the goats."),
                chosen={"from": "function_call", "value": GOATS},
                rejected={"from": "function_call", "value": HENS},
            ),
            GOATS_OVER_HENS,
        ),
    ],
)
def test_spellings_of_one_row_are_one_conversation(value, same_as):
    assert checked(value) == checked(same_as)
    assert checked(row_dict(checked(value))) == checked(value)


@pytest.mark.parametrize(
    ("value", "code", "message"),
    [
        (
            row(ASK, says("", tool_calls=[call("{pen: goats")])),
            "invalid_field",
            "messages[1].tool_calls[0].function.arguments",
        ),
        (row(ASK, says("", tool_calls=[call([1])])), "invalid_field", "must be a JSON object"),
        (row(ASK, says("", tool_calls=[call({"kilos": float("nan")})])), "invalid_field", "is not JSON"),
        (row(user("cut \ud83d"), says("a")), "invalid_field", "half of a character"),
        (row(user([{"type": "image_url"}]), says("a")), "invalid_field", "not text"),
        (row(ASK, says("a", weight=0.5)), "invalid_field", "weight"),
        (row(ASK, {"role": "robot", "content": "a"}), "invalid_field", "'robot'"),
        (row(ASK, feeds("goats"), tools=[FEED, tool_of("feed", {})]), "invalid_field", "feed twice"),
        (row(ASK, says(None)), "empty", "message 2"),
        (row(says("Hello")), "no_request", "no user message"),
        (row(ASK, says("a", weight=0)), "nothing_to_train", "no assistant turn"),
        (parallel(result("a", "goats"), result("b", "z")), "result_without_call", "'z'"),
        (row(ASK, says("a"), result("b")), "result_without_call", "message 3"),
        (parallel(result("a", "goats")), "call_without_result", "2 call(s), and 1 result"),
        (row(ASK, feeds("goats"), says("Done.")), "call_without_result", "message 2"),
        (row(ASK, feeds("goats"), tools=[]), "unknown_tool", "no tools are offered"),
        (
            row(ASK, says("", tool_calls=[call({"pen": "a", "kilos": "2"})])),
            "invalid_arguments",
            "kilos must be a number",
        ),
        (row(ASK, says("a"), tools=[tool_of("f", {"x": {"type": "text"}})]), "invalid_schema", "properties.x.type"),
        (row(ASK, feeds("goats"), result(f"done{END}"), says("Fed.")), "control_token", "message 3"),
        (row(ASK, says("a"), tools=[tool_of("f", {END: {}})]), "control_token", "the tool f"),
        (pair([ASK], feeds("goats"), says("", tool_calls=[call('{"pen": "goats"}')])), "identical_pair", "same"),
        (
            pair([ASK], feeds("goats"), says(f"<tool_call>\n{json.dumps(GOATS)}\n</tool_call>")),
            "identical_pair",
            "same",
        ),
        (pair([ASK, says("a")], says("b"), says("c")), "invalid_pair", "must end with"),
        ({"text": "hello"}, "unknown_layout", "it has text"),
        ([1], "unknown_layout", "JSON object"),
    ],
)
def test_an_unusable_row_is_refused_with_its_cause(value, code, message):
    with pytest.raises(RowError) as raised:
        checked(value)
    assert raised.value.code == code
    assert message in str(raised.value)


def test_untrained_and_rejected_turns_may_be_wrong():
    wrong = says("", tool_calls=[call({"pen": 1})], weight=0)
    assert len(checked(row(ASK, wrong, result("bad pen"), feeds("goats"))).trained_turns()) == 1
    assert checked(pair([ASK], feeds("goats"), says("<tool_call>oops"))).rejected[0].content == "<tool_call>oops"


def test_a_null_stays_null():
    shade = tool_of("shade", {"until": {"type": ["string", "null"], "default": None}})
    text = QWEN.render(checked(row(ASK, says("", tool_calls=[call({"until": None}, "shade")]), tools=[shade]))).text
    assert '"default": null' in text and '{"until": null}' in text
