"""Reads messages in which calls have a role of their own: ShareGPT's `{from, value}` and ms-swift's roles."""

import re
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Message
from fctrain.data.formats import openai
from fctrain.data.formats.fields import (
    Entry,
    decoded,
    invalid,
    is_trained,
    read_call,
    read_reply,
    read_result,
    read_text,
)

_SPELLINGS = {
    "system": "system developer",
    "user": "human user",
    "assistant": "gpt assistant chatgpt model bot ai",
    "call": "function_call tool_call tool_calls",
    "tool": "observation tool function ipython tool_response function_response tool_result",
}
_ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_THINKING = re.compile(r"\s*<think>(.*?)</think>", re.DOTALL)


def read_messages(entries: list[Entry]) -> tuple[Message, ...]:
    """Returns the messages of a ShareGPT or ms-swift conversation, by way of OpenAI's format.

    Each entry is a raw message with its place in the row, such as `conversations[2]`, for error messages.
    """
    converted: list[Entry] = []
    roles = [*(_role(*entry) for entry in entries), None]
    for index, (entry, at) in enumerate(entries):
        key = "value" if "value" in entry else "content"
        value, field, role = entry.get(key), f"{at}.{key}", roles[index]
        last = converted[-1][0] if converted and converted[-1][0]["role"] == "assistant" else {}
        if role == "call":  # text and the calls that follow it are one turn
            if last:
                converted.pop()
            converted.append((_with_calls(last, entry, at, value, field), at))
        elif role == "tool":
            answered = len(openai.calls_of(last, at)) if roles[index + 1] != "tool" else 1
            converted += [(entry | {"role": role, "content": text}, at) for text in _results(value, field, answered)]
        elif role == "assistant":
            text, reasoning = read_reply(entry, key, at)
            converted.append(
                (entry | {"role": role, "content": text} | ({"reasoning": reasoning} if reasoning else {}), at)
            )
        else:
            converted.append((entry | {"role": role, "content": read_text(value, field)}, at))
    return openai.read_messages(converted)


def _role(entry: dict[str, Any], field: str) -> str:
    key = "from" if "from" in entry else "role"
    if not (role := _ROLES.get("_".join(str(entry.get(key)).lower().replace("-", " ").split()))):
        known = "system, user, assistant, function_call or tool, in one of their usual spellings"
        raise invalid(f"{field}.{key}", f"must be {known}, not {entry.get(key)!r}")
    return role


def _with_calls(turn: dict[str, Any], entry: dict[str, Any], at: str, value: Any, field: str) -> dict[str, Any]:
    """Returns the assistant message `turn`, in OpenAI's format, with the calls of a `function_call` entry added.

    `turn` is {} if no assistant message precedes the entry. `value` is the entry's content. `at` and `field` are the
    places of the entry and its content in the row, for error messages.
    """
    turn = turn | {"role": "assistant"} | ({} if is_trained(entry, at) else {"weight": 0})
    if isinstance(value, str) and (thinking := _THINKING.match(value)):
        turn, value = turn | {"thinking": thinking[1].strip()}, value[thinking.end() :]
    value = decoded(value, field)
    listed = value if isinstance(value, list) else [value]
    for call in listed:
        read_call(call, field)  # checked here, so that an error names the field as the file has it
    return turn | {"function_call": None, "tool_calls": [*(call for call, _ in openai.calls_of(turn, at)), *listed]}


def _results(value: Any, field: str, calls: int) -> list[str]:
    """Returns the tool results in the content of one `observation` message, which answers `calls` calls.

    After parallel calls, a JSON list with one item for each call is split. Anything else is a single result.
    """
    text = read_result(value, field)
    items = strict_json.parsed(text) if calls > 1 else None
    if isinstance(items, list) and len(items) == calls:
        return [item if isinstance(item, str) else strict_json.dumps(item) for item in items]
    return [text]
