"""Which layout a row has, told from its keys."""

from dataclasses import replace
from itertools import takewhile
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, Preference, ToolSpec, User
from fctrain.data.formats import glaive, hermes, openai, seal, sharegpt, toolace, xlam
from fctrain.data.formats.definitions import read_tools
from fctrain.data.formats.fields import decoded, invalid, objects, with_system
from fctrain.errors import RowError

_MESSAGES = ("conversations", "conversation", "messages")
_BODIES = {"content", "tool_calls", "function_call"}
_MEDIA = ("images", "image", "audios", "videos")


def read_format(row: dict[str, Any], tools: tuple[ToolSpec, ...]) -> Conversation | Preference:
    """`tools` go to a row that lists none."""
    row = {key: value for key, value in row.items() if value is not None}
    if media := next((key for key in _MEDIA if row.get(key)), None):
        raise RowError("not_text", f"the row has {media}, and only text can be trained")
    if row.get("label") is False:
        raise RowError("nothing_to_train", "the row is labelled as a bad example; make it the rejected side of a pair")

    def or_given(own: tuple[ToolSpec, ...]) -> tuple[ToolSpec, ...]:
        return own or read_tools(row.get("tools"), "tools") or tools

    if pair := _preference(row):
        return replace(pair, prompt=replace(pair.prompt, tools=or_given(pair.prompt.tools)))
    if key := _first(row, _MESSAGES):
        conversation = _unwrapped(_conversation(row, key))
    elif isinstance(row.get("input"), list) or isinstance(row.get("output"), list):  # the Responses API
        conversation = _conversation({"system": row.get("instructions")} | row | {"input": _items(row)}, "input")
    elif "chat" in row:
        conversation = glaive.read_conversation(row)
    elif row.keys() >= {"query", "answers"}:
        conversation = xlam.read_conversation(row)
    elif row.keys() >= {"query", "calling"}:
        conversation = seal.read_conversation(row, tools)
    else:
        advice = "If one of them holds the messages, name it: --field messages=KEY, or `fields` in a source"
        raise RowError("unknown_layout", f"the row's layout is unknown: it has {', '.join(row) or 'no keys'}. {advice}")
    return replace(conversation, tools=or_given(conversation.tools))


def _items(row: dict[str, Any]) -> list[Any]:
    parts = [(row.get("input", []), "user"), (row.get("output", []), "assistant")]
    return [item for v, role in parts for item in (v if isinstance(v, list) else [{"role": role, "content": v}])]


def _first(row: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if key in row), None)


def _conversation(row: dict[str, Any], key: str) -> Conversation:
    if row.get("tools") and row.get("functions"):
        raise invalid("tools", "and functions are both given; keep one")
    tools = "functions" if row.get("functions") else "tools"
    value = row.get(key) if key == "prompt" else decoded(row.get(key), key)
    return Conversation(with_system(row, _messages(value, key, "user")), read_tools(row.get(tools), tools))


def _messages(value: Any, field: str, role: str) -> tuple[Message, ...]:
    """A list of messages or one message, either of which may be a JSON string; or the text of one in `role`."""
    if isinstance(text := value, str):
        listed = value if isinstance(value := strict_json.parsed(text), list) else [value]
        keys = [entry.keys() if isinstance(entry, dict) else set() for entry in listed]
        if not keys or not all(own >= {"from", "value"} or ("role" in own and own & _BODIES) for own in keys):
            value = {"role": role, "content": text}
    entries = objects([value] if isinstance(value, dict) else value, field)
    is_openai = all(entry.get("role") in openai.ROLES or "role" not in entry for entry, _ in entries)
    is_openai = is_openai and not any("from" in entry or "value" in entry for entry, _ in entries)
    return (openai if is_openai else sharegpt).read_messages(entries)


def _inline_layout(conversation: Conversation) -> Any:
    """The layout of a conversation whose tools or calls are inside its text."""
    return next((layout for layout in (hermes, toolace) if layout.matches(conversation)), None)


def _unwrapped(conversation: Conversation) -> Conversation:
    return layout.unwrap(conversation) if (layout := _inline_layout(conversation)) else conversation


def _preference(row: dict[str, Any]) -> Preference | None:
    def side(key: str) -> tuple[Message, ...]:
        return _messages(row.get(key), key, "assistant")

    if "preferred_output" in row:  # OpenAI's DPO files
        if not isinstance(row.get("input"), dict):
            raise invalid("input", "must be an object with messages")
        prompt = _conversation(row["input"], "messages")
        return _pair(prompt, side("preferred_output"), side("non_preferred_output"))

    if row.keys() & {"rejected_response", "rejected_messages"}:  # ms-swift
        whole = _conversation(row, _first(row, _MESSAGES) or "messages")
        if "rejected_messages" in row:
            return _from_whole(whole, _conversation(row, "rejected_messages"))
        # The rejected response stands for all that follows the last user message.
        cut = max((index + 1 for index, m in enumerate(whole.messages) if isinstance(m, User)), default=0)
        return _pair(whole.before(cut), whole.messages[cut:], side("rejected_response"))

    if not row.keys() & {"chosen", "rejected"}:
        return None
    chosen = side("chosen")
    if chosen and not isinstance(chosen[0], Assistant):  # each side repeats the prompt
        pair = _from_whole(_conversation(row, "chosen"), _conversation(row, "rejected"))
    else:
        pair = _pair(_conversation(row, _first(row, ("prompt", *_MESSAGES)) or "prompt"), chosen, side("rejected"))
    return replace(pair, rated=row.get("rated") is True)


def _from_whole(chosen: Conversation, rejected: Conversation) -> Preference:
    both = zip(chosen.messages, rejected.messages, strict=False)
    cut = sum(1 for _ in takewhile(lambda messages: messages[0] == messages[1], both))
    if chosen.messages == rejected.messages:
        raise RowError("identical_pair", "chosen and rejected are the same")
    return _pair(chosen.before(cut), chosen.messages[cut:], rejected.messages[cut:])


def _pair(prompt: Conversation, chosen: tuple[Message, ...], rejected: tuple[Message, ...]) -> Preference:
    if not (layout := _inline_layout(prompt.then(*chosen))):
        return Preference(prompt, chosen, rejected)
    unwrapped = layout.unwrap(prompt)
    cut = len(unwrapped.messages)
    try:
        rejected = layout.unwrap(prompt.then(*rejected)).messages[cut:]
    except RowError:
        if len(rejected) > 1:  # one broken call is a fine thing to reject, and stays the text that it is
            raise
    return Preference(unwrapped, layout.unwrap(prompt.then(*chosen)).messages[cut:], rejected)
