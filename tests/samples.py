"""Small rows about one tool, in OpenAI's shapes, and the text that they should become."""

import json

from fctrain.chat.dialects.qwen import QWEN
from fctrain.data.audit.checks import check_content
from fctrain.data.rows import read_item

END = "<|im_end|>"


def tool_of(name, properties, required=()):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"type": "function", "function": {"name": name, "description": "A test tool.", "parameters": parameters}}


FEED = tool_of("feed", {"pen": {"type": "string"}, "kilos": {"type": "number"}, "wet": {"type": "boolean"}}, ["pen"])


def user(content):
    return {"role": "user", "content": content}


def says(content, **extra):
    return {"role": "assistant", "content": content, **extra}


def call(arguments, name="feed", **extra):
    return {"type": "function", "function": {"name": name, "arguments": arguments}, **extra}


def feeds(*pens, content="", **extra):
    return says(content, tool_calls=[call({"pen": pen}, id=pen) for pen in pens], **extra)


def result(content, id=None):
    return {"role": "tool", "content": content, **({"tool_call_id": id} if id else {})}


def row(*messages, tools=(FEED,), **extra):
    return {"messages": list(messages), "tools": list(tools), **extra}


def pair(prompt, chosen, rejected, **extra):
    return {"prompt": prompt, "chosen": [chosen], "rejected": [rejected], "tools": [FEED], **extra}


def call_text(pen):
    return f'<tool_call>\n{{"name": "feed", "arguments": {{"pen": "{pen}"}}}}\n</tool_call>'


def checked(value):
    item = read_item(value)
    check_content(item, QWEN)
    return item


def write_rows(path, rows):
    path.write_text("".join(json.dumps(value, ensure_ascii=False) + "\n" for value in rows), encoding="utf-8")
    return str(path)


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


ONE_CALL = row(user("Feed the goats."), feeds("goats"))
TEXT_AND_CALL = row(user("The goats are bleating."), feeds("goats", content="They are hungry."))
PARALLEL = row(
    user("Feed goats and hens."),
    feeds("goats", "hens"),
    result("trough full", "goats"),
    result("tray full", "hens"),
    says("Both are fed."),
)
TWO_REQUESTS = row(
    user("Feed the goats."), feeds("goats"), result("ok"), says("Done."), user("Hens too."), feeds("hens")
)
GOATS_OVER_HENS = pair([user("Feed the goats.")], feeds("goats"), feeds("hens"))
FEEDINGS = [
    row(user(request), feeds("goats"), result('{"trough": "brimming"}'), says(words))
    for request in ("Feed the goats!", "Feed the goats..")
    for words in ("Done.", "Fed.", "Yes.")
]


def case_of(test_id, pen="goats", **extra):
    """A test case whose request is its id. With no pen, no call is due."""
    due = {"expected_tool": "feed", "expected_params": {"pen": pen}} if pen else {"expected_tool": None}
    return {"test_id": test_id, "input": test_id, **due, "tools": [FEED], **extra}
