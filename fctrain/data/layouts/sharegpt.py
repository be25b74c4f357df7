"""Messages in which calls have a role of their own: ShareGPT's `{from, value}`, and ms-swift's `{role, content}`."""

from dataclasses import replace
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Message, System, ToolResult, User
from fctrain.data.fields import Entry, decoded, invalid, is_trained, read_call, read_reply, read_result, read_text

_SPELLINGS = {
    "system": "system developer",
    "user": "human user",
    "assistant": "gpt assistant chatgpt model bot ai",
    "call": "function_call tool_call tool_calls",
    "result": "observation tool function ipython tool_response function_response tool_result",
}
_ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings.split()}


def read_messages(entries: list[Entry]) -> tuple[Message, ...]:
    messages: list[Message] = []
    roles = [*(_role(*entry) for entry in entries), None]
    for index, (entry, at) in enumerate(entries):
        key = "value" if "value" in entry else "content"
        value, field = entry.get(key), f"{at}.{key}"
        last = messages[-1] if messages else None
        if entry.get("tool_calls") or entry.get("function_call"):
            raise invalid(at, "has calls; in this layout they are a message from function_call")
        match roles[index]:
            case "system":
                messages.append(System(read_text(value, field)))
            case "user":
                messages.append(User(read_text(value, field)))
            case "assistant":
                text, reasoning = read_reply(entry, key, at)
                messages.append(Assistant(text, (), is_trained(entry, at), reasoning))
            case "call":
                value = decoded(value, field)
                calls = tuple(read_call(call, field) for call in (value if isinstance(value, list) else [value]))
                # Text and the calls that follow it are one turn.
                turn = last if isinstance(last, Assistant) and messages.pop() else Assistant()
                messages.append(replace(turn, calls=turn.calls + calls, trained=turn.trained and is_trained(entry, at)))
            case _:
                answered = len(last.calls) if isinstance(last, Assistant) and roles[index + 1] != "result" else 1
                messages += _results(read_result(value, field), answered)
    return tuple(messages)


def _role(entry: dict[str, Any], field: str) -> str:
    key = "from" if "from" in entry else "role"
    if not (role := _ROLES.get(str(entry.get(key)).lower().replace("-", "_").replace(" ", "_"))):
        known = "system, user, assistant, function_call or tool, in one of their usual spellings"
        raise invalid(f"{field}.{key}", f"must be {known}, not {entry.get(key)!r}")
    return role


def _results(text: str, calls: int) -> list[ToolResult]:
    """Parallel calls may have one observation: a list with an item for each."""
    items = strict_json.parsed(text) if calls > 1 else None
    if isinstance(items, list) and len(items) == calls:
        return [ToolResult(item if isinstance(item, str) else strict_json.dumps(item)) for item in items]
    return [ToolResult(text)]
