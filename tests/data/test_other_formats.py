"""The formats of public data sets and other frameworks. OpenAI's and ShareGPT's basics are in test_formats.py."""

import json

import pytest

from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.wire import row_dict
from fctrain.data.formats.definitions import read_tools
from fctrain.data.rows import read_item
from fctrain.errors import RowError
from tests.samples import (
    FEED,
    GOATS_OVER_HENS,
    ONE_CALL,
    PARALLEL,
    TEXT_AND_CALL,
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
)

ASK, BOTH = user("Feed the goats."), PARALLEL["messages"][0]["content"]
GOATS, HENS = ({"name": "feed", "arguments": {"pen": pen}} for pen in ("goats", "hens"))
FLAT = {"type": "function", **FEED["function"]}


def system(content):
    return {"role": "system", "content": content}


def turns(*pairs, keys=("from", "value"), under="conversations", **extra):
    listed = [dict(zip(keys, (role, v if isinstance(v, str) else json.dumps(v)), strict=True)) for role, v in pairs]
    return {under: listed, **extra}


def swift(*pairs, **extra):
    return turns(*pairs, keys=("role", "content"), under="messages", tools=json.dumps([FEED]), **extra)


def responses(*named):
    return "\n".join(f"<tool_response>\n{json.dumps({'name': n, 'content': c})}\n</tool_response>" for n, c in named)


HERMES_SYSTEM = (
    "You run a farm. Signatures are within <tools></tools> XML tags. Here they are: <tools>\n"
    f"{[FEED]!r}\n</tools> Be brief. Answer within <tool_call></tool_call> tags as follows:\n"
    '<tool_call>\n{"name": <name>, "arguments": <args>}\n</tool_call>'
)
TOOLACE_SYSTEM = (
    f"You run a farm.\nHere is a list of functions that you can invoke:\n{json.dumps([FEED['function']])}"
    ". \nShould you decide to return the function call(s). \nPut it in the format of [func1(a=b), func2(c)]\n"
)
THINKS = row(ASK, feeds("goats", reasoning_content="They are hungry."))
TWO_TOOLS = [FEED, {"name": "tank", "parameters": "{}"}]
SWAPPED = [{"role": "tool", "name": name, "content": f"from {name}"} for name in ("tank", "feed")]
IN_ORDER = row(
    ASK, says("", tool_calls=[GOATS, {"name": "tank"}]), result("from feed"), result("from tank"), tools=TWO_TOOLS
)

SAME = {
    "responses": (
        {
            "input": [
                user([{"type": "input_text", "text": BOTH}]),
                *({"type": "function_call", "call_id": c["arguments"]["pen"], **c} for c in (GOATS, HENS)),
                {"type": "function_call_output", "call_id": "hens", "output": "tray full"},
                {"type": "function_call_output", "call_id": "goats", "output": "trough full"},
                {"type": "message", **says([{"type": "output_text", "text": "Both are fed."}])},
            ],
            "tools": [FLAT],
        },
        PARALLEL,
    ),
    "reasoning part": (
        row(ASK, feeds("goats", content=[{"type": "thinking", "thinking": "They are hungry."}])),
        THINKS,
    ),
    "reasoning item": (
        row(
            ASK,
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "They are hungry."}]},
            {"type": "function_call", **GOATS},
        ),
        THINKS,
    ),
    "preferred_output": (
        {"input": row(ASK), "preferred_output": [feeds("goats")], "non_preferred_output": [feeds("hens")]},
        GOATS_OVER_HENS,
    ),
    "whole sides": (
        {"chosen": [ASK, feeds("goats")], "rejected": [ASK, feeds("hens")], "tools": [FEED]},
        GOATS_OVER_HENS,
    ),
    "text pair": (
        {"prompt": "Hi", "chosen": "Hello.", "rejected": "No.", "tools": [FEED]},
        pair([user("Hi")], says("Hello."), says("No.")),
    ),
    "role spellings": (
        turns(
            ("Human", BOTH),
            ("function-call", [GOATS, HENS]),
            ("function_response", "trough full"),
            ("tool", "tray full"),
            ("model", "Both are fed."),
            tools=[FEED],
        ),
        PARALLEL,
    ),
    "swift": (
        swift(("user", "The goats are bleating."), ("assistant", "They are hungry."), ("tool_call", GOATS)),
        TEXT_AND_CALL,
    ),
    "swift pair": (
        swift(("user", "Feed the goats."), ("tool_call", GOATS), rejected_response="No."),
        pair([ASK], feeds("goats"), says("No.")),
    ),
    "glaive": (
        {
            "system": f"SYSTEM: You have functions -\n{json.dumps(FEED['function'], indent=4)}\n\n",
            "chat": "USER: Feed them.\n\n\n"
            'ASSISTANT: <functioncall> {"name": "feed", "arguments": \'{"pen": "Ann\\\'s"}\'}'
            " <|endoftext|>\n\n\nFUNCTION RESPONSE: ok\n\n\nASSISTANT: Fed.\nAll of them. <|endoftext|>\n\n\n",
        },
        row(system("You have functions"), user("Feed them."), feeds("Ann's"), result("ok"), says("Fed.\nAll of them.")),
    ),
    "hermes": (
        turns(
            ("system", HERMES_SYSTEM),
            ("human", BOTH),
            ("gpt", f"<tool_call>\n{GOATS!r}\n</tool_call>\n{call_text('hens')}"),
            ("tool", responses(("feed", "trough full"), ("feed", "tray full"))),
            ("gpt", "Both are fed."),
        ),
        row(system("You run a farm. Be brief."), *PARALLEL["messages"]),
    ),
    "hermes tag in a string": (
        turns(("human", "Go."), ("gpt", call_text("</tool_call> }")), tools=[FEED]),
        row(user("Go."), feeds("</tool_call> }")),
    ),
    "hermes pair": (
        turns(("human", "Feed the goats."), tools=[FEED], chosen=call_text("goats"), rejected=call_text("hens")),
        GOATS_OVER_HENS,
    ),
    "toolace": (
        turns(
            ("system", TOOLACE_SYSTEM),
            ("user", BOTH),
            ("assistant", "[feed(pen=\"goats\"), feed(pen='hens')]"),
            ("tool", [{"name": "feed", "results": "trough full"}, {"name": "feed", "results": "tray full"}]),
            ("assistant", "Both are fed."),
        ),
        row(system("You run a farm."), *PARALLEL["messages"]),
    ),
    "xlam": ({"query": "Feed the goats.", "tools": json.dumps([FEED]), "answers": json.dumps([GOATS])}, ONE_CALL),
    "responses output": (
        {
            "instructions": "Be brief.",
            "input": "Feed the goats.",
            "output": [{"type": "function_call", **GOATS}],
            "tools": [FLAT],
        },
        row(system("Be brief."), *ONE_CALL["messages"]),
    ),
    "pair of json strings": ({key: json.dumps(value) for key, value in GOATS_OVER_HENS.items()}, GOATS_OVER_HENS),
    "thinking call": (
        turns(
            ("human", ASK["content"]),
            ("function_call", f"<think>They are hungry.</think>{json.dumps(GOATS)}"),
            tools=[FEED],
        ),
        THINKS,
    ),
    "train mark": (
        row(ASK, says("No.", train=False), ASK, feeds("goats")),
        row(ASK, says("No.", weight=0), ASK, feeds("goats")),
    ),
    "ipython": (row(ASK, feeds("goats"), {"role": "ipython", "content": "ok"}), row(ASK, feeds("goats"), result("ok"))),
    "named results": (
        row(ASK, {"role": "tool_call", "content": json.dumps([GOATS, {"name": "tank"}])}, *SWAPPED, tools=TWO_TOOLS),
        IN_ORDER,
    ),
    "hermes named results": (
        row(ASK, says(call_text("goats") + '<tool_call>{"name": "tank"}</tool_call>'), *SWAPPED, tools=TWO_TOOLS),
        IN_ORDER,
    ),
    "inline tools beside real calls": (
        {"messages": [system(f"<tools>{json.dumps(FEED)}</tools>"), *ONE_CALL["messages"]]},
        ONE_CALL,
    ),
    "xlam messages": ({"query": [ASK], "tools": [FEED["function"]], "answers": [GOATS]}, ONE_CALL),
}


@pytest.mark.parametrize(("value", "same_as"), SAME.values(), ids=SAME)
def test_a_format_gives_its_conversation_and_converting_again_changes_nothing(value, same_as):
    assert checked(value) == checked(same_as)
    assert checked(row_dict(checked(value))) == checked(value)


def test_hermes_markup_is_rendered_once():
    text = QWEN.render(checked(SAME["hermes"][0])).text
    assert (text.count('"name": "feed", "description"'), text.count("<tool_response>")) == (1, 2)


def test_toolace_names_keep_their_spaces_and_values_their_types():
    pump = {"name": "Pump (v2), API", "parameters": {"type": "dict", "properties": {"from": {"type": "any"}}}}
    tools = json.dumps([pump, {"name": "Tank Level", "parameters": {}, "required": None}])
    text = '[Pump (v2), API(from={"a": [1, -2.5, true, None, "x), y="]}), Tank Level()]'
    first, second = checked(turns(("user", "Go."), ("assistant", text), system=f"Tools: {tools}")).calls()
    assert (first.name, first.arguments) == (pump["name"], {"from": {"a": [1, -2.5, True, None, "x), y="]}})
    assert (second.name, second.arguments) == ("Tank Level", {})


def test_flat_parameters_become_a_schema():
    types = {"type": "str", "b": "int, optional", "c": "List[Tuple[float, float]]", "d": "Dict[str, Any]", "e": "Any"}
    flat = {name: {"type": spelled} for name, spelled in types.items()} | {"f": {"type": "bool", "default": False}}
    [tool] = read_tools([{"name": "f", "parameters": flat}], "tools")
    assert tool.parameters["required"] == ["type", "c", "d", "e"]
    assert list(tool.parameters["properties"].values()) == [
        {"type": "string"},
        {"type": "integer"},
        {"type": "array", "items": {"type": "array", "items": {"type": "number"}}},
        {"type": "object"},
        {},
        {"type": "boolean", "default": False},
    ]


def test_an_xlam_row_with_no_answers_declines_in_its_own_language():
    turn = checked({"query": "帮我订一张机票", "tools": [FEED], "answers": "[]"}).messages[-1]
    assert not turn.calls and "工具" in turn.content


def test_seal_rows_join_their_catalogue_and_get_distractors():
    names = ["feedPen", "feedPens", "mowLawn", "paintBarn", "sellWool", "fixRoof"]
    catalogue = read_tools([{"api_name": n, "parameters": {"pen": {"type": "str"}}} for n in names], "tools")

    def seal(pen):
        return {
            "query": "Feed them.",
            "calling": [{"api": "feedPen", "parameters": {"pen": pen}, "responses": ["API_call_0"]}],
        }

    offered = [tool.name for tool in read_item(seal("goats"), catalogue).tools]
    assert len(offered) == 4 and "feedPen" in offered and "feedPens" not in offered
    with pytest.raises(RowError, match="API_call_3"):
        read_item(seal("API_call_3"), catalogue)
    with pytest.raises(RowError, match="catalogue"):
        read_item(seal("goats"))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (ONE_CALL | {"images": ["a.png"]}, "has images"),
        (row(ASK, says("a"), tools=[{"type": "web_search"}]), "type 'web_search'"),
        (row(ASK, says("<tool_call>\n{'name': 'feed'")), "never closed"),
        (row(ASK, says("<tool_call>{'name': str(1), 'arguments': {}}</tool_call>")), "neither JSON nor"),
        (row(ASK, says("[feed(pen=len('a'))]")), "neither JSON nor"),
        (row(ASK, says('[feed("goats")]')), "without a name"),
        (row(ASK, says("", tool_calls=[call("[" * 101 + "]" * 101)])), "nested more than 100"),
        (row(ASK, says("", tool_calls=[call({}, "f")]), tools=[tool_of("f", {"a": {"type": "dict"}})]), "is invalid"),
        (ONE_CALL | {"label": False}, "bad example"),
        (row(ASK, says("a", function_calls=[GOATS])), "move it to tool_calls"),
        (row(ASK, says("a"), tools=[{"name": "f", "parameters": {"type": "string"}}]), "must have the type object"),
        (row(ASK, says("a"), tools=[tool_of("f", {"a": {"$ref": "#/type"}})]), "no schema inside it"),
        (row(ASK, says("a"), tools=[tool_of("f", {"a": {"$ref": "#/$defs/A"}})]), "no schema inside it"),
        ({"system": "", "chat": "Hello"}, "must begin with USER"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(value, message):
    with pytest.raises(RowError, match=message):
        checked(value)
