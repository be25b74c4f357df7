"""Reads xLAM rows, `{query, tools, answers}`. Each field may be stored as a JSON string."""

import random
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, User
from fctrain.data.formats import openai
from fctrain.data.formats.definitions import read_tools
from fctrain.data.formats.fields import decoded, objects, read_call, read_text, with_system
from fctrain.data.language import SENTENCES, language_of


def read_conversation(row: dict[str, Any]) -> Conversation:
    query = row["query"]
    listed = strict_json.parsed(query) if isinstance(query, str) else query
    messages: tuple[Message, ...]
    if isinstance(listed, list) and listed and all(isinstance(entry, dict) and "role" in entry for entry in listed):
        messages = openai.read_messages(objects(listed, "query"))
    else:
        messages = (User(read_text(query, "query")),)
    calls = tuple(read_call(*call) for call in objects(decoded(row["answers"], "answers"), "answers"))
    # An empty list means that no tool fits. The row has no reply for that, so it gets a stock refusal.
    request = messages[-1].content
    refusal = "" if calls else random.Random(request).choice(SENTENCES[language_of(request)].refusals)
    return Conversation((*with_system(row, messages), Assistant(refusal, calls)), read_tools(row.get("tools"), "tools"))
