"""Recognises a row's format from its keys, and passes the row to that format's reader."""

from dataclasses import replace
from functools import lru_cache
from itertools import takewhile
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, Preference, System, ToolSpec, User
from fctrain.data.formats import glaive, hermes, openai, seal, sharegpt, toolace, xlam
from fctrain.data.formats.definitions import read_tools
from fctrain.data.formats.fields import decoded, invalid, objects, with_system
from fctrain.errors import RowError

_MESSAGES = ("conversations", "conversation", "messages")
_BODIES = {"content", "tool_calls", "function_call"}
_MEDIA = ("images", "image", "audios", "videos")


def read_format(row: dict[str, Any], tools: tuple[ToolSpec, ...]) -> Conversation | Preference:
    """Detects a data row's format from its keys, and returns it as a conversation or a preference pair.

    A row that lists no tools gets `tools`. Raises a RowError if the format is unknown or the row is invalid.
    """
    row = {key: value for key, value in row.items() if value is not None}
    if media := next((key for key in _MEDIA if row.get(key)), None):
        raise RowError("not_text", f"the row has {media}, and only text can be trained")
    if row.get("label") is False:
        raise RowError("nothing_to_train", "the row is labelled as a bad example; make it the rejected side of a pair")

    def or_default(own: tuple[ToolSpec, ...]) -> tuple[ToolSpec, ...]:
        return own or read_tools(row.get("tools"), "tools") or tools

    if pair := _preference(row):
        return replace(pair, prompt=replace(pair.prompt, tools=or_default(pair.prompt.tools)))
    if key := _first_key(row, _MESSAGES):
        conversation = _unwrapped(_conversation(row, key))
    elif isinstance(row.get("input"), list) or isinstance(row.get("output"), list):  # the Responses API
        conversation = _conversation(
            {"system": row.get("instructions")} | row | {"input": _response_items(row)}, "input"
        )
    elif "chat" in row:
        conversation = glaive.read_conversation(row)
    elif row.keys() >= {"query", "answers"}:
        conversation = xlam.read_conversation(row)
    elif row.keys() >= {"query", "calling"}:
        conversation = seal.read_conversation(row, tools)
    else:
        advice = "If one of them holds the messages, name it: --field messages=KEY, or `fields` in a source"
        raise RowError("unknown_layout", f"the row's layout is unknown: it has {', '.join(row) or 'no keys'}. {advice}")
    messages = tuple(_shared_system(m) if isinstance(m, System) else m for m in conversation.messages)
    return Conversation(messages, or_default(conversation.tools))


@lru_cache(maxsize=1024)
def _shared_system(message: System) -> System:
    """The first copy that was read of a system prompt, so that a long one is not held again for each row."""
    return message


def _response_items(row: dict[str, Any]) -> list[Any]:
    """Returns the whole conversation in a row of OpenAI's Responses API: its `input` items, then its `output`."""
    items: list[Any] = []
    for key, role in (("input", "user"), ("output", "assistant")):
        value = row.get(key, [])
        items += value if isinstance(value, list) else [{"role": role, "content": value}]
    return items


def _first_key(row: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if key in row), None)


def _conversation(row: dict[str, Any], key: str) -> Conversation:
    """Returns the conversation whose messages are in `row[key]`, with the row's `system` prompt and `tools`."""
    if row.get("tools") and row.get("functions"):
        raise invalid("tools", "and functions are both given; keep one")
    tools = "functions" if row.get("functions") else "tools"
    value = row.get(key) if key == "prompt" else decoded(row.get(key), key)
    return Conversation(with_system(row, _messages(value, key, "user")), read_tools(row.get(tools), tools))


def _messages(value: Any, field: str, role: str) -> tuple[Message, ...]:
    """Reads a list of messages or one message, either of which may be a JSON string.

    Any other string is taken as the text of one message in `role`.
    """
    if isinstance(value, str):
        parsed = strict_json.parsed(value)
        listed = parsed if isinstance(parsed, list) else [parsed]
        value = parsed if listed and all(map(_is_message, listed)) else {"role": role, "content": value}
    entries = objects([value] if isinstance(value, dict) else value, field)
    is_openai = all(entry.get("role") in openai.ROLES or "role" not in entry for entry, _ in entries)
    is_openai = is_openai and not any("from" in entry or "value" in entry for entry, _ in entries)
    return (openai if is_openai else sharegpt).read_messages(entries)


def _is_message(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return False
    return entry.keys() >= {"from", "value"} or ("role" in entry and bool(entry.keys() & _BODIES))


def _inline_format(conversation: Conversation) -> Any:
    """Returns the module that parses the tools and calls written inside this conversation's text, or None.

    That is `hermes` for `<tool_call>` blocks, and `toolace` for calls such as `[Name(x=1)]`.
    """
    return next((reader for reader in (hermes, toolace) if reader.matches(conversation)), None)


def _unwrapped(conversation: Conversation) -> Conversation:
    return reader.unwrap(conversation) if (reader := _inline_format(conversation)) else conversation


def _preference(row: dict[str, Any]) -> Preference | None:
    """Reads the row as a preference pair, or returns None if it is not one."""

    def side(key: str) -> tuple[Message, ...]:
        return _messages(row.get(key), key, "assistant")

    if "preferred_output" in row:  # OpenAI's DPO files
        if not isinstance(row.get("input"), dict):
            raise invalid("input", "must be an object with messages")
        prompt = _conversation(row["input"], "messages")
        return _pair(prompt, side("preferred_output"), side("non_preferred_output"))

    if row.keys() & {"rejected_response", "rejected_messages"}:  # ms-swift
        whole = _conversation(row, _first_key(row, _MESSAGES) or "messages")
        if "rejected_messages" in row:
            return _from_whole(whole, _conversation(row, "rejected_messages"))
        # The rejected response replaces all that follows the last user message.
        cut = max((index + 1 for index, m in enumerate(whole.messages) if isinstance(m, User)), default=0)
        return _pair(whole.before(cut), whole.messages[cut:], side("rejected_response"))

    if not row.keys() & {"chosen", "rejected"}:
        return None
    chosen = side("chosen")
    if chosen and not isinstance(chosen[0], Assistant):  # each side repeats the prompt
        pair = _from_whole(_conversation(row, "chosen"), _conversation(row, "rejected"))
    else:
        pair = _pair(_conversation(row, _first_key(row, ("prompt", *_MESSAGES)) or "prompt"), chosen, side("rejected"))
    return replace(pair, rated=row.get("rated") is True)


def _from_whole(chosen: Conversation, rejected: Conversation) -> Preference:
    """Returns the preference pair for two whole conversations. The messages that both begin with are its prompt."""
    both = zip(chosen.messages, rejected.messages, strict=False)
    cut = sum(1 for _ in takewhile(lambda messages: messages[0] == messages[1], both))
    if chosen.messages == rejected.messages:
        raise RowError("identical_pair", "chosen and rejected are the same")
    return _pair(chosen.before(cut), chosen.messages[cut:], rejected.messages[cut:])


def _pair(prompt: Conversation, chosen: tuple[Message, ...], rejected: tuple[Message, ...]) -> Preference:
    """Returns a preference pair, with any tools and calls that Hermes or ToolACE wrote inside its text parsed out."""
    if not (reader := _inline_format(prompt.then(*chosen))):
        return Preference(prompt, chosen, rejected)
    unwrapped = reader.unwrap(prompt)
    cut = len(unwrapped.messages)
    try:
        rejected = reader.unwrap(prompt.then(*rejected)).messages[cut:]
    except RowError:
        if len(rejected) > 1:  # a single broken call is worth rejecting, so it is kept as text
            raise
    return Preference(unwrapped, reader.unwrap(prompt.then(*chosen)).messages[cut:], rejected)
