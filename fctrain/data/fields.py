"""The pieces that all layouts share: text, calls and tool lists. Each error names the field."""

import json
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Message, System, ToolCall, ToolSpec
from fctrain.errors import RowError


def invalid(field: str, fault: str) -> RowError:
    return RowError("invalid_field", f"{field} {fault}")


def decoded(value: Any, field: str) -> Any:
    """Many files hold a JSON value as a string."""
    try:
        return strict_json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise invalid(field, f"is not valid JSON: {error}") from error


def objects(value: Any, field: str) -> list[tuple[dict[str, Any], str]]:
    """Each object in a list, with its own field name."""
    if not isinstance(value, list):
        raise invalid(field, "must be a list")
    for index, entry in enumerate(value):
        if not isinstance(entry, dict):
            raise invalid(f"{field}[{index}]", "must be an object")
    return [(entry, f"{field}[{index}]") for index, entry in enumerate(value)]


def read_text(value: Any, field: str) -> str:
    if isinstance(value, list):
        if not _text_parts(value):
            raise invalid(field, "has a part that is not text")
        value = "\n".join(part["text"] for part in value)
    if not isinstance(value, str):
        raise invalid(field, "is missing" if value is None else "must be a string")
    _encoded(value, field)
    return value


def read_result(value: Any, field: str) -> str:
    """A result may also be the JSON value that the tool returned."""
    is_text = value is None or isinstance(value, str) or (isinstance(value, list) and value and _text_parts(value))
    return read_text(value, field) if is_text else _encoded(value, field)


def read_call(value: Any, field: str) -> ToolCall:
    if not isinstance(value, dict):
        raise invalid(field, "must be an object with a name and arguments")
    if "arguments" not in value and (other := value.keys() & {"parameters", "args", "input"}):
        raise invalid(field, f"has `{min(other)}` where `arguments` is expected")
    arguments = value.get("arguments")
    arguments = {} if arguments in (None, "") else decoded(arguments, f"{field}.arguments")
    if not isinstance(arguments, dict):
        raise invalid(f"{field}.arguments", "must be a JSON object")
    return ToolCall(_read_name(value, field), _encoded(arguments, f"{field}.arguments"))


def read_tools(value: Any, field: str) -> tuple[ToolSpec, ...]:
    tools: dict[str, ToolSpec] = {}
    for entry, where in objects(decoded(value or [], field) or [], field):
        if "function" not in entry:
            entry = {"type": "function", "function": {key: entry[key] for key in entry if key != "type"}}
        if not isinstance(entry["function"], dict):
            raise invalid(f"{where}.function", "must be an object")
        if not isinstance(entry["function"].get("parameters") or {}, dict):
            raise invalid(f"{where}.parameters", "must be a JSON Schema object")
        tool = ToolSpec(_read_name(entry["function"], where), _encoded(entry, where))
        if tools.setdefault(tool.name, tool) is not tool:
            raise invalid(field, f"lists {tool.name} twice")
    return tuple(tools.values())


def with_system(row: dict[str, Any], messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Put a system prompt that has a column of its own before the messages."""
    if not row.get("system"):
        return messages
    system = System(read_text(row["system"], "system"))
    return messages if messages[:1] == (system,) else (system, *messages)


def _read_name(value: dict[str, Any], field: str) -> str:
    name = read_text(value.get("name"), f"{field}.name")
    # Templates write the name between quotes, without escaping it.
    if not name.strip() or json.dumps(name, ensure_ascii=False) != f'"{name}"':
        raise invalid(f"{field}.name", "must not be blank, or hold a quote, a backslash or a line break")
    return name


def _text_parts(parts: list[Any]) -> bool:
    return all(isinstance(p, dict) and p.get("type") == "text" and isinstance(p.get("text"), str) for p in parts)


def _encoded(value: Any, field: str) -> str:
    try:
        return strict_json.dumps(value)
    except UnicodeEncodeError as error:
        raise invalid(field, "holds half of a character, such as a cut emoji") from error
    except (TypeError, ValueError) as error:
        raise invalid(field, f"is not JSON: {error}") from error
