"""Readers for the parts of a data row that all formats share: text and calls.

Each takes `field`, the value's place in the row, such as `messages[2].content`, and begins its RowError with that.
"""

import json
from collections.abc import Iterable
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Message, System, ToolCall
from fctrain.errors import RowError

Entry = tuple[dict[str, Any], str]  # a JSON object, and its place in the row for errors, such as `messages[2]`

TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
REASONING_PARTS = ("thinking", "reasoning", "reasoning_text", "summary_text")
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_NAME_KEYS = ("name", "toolName", "tool_name")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "params", "kwargs")
CALL_KEYS = frozenset(_NAME_KEYS + _ARGUMENT_KEYS)


def invalid(field: str, complaint: str) -> RowError:
    return RowError("invalid_field", f"{field} {complaint}")


def first_of(entry: dict[str, Any], keys: Iterable[str]) -> str | None:
    """Returns the first of the keys under which the object has a value other than null."""
    for key in keys:
        if entry.get(key) is not None:
            return key
    return None


def decoded(value: Any, field: str) -> Any:
    """Parses a value that is stored as a JSON string, as many files do. Any other value is returned as it is."""
    try:
        return strict_json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise invalid(field, f"is not valid JSON: {error}") from error


def encoded(value: Any, field: str) -> str:
    """Writes the value as JSON text, or raises a RowError that says why it is not JSON."""
    try:
        return strict_json.dumps(value)
    except UnicodeEncodeError as error:
        raise invalid(field, "holds half of a character, such as a cut emoji") from error
    except (TypeError, ValueError) as error:
        raise invalid(field, f"is not JSON: {error}") from error


def objects(value: Any, field: str) -> list[Entry]:
    """Checks that the value is a list of JSON objects, and returns each with its place in the row for error messages.

    If `field` is "messages", the result is `[(first, "messages[0]"), (second, "messages[1]"), ...]`.
    """
    if not isinstance(value, list):
        raise invalid(field, "is missing" if value is None else "must be a list")
    for index, entry in enumerate(value):
        if not isinstance(entry, dict):
            raise invalid(f"{field}[{index}]", "must be an object")
    return [(entry, f"{field}[{index}]") for index, entry in enumerate(value)]


def read_text(value: Any, field: str) -> str:
    """Returns a message's content as one string. It may be stored as a list of `{type: "text", text}` parts."""
    if isinstance(value, list):
        value = "\n".join(_part_text(part, at, TEXT_PARTS) for part, at in objects(value, field))
    if not isinstance(value, str):
        raise invalid(field, "is missing" if value is None else "must be a string")
    if not value.isascii():
        encoded(value, field)
    return value


def read_label(value: Any, field: str) -> str:
    """Reads a short text such as an id or a category, which may be written as a number but must not be blank."""
    text = read_text(str(value) if type(value) in (int, float) else value, field).strip()
    if not text:
        raise invalid(field, "is blank")
    return text


def read_reply(entry: dict[str, Any], key: str, field: str) -> tuple[str, str]:
    """Returns the visible text of an assistant message, which is in `entry[key]`, and its chain of thought or "".

    The latter comes from a key such as `reasoning_content`, or from content parts of a type such as `thinking`.
    """
    value, at = entry.get(key), f"{field}.{key}"
    thoughts = [read_text(entry[name], f"{field}.{name}") for name in REASONING_KEYS if entry.get(name)]
    if isinstance(value, list):
        parts = objects(value, at)
        thoughts += [read_reasoning(part, where) for part, where in parts if part.get("type") in REASONING_PARTS]
        value = [part for part, _ in parts if part.get("type") not in REASONING_PARTS]
    text = read_text((entry.get("refusal") or "") if value in (None, "") else value, at)
    return text, "\n".join(dict.fromkeys(thoughts))


def read_reasoning(part: dict[str, Any], field: str) -> str:
    """Returns the chain of thought in a content part of a type such as `thinking`, or in a Responses API item."""
    inner = part.get("content") or part.get("summary")
    if isinstance(inner, list):
        parts = objects(inner, field)
    elif "summary" in part:  # the item has an empty summary, and so no text
        parts = []
    else:
        parts = [(part, field)]
    return read_text("\n".join(_part_text(found, at, REASONING_PARTS) for found, at in parts), field)


def read_call(value: Any, field: str) -> ToolCall:
    """Reads a call, with or without OpenAI's `function` wrapper. The arguments may be an object or a JSON string."""
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value, field = value["function"], f"{field}.function"
    if not isinstance(value, dict):
        raise invalid(field, "must be an object with a name and arguments")
    keys = [key for key in _ARGUMENT_KEYS if key in value and value[key] not in (None, "")]
    if len(keys) > 1:
        raise invalid(field, f"has both {keys[0]} and {keys[1]}; keep one")
    arguments, at = (value[keys[0]], f"{field}.{keys[0]}") if keys else ({}, field)
    if not isinstance(arguments := decoded(arguments, at), dict):
        raise invalid(at, "must be a JSON object")
    return ToolCall(read_name(value, field, first_of(value, _NAME_KEYS) or "name"), encoded(arguments, at))


def read_name(value: dict[str, Any], field: str, key: str = "name") -> str:
    name = read_text(value.get(key), f"{field}.{key}")
    # Templates write the name between quotes, without escaping it.
    if not name.strip() or json.encoder.encode_basestring(name) != f'"{name}"':
        raise invalid(f"{field}.{key}", "must not be blank, or hold a quote, a backslash or a line break")
    return name


def with_system(row: dict[str, Any], messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Returns the messages with the row's `system` column as the first, unless it is empty or is there already."""
    if not row.get("system"):
        return messages
    system = System(read_text(row["system"], "system"))
    return messages if messages[:1] == (system,) else (system, *messages)


def _part_text(part: dict[str, Any], field: str, kinds: tuple[str, ...]) -> str:
    if (kind := part.get("type")) not in kinds:
        raise invalid(field, f"is a part of type {kind!r}, not text")
    text = next((part[key] for key in ("text", kind, "content", "value") if isinstance(part.get(key), str)), None)
    if text is None:
        raise invalid(f"{field}.text", "must be a string")
    return text
