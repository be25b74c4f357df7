"""OpenAI's layout: `{messages, tools}`, its legacy `functions`, and `{prompt, chosen, rejected, tools}`."""

from itertools import groupby
from typing import Any

from fctrain.chat.conversation import Assistant, Conversation, Message, Preference, System, ToolResult, ToolSpec, User
from fctrain.data.fields import decoded, invalid, objects, read_call, read_result, read_text, read_tools, with_system
from fctrain.errors import RowError

Entry = tuple[dict[str, Any], str]  # a message and its field name


def read_conversation(row: dict[str, Any]) -> Conversation:
    return Conversation(with_system(row, _messages(decoded(row["messages"], "messages"), "messages")), _tools(row))


def read_preference(row: dict[str, Any]) -> Preference:
    def part(key: str, role: str) -> tuple[Message, ...]:
        value = row.get(key)
        value = {"role": role, "content": value} if isinstance(value, str) else value
        return _messages([value] if isinstance(value, dict) else value, key)

    prompt = with_system(row, part("prompt" if "prompt" in row else "messages", "user"))
    chosen, rejected = part("chosen", "assistant"), part("rejected", "assistant")
    return Preference(Conversation(prompt, _tools(row)), chosen, rejected, rated=row.get("rated") is True)


def _tools(row: dict[str, Any]) -> tuple[ToolSpec, ...]:
    if row.get("tools") and row.get("functions"):
        raise invalid("tools", "and functions are both given; keep one")
    key = "functions" if row.get("functions") else "tools"
    return read_tools(row.get(key), key)


def _messages(value: Any, field: str) -> tuple[Message, ...]:
    messages: list[Message] = []
    previous: dict[str, Any] = {}
    for are_results, run in groupby(objects(value, field), lambda entry: entry[0].get("role") in ("tool", "function")):
        entries = list(run)
        if are_results:
            ordered = _in_call_order(entries, previous.get("tool_calls") or [])
            messages += [ToolResult(read_result(entry.get("content"), f"{at}.content")) for entry, at in ordered]
        else:
            messages += [_message(entry, at) for entry, at in entries]
            previous = entries[-1][0]
    return tuple(messages)


def _message(entry: dict[str, Any], field: str) -> Message:
    role, content = entry.get("role"), entry.get("content")
    if role not in ("system", "developer", "user", "assistant"):
        raise invalid(f"{field}.role", f"must be system, user, assistant or tool, not {role!r}")
    if role != "assistant":
        if entry.get("tool_calls") or entry.get("function_call"):
            raise invalid(field, f"has calls, but its role is {role}")
        return (User if role == "user" else System)(read_text(content, f"{field}.content"))

    for key in ("reasoning_content", "reasoning", "thinking"):
        if entry.get(key):
            raise invalid(f"{field}.{key}", "has no place in the template; move it into content, or remove it")
    if entry.get("weight") not in (None, 0, 1):
        raise invalid(f"{field}.weight", "must be 0 or 1")
    calls = [
        read_call(call["function"], f"{at}.function") if "function" in call else read_call(call, at)
        for call, at in objects(entry.get("tool_calls") or [], f"{field}.tool_calls")
    ]
    if entry.get("function_call"):
        if calls:
            raise invalid(field, "has both tool_calls and function_call; keep one")
        calls = [read_call(entry["function_call"], f"{field}.function_call")]
    text = read_text("" if content is None else content, f"{field}.content")
    return Assistant(text, tuple(calls), trained=entry.get("weight") != 0)


def _in_call_order(results: list[Entry], calls: list[dict[str, Any]]) -> list[Entry]:
    """Templates leave ids out, so the order is all that ties a result to its call."""
    ids = [call.get("id") for call in calls]
    names = [call.get("function", call)["name"] for call in calls]
    key, labels = (
        ("tool_call_id", ids) if any(ids) and any(r.get("tool_call_id") for r, _ in results) else ("name", names)
    )
    if not calls or not any(entry.get(key) for entry, _ in results):
        return results
    placed: dict[int, Entry] = {}
    for entry, field in results:
        free = (place for place, label in enumerate(labels) if label == entry.get(key) and place not in placed)
        if (place := next(free, None)) is None:
            raise RowError("result_without_call", f"{field}.{key} is {entry.get(key)!r}, which answers no open call")
        placed[place] = (entry, field)
    return [placed[place] for place in sorted(placed)]
