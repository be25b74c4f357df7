"""Reads calls whose arguments stand between XML tags, as Qwen3.5 and GLM write them.

A string is written without quotes, so only the tool's schema tells the text "75001" from the number 75001.
"""

import re
from collections.abc import Sequence
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import ToolCall, ToolSpec

_QWEN_NAME = re.compile(r"<function=([^<>\n]+)>\s*")
_QWEN_ARGUMENT = re.compile(r"<parameter=([^<>\n]+)>\n?(.*?)\n?</parameter>\s*", re.DOTALL)
_GLM_NAME = re.compile(r"([^<>{}\n]+)\s*")
_GLM_ARGUMENT = re.compile(r"<arg_key>([^<>\n]+)</arg_key>\s*<arg_value>(.*?)</arg_value>\s*", re.DOTALL)
# A value that holds one of these has lost its closing tag, and has swallowed the next argument or call.
_OPENING_TAGS = ("<parameter=", "<function=", "<arg_key>", "<arg_value>")

_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}  # Qwen3.5's template writes these.
_SCHEMA_TYPES = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    str: {"string"},
}


def read_qwen_call(text: str, start: int, tools: Sequence[ToolSpec]) -> tuple[list[ToolCall], int]:
    """Reads `<function=NAME><parameter=KEY>VALUE</parameter></function>`, and returns it with the index after it."""
    if not (name := _QWEN_NAME.match(text, start)):
        raise ValueError("a call must begin with <function=NAME>")
    call, stop = _read_arguments(name[1], _QWEN_ARGUMENT, text, name.end(), tools)
    if not text.startswith("</function>", stop):
        raise ValueError("each argument must be <parameter=NAME>VALUE</parameter>, and </function> must follow them")
    return [call], stop + len("</function>")


def read_glm_call(text: str, start: int, tools: Sequence[ToolSpec]) -> tuple[list[ToolCall], int]:
    """Reads `NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value>`, and returns it with the index after it."""
    if not (name := _GLM_NAME.match(text, start)):
        raise ValueError("a call must begin with the tool's name")
    call, stop = _read_arguments(name[1].strip(), _GLM_ARGUMENT, text, name.end(), tools)
    return [call], stop


def _read_arguments(
    name: str, argument: re.Pattern[str], text: str, position: int, tools: Sequence[ToolSpec]
) -> tuple[ToolCall, int]:
    parameters = next((tool.parameters for tool in tools if tool.name == name), {})
    pairs = []
    while found := argument.match(text, position):
        key, value = found.groups()
        if any(tag in value for tag in _OPENING_TAGS):
            raise ValueError(f"the argument {key} is not closed")
        schema = (parameters.get("properties") or {}).get(key, parameters.get("additionalProperties"))
        pairs.append((key, _typed(value, _types_of(schema, parameters))))
        position = found.end()
    return ToolCall.of(name, strict_json.unique_keys(pairs)), position


def _typed(text: str, types: set[str]) -> Any:
    """Returns the value that an argument's text stands for. `types` are those of its schema, if it names any.

    Text that is no JSON stays a string whatever the schema says, so that the verdict reports the wrong type.
    """
    value = strict_json.parsed(_PYTHON_WORDS.get(text.strip(), text), text)
    if isinstance(value, str) or ("string" in types and not types & _SCHEMA_TYPES[type(value)]):
        return text
    return value


def _types_of(schema: Any, root: dict[str, Any], followed: tuple[str, ...] = ()) -> set[str]:
    """Returns the JSON types that a schema names, also through `enum`, `anyOf` and references inside `root`."""
    if not isinstance(schema, dict):
        return set()
    if declared := schema.get("type"):
        return set(map(str, declared)) if isinstance(declared, list) else {str(declared)}
    values = [schema["const"]] if "const" in schema else schema.get("enum") or []
    types = {name for value in values for name in _SCHEMA_TYPES[type(value)]}
    for keyword in ("anyOf", "oneOf", "allOf"):
        for option in schema.get(keyword) or []:
            types |= _types_of(option, root, followed)
    if isinstance(reference := schema.get("$ref"), str) and reference not in followed:
        target: Any = root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        types |= _types_of(target, root, (*followed, reference))
    return types
