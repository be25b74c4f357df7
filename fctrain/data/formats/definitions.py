"""Reads tool definitions, in any spelling that data sets use, into OpenAI's format with a JSON Schema."""

import marshal
import re
from functools import lru_cache
from typing import Any

from fctrain.chat.conversation import CACHED_TOOLS, ToolSpec
from fctrain.data.formats.fields import decoded, encoded, invalid, objects, read_name
from fctrain.data.formats.literals import split_outside_brackets
from fctrain.errors import RowError
from fctrain.tools.schema import JSON_TYPES

_TYPES = {name: name for name in JSON_TYPES} | {
    **{"str": "string", "int": "integer", "float": "number", "double": "number", "bool": "boolean", "none": "null"},
    **{"list": "array", "tuple": "array", "set": "array", "sequence": "array", "dict": "object", "mapping": "object"},
}
_GENERIC = re.compile(r"(?:typing\.)?(\w+)\s*(?:\[(.*)\])?", re.DOTALL)

_shared_tool = lru_cache(maxsize=CACHED_TOOLS)(ToolSpec)  # Rows that list the same tool then hold one copy of it.


def read_tools(value: Any, field: str) -> tuple[ToolSpec, ...]:
    """Returns the tools in a row's tool list, without repeats. The list, or each of its entries, may be a JSON string.

    `field` is the list's place in the row, such as "tools", for error messages.
    """
    if isinstance(value, str) and 0 < len(value) < 1 << 16:
        return _read_tools_text(value, field)
    tools: dict[str, ToolSpec] = {}
    value = decoded(value or [], field) or []
    listed = [decoded(entry, field) for entry in value] if isinstance(value, list) else value
    for entry, where in objects(listed, field):
        tool = _read_repeated_tool(entry, where)
        if tools.setdefault(tool.name, tool).definition_json != tool.definition_json:
            raise invalid(field, f"lists {tool.name} twice, differently")
    return tuple(tools.values())


@lru_cache(maxsize=512)
def _read_tools_text(text: str, field: str) -> tuple[ToolSpec, ...]:
    """Reads a list of tools from a JSON string. It is cached, since many rows repeat the same list."""
    value = decoded(text, field)
    if isinstance(value, str):
        raise invalid(field, "must be a list")
    return read_tools(value, field)


def _read_repeated_tool(entry: dict[str, Any], field: str) -> ToolSpec:
    """Does what `read_tool` does, but converts a definition only once however many rows repeat it.

    The cache's key comes from `marshal`, which is several times as fast as writing JSON. Unlike a comparison of dicts,
    it tells 1 from 1.0 and one order of keys from another. Its version 2 always gives equal values the same bytes.
    """
    try:
        return _read_marshalled_tool(marshal.dumps(entry, 2))
    except (RowError, ValueError):  # The tool is invalid, or holds a type that marshal lacks.
        return read_tool(entry, field)


@lru_cache(maxsize=CACHED_TOOLS)
def _read_marshalled_tool(entry: bytes) -> ToolSpec:
    return read_tool(marshal.loads(entry), "")


def read_tool(entry: dict[str, Any], field: str) -> ToolSpec:
    """Converts one tool definition in OpenAI's, Anthropic's, MCP's, xLAM's or Seal-Tools' format to OpenAI's.

    `field` is its place in the row, such as `tools[0]`, for error messages.
    """
    if "api_name" in entry:  # Seal-Tools, whose other keys describe the catalogue and the results
        described = {"name": entry["api_name"], "description": entry.get("api_description", "")}
        entry = described | {"parameters": entry.get("parameters") or {}, "required": entry.get("required") or []}
    if "function" not in entry:
        if entry.get("type") not in (None, "function"):
            raise invalid(field, f"is a tool of type {entry['type']!r}, and only functions can be trained")
        function = {"parameters" if key in ("input_schema", "inputSchema") else key: entry[key] for key in entry}
        entry = {"type": "function", "function": {key: function[key] for key in function if key != "type"}}
    if not isinstance(function := entry["function"], dict):
        raise invalid(f"{field}.function", "must be an object")

    parameters = decoded(function.get("parameters") or {}, f"{field}.parameters") or {}
    if not isinstance(parameters, dict):
        raise invalid(f"{field}.parameters", "must be a JSON Schema object")
    if parameters.get("type") == "dict":
        parameters = _with_json_types(parameters)
    elif _is_flat(parameters):
        parameters = _from_flat(parameters, function.get("required"))
    if function.get("parameters") not in (None, parameters):
        function = {key: value for key, value in function.items() if key != "required"} | {"parameters": parameters}
    return _shared_tool(read_name(function, field), encoded(entry | {"function": function}, field))


def _is_flat(parameters: dict[str, Any]) -> bool:
    """Whether `parameters` is a plain map from each name to its type and description, as in xLAM, and not a schema."""
    return bool(parameters) and all(
        isinstance(value, dict) and isinstance(value.get("type", value.get("description")), str)
        for value in parameters.values()
    )


def _from_flat(parameters: dict[str, Any], listed: Any) -> dict[str, Any]:
    """Returns the JSON Schema for parameters that are written as in xLAM, such as `{"city": {"type": "str"}}`.

    `listed` is the tool's own list of required names, if it has one. If nothing is marked as required, Python's
    convention applies: a parameter that has a Python type and no default is required.
    """
    marked = isinstance(listed, list) or any(isinstance(entry.get("required"), bool) for entry in parameters.values())
    properties, required = {}, list(listed) if isinstance(listed, list) else []
    for name, parameter in parameters.items():
        annotation = str(parameter.get("type", "string"))
        is_optional = "default" in parameter or re.search("optional|default", annotation, re.IGNORECASE)
        implied = not marked and annotation not in JSON_TYPES and not is_optional
        if name not in required and (parameter.get("required") is True or implied):
            required.append(name)
        properties[name] = _with_json_types(parameter)
    return {"type": "object", "properties": properties, "required": required}


def _with_json_types(schema: Any) -> Any:
    """Replaces Python's type names in a schema, such as `dict` and `List[int]`, with JSON Schema's."""
    if not isinstance(schema, dict):
        return schema
    converted: dict[str, Any] = {}
    for key, value in schema.items():
        if key == "type" and isinstance(value, str):
            for keyword, rule in _schema_of(split_outside_brackets(value)[0]).items():
                converted.setdefault(keyword, rule)
        elif key == "properties" and isinstance(value, dict):
            converted[key] = {name: _with_json_types(inner) for name, inner in value.items()}
        elif key != "required" or isinstance(value, list):
            converted[key] = _with_json_types(value) if key == "items" else value
    return converted


def _schema_of(annotation: str, depth: int = 0) -> dict[str, Any]:
    """Returns the JSON Schema for a Python type that is written as text, such as `List[int]`.

    A type that JSON lacks, such as `Any`, gives {}, which allows any value.
    """
    if depth > 8 or not (match := _GENERIC.fullmatch(annotation.strip())):
        return {}
    name = match[1].lower()
    inner = [_schema_of(part, depth + 1) for part in split_outside_brackets(match[2] or "")]
    if name in ("optional", "union"):
        options = [*inner, {"type": "null"}] if name == "optional" else inner
        return {"anyOf": options} if all(options) else {}
    if name not in _TYPES:
        return {}
    uniform = _TYPES[name] == "array" and inner[0] and all(part == inner[0] for part in inner)
    return {"type": _TYPES[name]} | ({"items": inner[0]} if uniform else {})
