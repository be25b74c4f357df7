"""The ShareGPT layout, as glaive's data and LLaMA-Factory use it: `{conversations: [{from, value}], tools}`."""

from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, Preference, System, ToolResult, User
from fctrain.data.fields import decoded, invalid, objects, read_call, read_result, read_text, read_tools, with_system


def read_conversation(row: dict[str, Any]) -> Conversation:
    messages = _messages(objects(decoded(row["conversations"], "conversations"), "conversations"))
    return Conversation(with_system(row, messages), read_tools(row.get("tools"), "tools"))


def read_preference(row: dict[str, Any]) -> Preference:
    def side(key: str) -> tuple[Message, ...]:
        return _messages([(row[key], key)] if isinstance(row.get(key), dict) else objects(row.get(key), key))

    return Preference(read_conversation(row), side("chosen"), side("rejected"))


def _messages(entries: list[tuple[dict[str, Any], str]]) -> tuple[Message, ...]:
    messages: list[Message] = []
    for index, (entry, at) in enumerate(entries):
        value, field = entry.get("value"), f"{at}.value"
        last = messages[-1] if messages else None
        if entry.get("weight") not in (None, 0, 1):
            raise invalid(f"{at}.weight", "must be 0 or 1")
        trained = entry.get("weight") != 0
        match entry.get("from"):
            case "system":
                messages.append(System(read_text(value, field)))
            case "human" | "user":
                messages.append(User(read_text(value, field)))
            case "gpt" | "assistant":
                if entry.get("tool_calls") or entry.get("function_call"):
                    raise invalid(at, "has calls; in this layout they are a message from function_call")
                messages.append(Assistant(read_text(value, field), trained=trained))
            case "function_call":
                value = decoded(value, field)
                calls = tuple(read_call(call, field) for call in (value if isinstance(value, list) else [value]))
                if isinstance(last, Assistant):  # text and the calls that follow it are one turn
                    messages[-1] = Assistant(last.content, last.calls + calls, last.trained and trained)
                else:
                    messages.append(Assistant("", calls, trained))
            case "observation" | "tool":
                more_follow = any(later.get("from") == entry["from"] for later, _ in entries[index + 1 : index + 2])
                answered = len(last.calls) if isinstance(last, Assistant) and not more_follow else 1
                messages += _results(read_result(value, field), answered)
            case role:
                raise invalid(f"{at}.from", f"must be system, human, gpt, function_call or observation, not {role!r}")
    return tuple(messages)


def _results(text: str, calls: int) -> list[ToolResult]:
    """Parallel calls may have one observation: a list with an item for each."""
    try:
        items = strict_json.loads(text) if calls > 1 else None
    except ValueError:
        items = None
    if isinstance(items, list) and len(items) == calls:
        return [ToolResult(item if isinstance(item, str) else strict_json.dumps(item)) for item in items]
    return [ToolResult(text)]
