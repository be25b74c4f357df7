"""Reads OpenAI's messages: the current form, the legacy `function_call`, and the Responses API's items."""

import re
from itertools import groupby
from typing import Any

from fctrain.chat.conversation import Assistant, Message, System, ToolResult, User
from fctrain.data.formats.fields import (
    Entry,
    decoded,
    invalid,
    is_trained,
    objects,
    read_call,
    read_reasoning,
    read_reply,
    read_result,
    read_text,
)
from fctrain.errors import RowError

ROLES = ("system", "developer", "user", "assistant", "tool", "function")

# Hermes's calls are parsed later, when the results have lost their names. To order the results now, the calls'
# names are picked out of the text.
_NAME_IN_TEXT = re.compile(r"""<tool_call>\s*\{\s*["']name["']:\s*["']([^"']+)""")


def read_messages(entries: list[Entry]) -> tuple[Message, ...]:
    messages: list[Message] = []
    last: Entry | None = None  # the message before a run of results
    for are_results, run in groupby(_from_items(entries), lambda entry: entry[0].get("role") in ("tool", "function")):
        entries = list(run)
        if are_results:
            ordered = in_call_order(entries, _calls_to_answer(last, messages[-1].content) if last else [])
            messages += [ToolResult(read_result(entry.get("content"), f"{at}.content")) for entry, at in ordered]
        else:
            messages += [_message(entry, at) for entry, at in entries]
            last = entries[-1]
    return tuple(messages)


def _calls_to_answer(entry: Entry, text: str) -> list[dict[str, Any]]:
    """Returns a message's raw calls, or else the names of the calls that its `text` holds in Hermes's format."""
    return [call for call, _ in calls_of(*entry)] or [{"name": name} for name in _NAME_IN_TEXT.findall(text)]


def _from_items(entries: list[Entry]) -> list[Entry]:
    """Converts the items of OpenAI's Responses API to chat messages, and passes other messages through.

    That API has separate items for a turn's reasoning, text and calls, which become one assistant message here.
    """
    if not any("type" in entry for entry, _ in entries):
        return entries
    messages: list[Entry] = []
    for entry, at in entries:
        kind, last = entry.get("type"), messages[-1][0] if messages else {}
        turn = last if last.get("role") == "assistant" else {"role": "assistant"}
        if kind == "function_call_output":
            entry = {"role": "tool", "tool_call_id": entry.get("call_id"), "content": entry.get("output")}
        elif kind == "reasoning":
            entry = {"role": "assistant", "type": kind, "reasoning_content": read_reasoning(entry, at)}
        elif kind == "function_call":
            earlier = [call for call, _ in calls_of(turn, at)]
            entry = turn | {"type": None, "tool_calls": [*earlier, entry | {"id": entry.get("call_id")}]}
            messages = messages[:-1] if turn is last else messages
        elif last.get("type") == "reasoning" and entry.get("role") == "assistant":
            entry = messages.pop()[0] | {"type": None} | entry
        messages.append((entry, at))
    return messages


def _message(entry: dict[str, Any], field: str) -> Message:
    if (role := entry.get("role")) not in ROLES:
        raise invalid(f"{field}.role", f"must be system, user, assistant or tool, not {role!r}")
    for key, home in (
        ("function_calls", "tool_calls"),
        ("tools", "the row's tools"),
        ("functions", "the row's tools"),
    ):
        if entry.get(key):
            raise invalid(f"{field}.{key}", f"is not read there; move it to {home}")
    calls = calls_of(entry, field)
    if role != "assistant":
        if calls:
            raise invalid(field, f"has calls, but its role is {role}")
        return (User if role == "user" else System)(read_text(entry.get("content"), f"{field}.content"))
    text, reasoning = read_reply(entry, "content", field)
    return Assistant(text, tuple(read_call(*call) for call in calls), is_trained(entry, field), reasoning)


def calls_of(entry: dict[str, Any], field: str) -> list[Entry]:
    """Returns the raw calls in an OpenAI message's `tool_calls` or legacy `function_call`, or [] if it has none.

    Each comes with its place in the row, such as `messages[2].tool_calls[0]`, for errors. `field` is the message's
    place.
    """
    if not entry.get("tool_calls") and not entry.get("function_call"):
        return []
    at = f"{field}.tool_calls"
    calls = objects(decoded(entry.get("tool_calls") or [], at) or [], at)
    if not entry.get("function_call"):
        return calls
    if calls:
        raise invalid(field, "has both tool_calls and function_call; keep one")
    at = f"{field}.function_call"
    call = decoded(entry["function_call"], at)
    if not isinstance(call, dict):
        raise invalid(at, "must be an object with a name and arguments")
    return [(call, at)]


def in_call_order(results: list[Entry], calls: list[dict[str, Any]]) -> list[Entry]:
    """Returns tool result messages in the order of the `calls` that they answer, matched by id or else by tool name.

    Chat templates leave ids out, so the order is all that ties a result to its call.
    """
    ids = [call.get("id") for call in calls]
    names = [(call["function"] if isinstance(call.get("function"), dict) else call)["name"] for call in calls]
    has_ids = any(ids) and any(entry.get("tool_call_id") for entry, _ in results)
    key, labels = ("tool_call_id", ids) if has_ids else ("name", names)
    if not calls or not any(entry.get(key) for entry, _ in results):
        return results
    placed: dict[int, Entry] = {}
    for entry, field in results:
        free = (index for index, label in enumerate(labels) if label == entry.get(key) and index not in placed)
        if (index := next(free, None)) is None:
            raise RowError("result_without_call", f"{field}.{key} is {entry.get(key)!r}, which answers no open call")
        placed[index] = (entry, field)
    return [placed[index] for index in sorted(placed)]
