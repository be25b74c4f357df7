"""Writing a conversation as the `messages` of an OpenAI-style request, with what a reasoning model needs back.

DeepSeek and Kimi refuse a conversation unless each turn comes back with its reasoning, and Gemini unless its calls come
back with their signatures. Those fields are kept in the turn's `server_fields`, exactly as the server sent them.
"""

import json
from itertools import count
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation
from fctrain.chat.wire import message_dicts
from fctrain.models.remote.adjustments import REASONING_FIELDS

_SIGNATURE_FIELDS = ("extra_content", "provider_specific_fields")  # where Gemini and LiteLLM put a signature
_CALL_FIELDS = ("id", *_SIGNATURE_FIELDS)  # Kimi's ids have a form of their own, and OpenRouter's reasoning cites ids.


def server_fields_of(message: dict[str, Any], turn: Assistant) -> str:
    """Returns, as JSON, the parts of a server's `message` that go back with `turn`, which was read from it."""
    content, inline_reasoning = message.get("content"), ""
    if isinstance(content, str) and content.endswith(turn.content):
        inline_reasoning = content.removesuffix(turn.content)
    return strict_json.dumps(
        {
            "inline_reasoning": inline_reasoning,
            "message": _picked(message, (*REASONING_FIELDS, "extra_content")),
            "calls": [_picked(call, _CALL_FIELDS) for call in message.get("tool_calls") or ()],
        }
    )


def request_messages(prompt: Conversation, names: dict[str, str]) -> list[dict[str, Any]]:
    """Returns the prompt's messages as the API takes them. `names` maps each tool's name to the one that is sent."""
    messages = message_dicts(prompt.messages)
    used_ids: set[str] = set()
    unanswered_ids: list[str] = []
    for source, message in zip(prompt.messages, messages, strict=True):
        if message["role"] == "tool" and unanswered_ids:
            message["tool_call_id"] = unanswered_ids.pop(0)
        if not isinstance(source, Assistant):
            continue
        message.pop("weight", None)
        if source.server_fields:
            _restore(message, json.loads(source.server_fields))
        for call, entry in zip(source.calls, message.get("tool_calls", ()), strict=True):
            entry["function"] = {"name": names[call.name], "arguments": call.arguments_json}
            if not isinstance(entry["id"], str) or entry["id"] in used_ids:  # Some servers repeat an id.
                entry["id"] = next(new for number in count(1) if (new := f"call_{number}") not in used_ids)
            used_ids.add(entry["id"])
        unanswered_ids = [entry["id"] for entry in message.get("tool_calls", ())]
    return messages


def _restore(message: dict[str, Any], saved: dict[str, Any]) -> None:
    """Puts a turn's reasoning back into `message` in the form in which its server sent it."""
    message.pop("reasoning_content", None)
    message |= saved["message"] | {"content": saved["inline_reasoning"] + message["content"]}
    for entry, fields in zip(message.get("tool_calls", ()), saved["calls"], strict=False):
        entry |= fields


def _picked(entry: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: entry[name] for name in names if entry.get(name)}
