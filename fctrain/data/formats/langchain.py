"""Takes LangChain's messages out of the wrappers in which `dumpd`, `messages_to_dict` and `model_dump` save them."""

from typing import Any

from fctrain.data.formats.unread import Unread

_PROVIDER_KEYS = ("tool_calls", "function_call", "reasoning_content", "refusal")
_STREAMED_KEYS = ("tool_call_chunks", "chunk_position")


def unwrap_message(entry: dict[str, Any], field: str, unread: Unread) -> dict[str, Any]:
    """Returns a LangChain message as a plain one, whose `type` is its role. Any other message is returned as it is."""
    if "type" not in entry and "additional_kwargs" not in entry:
        return entry
    match entry:
        case {"type": "constructor", "id": [*_, str(kind)], "kwargs": dict(inner)}:
            unread.check(entry, {"lc", "type", "id", "kwargs"}, field)
            entry = inner | {"type": kind}
        case {"type": str(kind), "data": dict(inner)} if "content" in inner:
            unread.check(entry, {"type", "data"}, field)
            entry = inner | {"type": kind}
    entry = dict(entry)
    if (kind := str(entry.get("type"))).endswith(("Message", "MessageChunk")):
        entry["type"] = kind.partition("Message")[0].lower()
    if entry.get("tool_calls"):
        for key in _STREAMED_KEYS:
            unread.check_row({key: entry.pop(key, None)}, set(), field, harmless={key})
    if isinstance(entry.get("additional_kwargs"), dict):
        extra = entry.pop("additional_kwargs")
        has_calls = bool(entry.get("tool_calls"))
        taken = {key for key in _PROVIDER_KEYS if extra.get(key) and not entry.get(key)}
        if has_calls:  # The provider's own spelling of them is then a copy.
            taken.discard("function_call")
        entry |= {key: extra[key] for key in taken}
        unread.check_row(extra, taken, f"{field}.additional_kwargs", harmless=set(_PROVIDER_KEYS))
    return entry
