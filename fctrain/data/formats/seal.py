"""Reads Seal-Tools rows, `{query, calling}`, whose tools are in a separate catalogue."""

import random
import re

from fctrain.chat.conversation import Assistant, Conversation, ToolSpec, User
from fctrain.data.formats.bodies import Body
from fctrain.data.formats.fields import decoded, objects, read_call, read_text
from fctrain.errors import RowError
from fctrain.tools.schema import find_tool
from fctrain.tools.similarity import distractors

DISTRACTORS = 3


def read_conversation(row: Body, catalogue: tuple[ToolSpec, ...]) -> Conversation:
    """Returns a Seal-Tools row as a conversation. `catalogue` is the data set's separate list of all its tools.

    The row lists no tools, so it is given those that it calls and a few unrelated ones, for the model to choose among.
    """
    if not catalogue:
        raise RowError("unknown_tool", "a Seal-Tools row needs its catalogue: give tool.jsonl as --tools or data.tools")
    query = read_text(row.take("query"), "query")
    calls = []
    for entry, field in objects(decoded(row.take("calling"), "calling"), "calling"):
        row.unread.check(entry, {"api", "parameters", "responses"}, field)  # `responses` are only placeholders
        calls.append(read_call({"name": entry.get("api"), "parameters": entry.get("parameters")}, field))
    tools = []
    for call in calls:
        if placeholder := re.search(r"API_call_\d+", call.arguments_json):
            raise RowError("placeholder", f"{call.name} is passed {placeholder[0]}, a result that the row lacks")
        if not (tool := find_tool(catalogue, call.name)):
            raise RowError("unknown_tool", f"the catalogue has no tool named {call.name}")
        tools.append(tool)
    rng = random.Random(query)
    tools = list(dict.fromkeys(tools))
    tools += distractors(tools, [query], catalogue, DISTRACTORS, rng)
    rng.shuffle(tools)
    return Conversation((User(query), Assistant("", tuple(calls))), tuple(tools))
