"""What the normaliser of messages and the accounting of keys make of rows as people really bring them."""

import json

import pytest

from fctrain.chat.conversation import Assistant, ToolCall
from fctrain.data.formats.definitions import read_tools
from fctrain.data.records import RecordReader
from fctrain.data.rows import ReadOptions, read_item, read_rows
from fctrain.errors import RowError
from tests.samples import (
    FEED,
    GOATS_OVER_HENS,
    ONE_CALL,
    TWO_REQUESTS,
    call,
    call_text,
    checked,
    feeds,
    pair,
    result,
    row,
    says,
    tool_of,
    user,
    write_rows,
)

ASK, DONE = user("Feed the goats."), says("Done.")
GOATS, HENS = ({"name": "feed", "arguments": {"pen": pen}} for pen in ("goats", "hens"))
TANK = tool_of("tank", {})
FED = row(ASK, feeds("goats"), result('{"ok": true}'), DONE)
OPEN = TWO_REQUESTS["messages"][:-1]
SCHEMA = FEED["function"]["parameters"]


def invocation(pen, step, **extra):
    return {"toolCallId": pen, "toolName": "feed", "args": {"pen": pen}, "step": step, "state": "result", **extra}


def both(ids, *results):
    calls = [call({"pen": "goats"}, id=ids[0]), call({}, "tank", id=ids[1])]
    return row(ASK, says("", tool_calls=calls), *results, DONE, tools=[FEED, TANK])


def swapped(ids, tank, feed):
    return both(ids, result("water") | tank, result("hay") | feed)


def retry(**mask):
    return row(ASK, feeds("hens", **mask), result("wrong pen"), feeds("goats"))


def listed(*calls):
    return says(f"<TOOLCALL>{json.dumps(calls)}</TOOLCALL>")


IN_ORDER = both((None, None), result("hay"), result("water"))
DRAFT = f"Maybe\n{call_text('hens')}\nor not."
AGENT_PROMPT = (
    f"You run a farm. Signatures are in <tools> </tools> tags. Use these:\n<tools>\n{json.dumps([FEED])}\n</tools>\n"
    "A call has this pydantic schema:\n{'title': 'FunctionCall', 'properties': {'name': {'type': 'string'}}}\n"
    "Put it in <tool_call> </tool_call> tags.\nExample:\n<tool_call>\n{'name': <name>}\n</tool_call>"
)
WRAPPED = json.dumps({"tool_call_id": "c1", "name": "feed", "content": {"ok": True}})

SAME = {
    "invocations beside text": (
        row(ASK, DONE | {"toolInvocations": [invocation("goats", 0, result={"ok": True})]}),
        FED,
    ),
    "invocations in two steps": (
        row(ASK, DONE | {"toolInvocations": [invocation("goats", 0, result="a"), invocation("hens", 1, result="b")]}),
        row(ASK, feeds("goats"), result("a"), feeds("hens"), result("b"), DONE),
    ),
    "an invocation that waits": (
        row(ASK, says("Now.", toolInvocations=[invocation("goats", 0, state="call")])),
        row(ASK, feeds("goats", content="Now.")),
    ),
    "text, then its call": (row(ASK, says("Now."), feeds("goats")), row(ASK, feeds("goats", content="Now."))),
    "text, then a tagged call": (
        row(ASK, says("Now."), says(call_text("goats"))),
        row(ASK, feeds("goats", content="Now.")),
    ),
    "text, then a masked call": (
        row(ASK, says("Now."), *retry(weight=0)["messages"][1:]),
        retry(weight=0, content="Now."),
    ),
    "two texts": (row(ASK, says("No."), says("Sorry.")), row(ASK, says("No.\nSorry."))),
    "results by tool_name": (swapped((None, None), {"tool_name": "tank"}, {"tool_name": "feed"}), IN_ORDER),
    "results by toolCallId": (swapped("ab", {"toolCallId": "b"}, {"toolCallId": "a"}), IN_ORDER),
    "results by a repeated id and a name": (
        swapped("aa", {"tool_call_id": "a", "name": "tank"}, {"tool_call_id": "a", "name": "feed"}),
        IN_ORDER,
    ),
    "results by an unknown label": (swapped("ab", {"answers": None, "ref": "b"}, {"ref": "a"}), IN_ORDER),
    "one labelled result": (swapped("ab", {}, {"tool_call_id": "a"}), IN_ORDER),
    **{
        key: (retry(**{key: value}), retry(weight=0))
        for key, value in {
            "step_loss_mask": 0,
            "loss_scale": 0.0,
            "loss": False,
            "loss_weight": 0.0,
            "masked": True,
        }.items()
    },
    "a call in a thought": (
        row(ASK, says(f"<think>\n{DRAFT}\n</think>\n\n{call_text('goats')}")),
        row(ASK, feeds("goats", reasoning_content=DRAFT)),
    ),
    "only a call in a thought": (row(ASK, says(f"<think>{DRAFT}</think>No.")), row(ASK, says("No.", reasoning=DRAFT))),
    "hermes agent": (
        {
            "conversations": [
                {"from": "system", "value": AGENT_PROMPT},
                {"from": "human", "value": ASK["content"]},
                {"from": "gpt", "value": f"<think>\nHay.\n</think>\n{call_text('goats')}"},
                {"from": "tool", "value": f"<tool_response>\n{WRAPPED}\n</tool_response>"},
                {"from": "gpt", "value": "<think>\n</think>\nDone."},
            ]
        },
        row(ASK, feeds("goats", reasoning="Hay."), result('{"ok": true}'), DONE, system="You run a farm."),
    ),
    "a response beside": (row(*OPEN, response={"choices": [{"message": feeds("hens")}]}), TWO_REQUESTS),
    "a message beside": (row(*OPEN, ground_truth=feeds("hens")), TWO_REQUESTS),
    "calls beside": (row(*OPEN, answer=json.dumps([HENS])), TWO_REQUESTS),
    "text beside": (row(ASK, response="Done."), row(ASK, DONE)),
    "listed calls": (row(ASK, listed(GOATS, HENS)), row(ASK, feeds("goats", "hens"))),
    "text blocks": (
        row(
            ASK,
            feeds("goats"),
            result([{"type": "text", "text": '{"ok": true}', "annotations": None, "_meta": None}]),
            DONE,
        ),
        FED,
    ),
    "a whole MCP result": (
        row(
            ASK, feeds("goats"), result({"content": [{"type": "text", "text": '{"ok": true}'}], "isError": False}), DONE
        ),
        FED,
    ),
    "a tool's own typed objects": (
        row(ASK, feeds("goats"), result([{"type": "file", "size": 1}])),
        row(ASK, feeds("goats"), result('[{"type": "file", "size": 1}]')),
    ),
    "prompt and completion": (
        {"prompt": OPEN, "completion": [feeds("hens")], "tools": [FEED]},
        row(*(m | {"weight": 0} for m in OPEN), feeds("hens")),
    ),
    "a reasoning item after a call": (
        {
            "input": [ASK],
            "tools": [FEED],
            "output": [
                {"type": "function_call", "call_id": "c", **GOATS},
                {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hay."}]},
                {"type": "function_call_output", "call_id": "c", "output": "ok"},
            ],
        },
        row(ASK, feeds("goats", reasoning="Hay."), result("ok")),
    ),
    "chosen_response": (
        row(ASK, chosen_response=says("Which?"), rejected_response=listed(HENS)),
        pair([ASK], says("Which?"), feeds("hens")),
    ),
    "sides that are whole rows": (
        {"chosen": json.dumps(ONE_CALL), "rejected": json.dumps(row(ASK, feeds("hens")))},
        GOATS_OVER_HENS,
    ),
    "a tool that failed": (
        row(ASK, feeds("goats"), result("no hay") | {"success": False}),
        row(ASK, feeds("goats"), result("no hay")),
    ),
    "a good label": (ONE_CALL | {"kto_tag": True}, ONE_CALL),
}


@pytest.mark.parametrize(("value", "same_as"), SAME.values(), ids=SAME)
def test_a_row_is_read_as_it_was_meant(value, same_as):
    assert checked(value) == checked(same_as)


def test_the_plain_rows_that_others_are_compared_with_are_read_as_written():
    goats = (ToolCall.of("feed", {"pen": "goats"}),)
    assert checked(SAME["a call in a thought"][1]).messages[1] == Assistant("", goats, True, DRAFT)
    assert [message.content for message in checked(IN_ORDER).messages[2:4]] == ["hay", "water"]
    assert [turn.calls for _, turn in checked(retry(weight=0)).trained_turns()] == [goats]


def with_prompt(system, reply):
    return {
        "system": system,
        "conversations": [{"from": "user", "value": "Go."}, {"from": "assistant", "value": reply}],
    }


OFFER = "Here are the tools you can use:\n"
REFUSED = {
    "thumbs down": (ONE_CALL | {"kto_tag": False}, "nothing_to_train", "kto_tag labels the row as a bad example"),
    "feedback": (ONE_CALL | {"feedback": {"rating": "thumbs_down"}}, "nothing_to_train", "feedback labels"),
    "a wrong turn": (row(ASK, feeds("goats", is_correct=False)), "nothing_to_train", "messages[1].is_correct"),
    "a mask": (row(ASK, says("a", mask=1)), "unread_key", "messages[1].mask looks like a loss mask"),
    "a row's mask": (ONE_CALL | {"loss_mask": [0, 1]}, "unread_key", "loss_mask looks like a loss mask"),
    "a part's mask": (row(ASK, says([{"type": "text", "text": "a", "train": False}])), "unread_key", "a loss mask"),
    "a call": (row(ASK, says("a", action=GOATS)), "unread_key", "messages[1].action looks like a call"),
    "a result": (row(ASK, feeds("goats", tool_output="ok")), "unread_key", "tool_output looks like a result"),
    "an answer": (row(*OPEN, gold_reply="Fed."), "unread_key", "gold_reply looks like a result or an answer"),
    "more messages": (ONE_CALL | {"history": [ASK, DONE]}, "unread_key", "history looks like an answer"),
    "other arguments": (
        row(ASK, says("", tool_calls=[{"name": "feed", "with": {"pen": "a"}}])),
        "invalid_field",
        "with",
    ),
    "an image": (
        row(ASK, feeds("goats"), result([{"type": "image", "data": "AAAA", "mimeType": "image/png"}])),
        "invalid_field",
        "'image', not text",
    ),
    "an attachment": (row(ASK | {"experimental_attachments": [{"url": "a"}]}, DONE), "not_text", "attachments"),
    "endless reasoning": (row(ASK, says(f"<think>{DRAFT}")), "invalid_field", "the reasoning never ends"),
    "a reply in place of a result": (row(ASK, says(call_text("goats")), DONE), "call_without_result", "message 2"),
    "a cut response": (
        row(ASK, response={"choices": [{"message": DONE, "finish_reason": "length"}]}),
        "nothing_to_train",
        "was cut off",
    ),
    "a lost call": (
        row(ASK, response={"choices": [{"message": DONE, "finish_reason": "tool_calls"}]}),
        "invalid_field",
        "the call was not logged",
    ),
    "a stream": (row(ASK, response={"choices": [{"delta": DONE}]}), "invalid_field", "a stream"),
    "a server's history": ({"input": [ASK], "output": [DONE], "previous_response_id": "r"}, "invalid_field", "history"),
    "a schema elsewhere": (row(ASK, DONE, tools=[{"name": "f", "spec": SCHEMA}]), "invalid_field", "tools[0].spec"),
    "a built-in tool": (row(ASK, DONE, tools=[{"googleSearch": {}}]), "invalid_field", "only functions"),
    "tools as HTML": (with_prompt(f"{OFFER}<table><tr><td>feed</td></tr></table>", "<feed|x>"), "unread_tools", "JSON"),
    "tools as XML": (with_prompt(f"{OFFER}<tool_name>feed</tool_name>", "No."), "unread_tools", "JSON"),
    "no tools in the list": (with_prompt(f"{OFFER}[]. Use them.", "No."), "unread_tools", "empty"),
    "a foreign call": (
        with_prompt(f"{OFFER}{json.dumps([FEED])}", "{feed:(pen/'a')}"),
        "invalid_field",
        "another syntax",
    ),
}


@pytest.mark.parametrize(("value", "code", "message"), REFUSED.values(), ids=REFUSED)
def test_a_row_that_would_be_misread_is_refused(value, code, message):
    with pytest.raises(RowError) as raised:
        checked(value)
    assert raised.value.code == code and message in str(raised.value)


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        ({"id": 7, "created_at": "today", "metadata": {"shop": "north"}, "temperature": 0, "notes": None}, []),
        ({"label": "feeding", "answer": "hay", "reward": 0}, ["label", "answer", "reward"]),
        ({"gold_calls": [GOATS], "called_tools": ["feed"]}, ["gold_calls", "called_tools"]),
        (
            {"call_type": "single", "chosen_score": -0.5, "correct_answer": 0},
            ["call_type", "chosen_score", "correct_answer"],
        ),
        ({"messages": [ASK | {"mask": 0}, feeds("goats", masked=False)]}, ["messages[].mask"]),
        ({"metadata": {"plan": [HENS]}}, ["metadata"]),
        ({"tools": [FEED | {"function": FEED["function"] | {"owner": "Ann"}}]}, ["tools[].owner"]),
    ],
)
def test_a_key_that_changes_nothing_is_harmless_or_named(extra, named):
    [record] = RecordReader().records(ONE_CALL | extra)
    assert record.unread == named and record.item.messages == checked(ONE_CALL).messages


def test_unread_keys_are_named_once_for_the_file_with_their_counts(tmp_path):
    rows = [ONE_CALL, ONE_CALL | {"shop": "a", "task": 1}, row(ASK, says("No.", mood="low"), ASK, shop="b", task=2)]
    warnings = []
    path = write_rows(tmp_path / "rows.jsonl", rows)
    assert len(list(read_rows(path, ReadOptions(group_key="task"), on_warning=warnings.append))) == 3
    assert [(w.code, w.row, w.severity) for w in warnings] == [
        ("unanswered_request", 3, "warning"),
        ("unread_key", 2, "warning"),
    ]
    assert warnings[1].message == "these keys are not read: shop (2 rows), messages[].mood (1 row)"


def test_a_key_can_be_ignored_at_any_depth():
    value = row(ASK, feeds("goats", loss_scale=2, plan=HENS), label=0)
    [record] = RecordReader(ignored={"label", "plan", "loss_scale"}).records(value)
    assert (record.item, record.unread) == (checked(ONE_CALL), [])


def test_required_beside_the_parameters_is_enforced():
    properties = {"pen": {"type": "str"}, "kilos": {"type": "int, optional"}}
    tools = [{"name": "feed", "parameters": {"type": "dict", "properties": properties}, "required": ["pen"]}]
    assert read_item(row(ASK, DONE, tools=tools)).tools[0].parameters["required"] == ["pen"]
    with pytest.raises(RowError, match="pen"):
        checked(row(ASK, says("", tool_calls=[call({})]), tools=tools))


@pytest.mark.parametrize("key", ["parametersJsonSchema", "parameters_json_schema", "input_schema", "inputSchema"])
def test_a_schema_is_found_under_its_other_names(key):
    function = {"name": "feed", "description": "A test tool.", key: SCHEMA}
    for definition in (function, {"type": "function", "function": function}):
        assert read_tools([definition], "tools") == read_tools([FEED], "tools")


def test_geminis_schema_becomes_a_json_schema():
    pens = {"type": "ARRAY", "items": {"type": "STRING", "enum": ["HENS"]}, "min_items": "1", "format": None}
    [tool] = read_tools([{"name": "f", "parameters": {"type": "OBJECT", "properties": {"pen_ids": pens}}}], "tools")
    expected = {"type": "array", "items": {"type": "string", "enum": ["HENS"]}, "minItems": 1}
    assert tool.parameters == {"type": "object", "properties": {"pen_ids": expected}}
