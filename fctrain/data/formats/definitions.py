"""Reads tool definitions, in any spelling that data sets use, into OpenAI's format with a JSON Schema."""

import marshal
import re
from functools import lru_cache
from typing import Any, NamedTuple

from fctrain.chat.conversation import CACHED_TOOLS, ToolSpec
from fctrain.data.formats.earlier import is_earlier_reading
from fctrain.data.formats.fields import decoded, encoded, first_of, invalid, objects, read_name
from fctrain.data.formats.literals import split_outside_brackets
from fctrain.data.formats.unread import Unread, keys
from fctrain.tools.schema import JSON_TYPES

_TYPES = {name: name for name in JSON_TYPES} | {
    **{"str": "string", "int": "integer", "float": "number", "double": "number", "bool": "boolean", "none": "null"},
    **{"list": "array", "tuple": "array", "set": "array", "sequence": "array", "dict": "object", "mapping": "object"},
}
_GENERIC = re.compile(r"(?:typing\.)?(\w+)\s*(?:\[(.*)\])?", re.DOTALL)
_DECLARATIONS = ("functionDeclarations", "function_declarations")
_SCHEMA_KEYS = ("input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema", "args_schema")
_DROPPED_KEYS = ("type", "cache_control")
_KNOWN_KEYS = keys("name description parameters required strict title annotations outputSchema return returns response")

_shared_tool = lru_cache(maxsize=CACHED_TOOLS)(ToolSpec)  # Rows that list the same tool then hold one copy of it.
_tools_read: dict[tuple[bytes, bool], tuple[ToolSpec, tuple[str, ...]]] = {}


class _Listing(NamedTuple):
    tools: tuple[ToolSpec, ...]
    unknown: tuple[str, ...]  # their keys that mean nothing here


def read_tools(value: Any, field: str, unread: Unread | None = None) -> tuple[ToolSpec, ...]:
    """Returns the tools in a row's tool list, without repeats. The list, or each of its entries, may be a JSON string.

    `field` is the list's place in the row, such as "tools", for error messages. A key that means nothing here stays in
    its tool's definition, and is recorded in `unread`.
    """
    if not value:
        return ()
    is_cached = isinstance(value, str) and len(value) < 1 << 16 and not is_earlier_reading()
    tools, unknown = _read_tools_text(value, field) if is_cached else _read_listing(value, field)
    if unread:
        for key in unknown:
            unread.name(f"{field}[].{key}")
    return tools


def _read_listing(value: Any, field: str) -> _Listing:
    tools: dict[str, ToolSpec] = {}
    unknown: list[str] = []
    value = decoded(value, field) or []
    if isinstance(value, dict) and first_of(value, _DECLARATIONS):
        value = [value]
    listed = [decoded(entry, field) for entry in value] if isinstance(value, list) else value
    for entry, where in objects(listed, field):
        for definition in [entry] if "function" in entry else definitions_in(entry, where):
            tool, its_unknown = _read_repeated_tool(definition, where)
            unknown += its_unknown
            if tools.setdefault(tool.name, tool).definition_json != tool.definition_json:
                raise invalid(field, f"lists {tool.name} twice, differently")
    return _Listing(tuple(tools.values()), tuple(unknown))


@lru_cache(maxsize=512)
def _read_tools_text(text: str, field: str) -> _Listing:
    """Reads a list of tools from a JSON string. It is cached, since many rows repeat the same list."""
    value = decoded(text, field)
    if isinstance(value, str):
        raise invalid(field, "must be a list")
    return _read_listing(value, field)


def definitions_in(entry: dict[str, Any], field: str) -> list[dict[str, Any]]:
    """Returns the definitions in one entry of a tool list. Gemini groups several in one, and Bedrock wraps each."""
    key = first_of(entry, (*_DECLARATIONS, "toolSpec", "cachePoint"))
    if key is None:
        return [entry]
    if other := first_of(entry, entry.keys() - {key}):
        raise invalid(f"{field}.{other}", "is not a function, and only functions can be trained")
    if key == "cachePoint":
        return []
    listed = objects([entry[key]] if key == "toolSpec" else entry[key], f"{field}.{key}")
    # Google's SDK saves every field that is not set as null.
    return [{name: inner for name, inner in found.items() if inner is not None} for found, _ in listed]


def _read_repeated_tool(entry: dict[str, Any], field: str) -> tuple[ToolSpec, tuple[str, ...]]:
    """Does what `_read_definition` does, but converts a definition only once however many rows repeat it.

    The cache's key comes from `marshal`, which is several times as fast as writing JSON. Unlike a comparison of dicts,
    it tells 1 from 1.0 and one order of keys from another. Its version 2 always gives equal values the same bytes.
    """
    try:
        key = marshal.dumps(entry, 2), is_earlier_reading()
    except ValueError:  # The tool holds a type that marshal lacks.
        return _read_definition(entry, field)
    if (found := _tools_read.get(key)) is None:
        if len(_tools_read) >= CACHED_TOOLS:
            _tools_read.clear()
        found = _tools_read[key] = _read_definition(entry, field)
    return found


def read_tool(entry: dict[str, Any], field: str) -> ToolSpec:
    """Converts one tool definition, as an API, MCP, xLAM or Seal-Tools writes it, to OpenAI's format.

    `field` is its place in the row, such as `tools[0]`, for error messages.
    """
    return _read_definition(entry, field)[0]


def _read_definition(entry: dict[str, Any], field: str) -> tuple[ToolSpec, tuple[str, ...]]:
    """Returns the tool, and the keys of its definition that mean nothing here."""
    if "api_name" in entry:  # Seal-Tools, whose other keys describe the catalogue and the results
        described = {"name": entry["api_name"], "description": entry.get("api_description", "")}
        entry = described | {"parameters": entry.get("parameters") or {}, "required": entry.get("required") or []}
    if "function" not in entry:
        kind = entry.get("type") if "name" in entry or "type" in entry else next(iter(entry), None)
        if kind not in (None, "function", "description") and not (kind == "custom" and "input_schema" in entry):
            raise invalid(field, f"is a tool of type {kind!r}, and only functions can be trained")
        entry = {"type": "function", "function": {key: entry[key] for key in entry if key not in _DROPPED_KEYS}}
    if not isinstance(function := entry["function"], dict):
        raise invalid(f"{field}.function", "must be an object")
    unknown: tuple[str, ...] = ()
    if len(entry) > 2 or not function.keys() <= _KNOWN_KEYS:
        function = _with_parameters(function, field)
        others = {key: entry[key] for key in entry if key not in ("type", "function")} | function
        unknown = tuple(key for key in others if key not in _KNOWN_KEYS and others[key] is not None)
        for key in (*unknown, *entry.keys() & {"parameters"}):
            if _is_schema(others[key]) and not function.get("parameters"):
                raise invalid(f"{field}.{key}", "looks like the tool's schema; move it to the function's parameters")

    parameters = _read_parameters(function, field)
    if function.get("parameters") not in (None, parameters):
        function = {key: value for key, value in function.items() if key != "required"} | {"parameters": parameters}
    return _shared_tool(read_name(function, field), encoded(entry | {"function": function}, field)), unknown


def _with_parameters(function: dict[str, Any], field: str) -> dict[str, Any]:
    """Returns the definition with its schema under `parameters`, if it has that under another name."""
    given = [key for key in ("parameters", *_SCHEMA_KEYS) if function.get(key)]
    if len(given) > 1 and function[given[0]] != function[given[1]]:
        raise invalid(field, f"has both {given[0]} and {given[1]}; keep one")
    source = given[0] if given else first_of(function, ("parameters", *_SCHEMA_KEYS))
    if source in (None, "parameters"):
        return function
    schema = function[source]
    if isinstance(schema, dict) and schema.keys() == {"json"}:  # Bedrock's
        schema = schema["json"]
    kept = (key for key in function if key == source or key != "parameters")
    return {"parameters" if key == source else key: schema if key == source else function[key] for key in kept}


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("properties"), dict)


def _read_parameters(function: dict[str, Any], field: str) -> dict[str, Any]:
    """Returns a definition's parameters as a JSON Schema."""
    parameters = decoded(function.get("parameters") or {}, f"{field}.parameters") or {}
    if not isinstance(parameters, dict):
        raise invalid(f"{field}.parameters", "must be a JSON Schema object")
    kind, listed = parameters.get("type"), function.get("required")
    if kind == "dict":
        parameters = _with_json_types(parameters)
    elif kind == "OBJECT":
        parameters = _from_gemini(parameters)
    elif kind != "object" and _is_flat(parameters):
        return _from_flat(parameters, listed)
    if not listed or not isinstance(listed, list) or not parameters or is_earlier_reading():
        return parameters
    own = parameters["required"] if isinstance(parameters.get("required"), list) else []
    return parameters | {"required": own + [name for name in listed if name not in own]}


def _from_gemini(schema: Any) -> Any:
    """Converts Gemini's spelling of a schema, whose types are in capitals, to JSON Schema's."""
    if not isinstance(schema, dict):
        return schema
    converted: dict[str, Any] = {}
    for key, value in schema.items():
        key = re.sub(r"_(\w)", lambda letter: letter[1].upper(), key)  # Its Python SDK writes `any_of`.
        if key == "type" and isinstance(value, str):
            value = None if value == "TYPE_UNSPECIFIED" else value.lower()
        elif key == "properties" and isinstance(value, dict):
            value = {name: _from_gemini(inner) for name, inner in value.items()}
        elif key == "anyOf" and isinstance(value, list):
            value = list(map(_from_gemini, value))
        elif key.startswith(("min", "max")) and isinstance(value, str) and value.isdecimal():
            value = int(value)  # Protobuf writes a 64-bit integer as a string.
        if value is not None:
            converted[key] = _from_gemini(value) if key == "items" else value
    return converted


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
