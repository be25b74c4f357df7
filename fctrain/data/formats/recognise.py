"""Recognises a row's layout from its keys, and passes the row to that layout's reader."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from fctrain.chat.conversation import Assistant, Conversation, Message, Preference, System, ToolSpec, untrained
from fctrain.data.formats import glaive, seal, toolace, xlam
from fctrain.data.formats.bodies import MESSAGE_KEYS, Body
from fctrain.data.formats.fields import Entry, first_of, invalid, objects
from fctrain.data.formats.in_text import reader_of_text
from fctrain.data.formats.messages import read_messages
from fctrain.data.formats.pairs import PAIR_KEYS, read_pair
from fctrain.data.formats.responses import announces_calls, response_messages
from fctrain.data.formats.turns import with_turns_joined
from fctrain.data.formats.unread import Unread
from fctrain.errors import RowError

_MEDIA = ("images", "image", "audios", "videos")
_REPLY_KEYS = ("response", "completion", "output")  # Under these, plain text is the reply too.
_ANSWER_KEYS = (*_REPLY_KEYS, "ground_truth", "answer", "reference_answer", "expected_output", "target")


def read_format(
    value: dict[str, Any], tools: tuple[ToolSpec, ...], unread: Unread | None = None
) -> Conversation | Preference:
    """Detects a data row's layout from its keys, and returns it as a conversation or a preference pair.

    A row that lists no tools gets `tools`. The keys that are not read are recorded in `unread`. Raises a RowError if
    the layout is unknown or the row is invalid.
    """
    row = Body(value, unread or Unread())
    for key in _MEDIA:
        if row.value.get(key):
            raise RowError("not_text", f"the row has {key}, and only text can be trained")
    if row.value.get("previous_response_id"):
        raise invalid("previous_response_id", "is set, so the server kept the history, and the row lacks it")
    for key in ("label", "kto_tag"):
        if row.value.get(key) is True:
            row.take(key)

    if not PAIR_KEYS.isdisjoint(row.value):
        pair = read_pair(row)
        row.close()
        return replace(pair, prompt=replace(pair.prompt, tools=pair.prompt.tools or tools))
    conversation = _conversation(row, tools)
    own_tools = conversation.tools or (() if "tools" in row.taken else row.tools())
    if not own_tools:
        toolace.refuse_unread_tools(conversation, has_default=bool(tools))
    row.close()
    messages = tuple([_shared_system(m) if isinstance(m, System) else m for m in conversation.messages])
    return Conversation(with_turns_joined(messages), own_tools or tools)


@lru_cache(maxsize=1024)
def _shared_system(message: System) -> System:
    """The first copy that was read of a system prompt, so that a long one is not held again for each row."""
    return message


def _conversation(row: Body, catalogue: tuple[ToolSpec, ...]) -> Conversation:
    value = row.value
    if key := first_of(value, MESSAGE_KEYS):
        conversation = row.conversation(key)
        if answer := _answer(row, conversation.messages):
            conversation = conversation.then(*answer)
    elif isinstance(value.get("input"), list) or isinstance(value.get("output"), list) or _is_request(value, "input"):
        return _from_responses_api(row)
    elif "chat" in value:
        return glaive.read_conversation(row)
    elif value.keys() >= {"query", "answers"}:
        return xlam.read_conversation(row)
    elif value.keys() >= {"query", "calling"}:
        return seal.read_conversation(row, catalogue)
    elif _is_request(value, "prompt") or value.keys() >= {"prompt", "completion"}:  # TRL trains only the completion.
        prompt = row.conversation("prompt")
        conversation = Conversation(untrained(prompt.messages) + _answer(row, ()), prompt.tools)
    else:
        advice = "If one of them holds the messages, name it: --field messages=KEY, or `fields` in a source"
        listed = ", ".join(value) or "no keys"
        raise RowError("unknown_layout", f"the row's layout is unknown: it has {listed}. {advice}")
    unwrap = reader_of_text(conversation)
    return unwrap(conversation, row.unread) if unwrap else conversation


def _is_request(row: dict[str, Any], key: str) -> bool:
    return key in row and "response" in row


def _answer(row: Body, history: tuple[Message, ...]) -> tuple[Message, ...]:
    """Returns the answer that a row keeps beside its messages, if they end without one."""
    if history and isinstance(history[-1], Assistant):
        return ()
    for key in _ANSWER_KEYS:
        if key in row.taken or row.value.get(key) in (None, "") or not (entries := _answer_entries(row, key)):
            continue
        row.take(key)
        answer = read_messages(entries, row.unread)
        # An agent's output may repeat the request.
        request = tuple(message for message in history if not isinstance(message, System))
        answer = answer[len(request) :] if answer[: len(request)] == request else answer
        if not answer or not isinstance(answer[0], Assistant):
            raise invalid(key, "must begin with the assistant's turn")
        if not Conversation(answer).calls() and announces_calls(row.value[key]):
            raise invalid(key, "says that the model called a tool, but the call was not logged")
        return answer
    return ()


def _answer_entries(row: Body, key: str) -> list[Entry] | None:
    value = row.value[key]
    entries = response_messages(value, key, row.unread)
    if entries is None and isinstance(value, str) and key in _REPLY_KEYS:
        return [({"role": "assistant", "content": value}, key)]
    return entries


def _from_responses_api(row: Body) -> Conversation:
    """Reads a row of OpenAI's Responses API: its `instructions`, its `input` items, and then its `output`."""
    entries: list[Entry] = []
    for key, role in (("input", "user"), ("output", "assistant")):
        value = row.value.get(key, [])
        if not isinstance(value, dict):
            entries += objects(row.take(key) or [], key) if isinstance(value, list) else row.entries(key, role)
    if "system" not in row.value and "instructions" in row.value:
        row.value["system"] = row.take("instructions")
    conversation = row.around(read_messages(entries, row.unread))
    return conversation.then(*_answer(row, conversation.messages))
