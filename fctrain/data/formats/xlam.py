"""Reads xLAM rows, `{query, tools, answers}`. Each field may be stored as a JSON string."""

import random

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, User
from fctrain.data.formats.bodies import Body
from fctrain.data.formats.fields import decoded, objects, read_text
from fctrain.data.formats.messages import read_messages
from fctrain.data.formats.parts import read_labelled_call
from fctrain.data.language import SENTENCES, language_of


def read_conversation(row: Body) -> Conversation:
    query = row.take("query")
    listed = strict_json.parsed(query) if isinstance(query, str) else query
    messages: tuple[Message, ...]
    if isinstance(listed, list) and listed and all(isinstance(entry, dict) and "role" in entry for entry in listed):
        messages = read_messages(objects(listed, "query"), row.unread)
    else:
        messages = (User(read_text(query, "query")),)
    answers = objects(decoded(row.take("answers"), "answers"), "answers")
    calls = tuple(read_labelled_call(call, field, row.unread).call for call, field in answers)
    # An empty list means that no tool fits. The row has no reply for that, so it gets a stock refusal.
    request = messages[-1].content
    refusal = "" if calls else random.Random(request).choice(SENTENCES[language_of(request)].refusals)
    return row.around((*messages, Assistant(refusal, calls)))
