"""Validates tool schemas and calls' arguments, with error messages that a model can act on."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from jsonschema_rs import ValidationError

from fctrain.chat.conversation import CACHED_TOOLS, ToolCall, ToolSpec
from fctrain.tools.drafts import JSON_TYPES as JSON_TYPES
from fctrain.tools.drafts import upgraded
from fctrain.tools.validation import SchemaValidator, listed, shortened

_REF = re.compile(r'"\$ref": "([^"\\]*)"')
# A schema with one of these keywords may allow arguments that its `properties` do not list.
_OPEN_ENDED = {"additionalProperties", "patternProperties", "$ref", "allOf", "anyOf", "oneOf", "if"}
_PLAIN_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "enum"}
_PLAIN_KEYWORDS |= {"description", "title", "default"}
_TYPES_OF_VALUE = {
    str: ("string",),
    int: ("integer", "number"),
    float: ("number",),
    bool: ("boolean",),
    list: ("array",),
    dict: ("object",),
}


def find_tool(tools: Sequence[ToolSpec], name: str) -> ToolSpec | None:
    return next((tool for tool in tools if tool.name == name), None)


def parameters_of(tools: Sequence[ToolSpec], name: str) -> dict[str, Any]:
    """Returns the `schema_of` the named tool, or an empty schema if there is no such tool."""
    tool = find_tool(tools, name)
    return schema_of(tool) if tool else {}


def schema_of(tool: ToolSpec) -> dict[str, Any]:
    """Returns the tool's parameter schema in the spelling of draft 2020-12. Callers share it, and must not alter it."""
    return _read_schema(tool)[0]


@lru_cache(maxsize=4096)
def _read_schema(tool: ToolSpec) -> tuple[dict[str, Any], bool]:
    """Returns the tool's upgraded schema, and whether it `is_plainly_valid`."""
    schema = tool.parameters
    return (schema, True) if is_plainly_valid(schema) else (upgraded(schema), False)


def no_such_tool(tools: Sequence[ToolSpec], name: str) -> str:
    """Returns the error message for an unknown tool name. It lists the names that do exist."""
    offered = f"the tools are {listed([tool.name for tool in tools], name)}" if tools else "no tools are offered"
    return f"there is no tool named {shortened(name)}; {offered}"


@lru_cache(maxsize=CACHED_TOOLS)
def schema_error(tool: ToolSpec) -> str | None:
    """Says what is wrong with the tool's parameter schema, or returns None if it is valid."""
    try:
        schema, is_plain = _read_schema(tool)
        if not is_plain:
            _validator(tool)
    except RecursionError:
        return f"the schema of {tool.name} is nested too deeply"
    except ValidationError as error:
        return f"the schema of {tool.name} {_why_invalid(tool, error)}"
    if schema.get("type") in JSON_TYPES and schema["type"] != "object":
        return f"the schema of {tool.name} must have the type object, since arguments have names"
    return None


def _why_invalid(tool: ToolSpec, error: ValidationError) -> str:
    path = list(map(str, error.instance_path))
    references = _REF.findall(tool.definition_json)
    if error.kind.name == "$ref":
        named = [ref for ref in references if ref != "#" and ref.removeprefix("#").partition("#")[0] in error.message]
        ref = max(named, key=len, default="something")
        return f"refers to {shortened(ref)}, which is {'no schema' if ref.startswith('#') else 'not'} inside it"
    if (pointer := "/".join(["#", *path])) in references and not isinstance(error.instance, dict):
        return f"refers to {pointer}, which is no schema inside it"
    message = error.message
    if path[-1:] == ["type"] and isinstance(error.instance, str):
        message = f"{error.instance!r} is not one of the types {', '.join(JSON_TYPES)}"
    return f"is invalid at {'.'.join(['parameters', *path])}: {shortened(message)}"


def is_plainly_valid(schema: Any) -> bool:
    """A fast check that a JSON Schema is valid. It knows only the common keywords, so False means "not sure".

    It takes a fraction of the time of upgrading and compiling the schema, which a data audit would do for every tool.
    """
    if not isinstance(schema, dict):
        return False
    for key, value in schema.items():
        if key == "description" and isinstance(value, str):  # the commonest keyword needs no function call
            continue
        if key not in _KEYWORD_CHECKS or not _KEYWORD_CHECKS[key](value):
            return False
    return True


def _is_list_of_unique_strings(value: Any) -> bool:
    return isinstance(value, list) and len(value) == len({name for name in value if isinstance(name, str)})


# The common keywords, each with a check of its value.
_KEYWORD_CHECKS: dict[str, Callable[[Any], bool]] = {
    "type": JSON_TYPES.__contains__,
    "properties": lambda value: isinstance(value, dict) and all(map(is_plainly_valid, value.values())),
    "items": is_plainly_valid,
    "anyOf": lambda value: isinstance(value, list) and bool(value) and all(map(is_plainly_valid, value)),
    "required": _is_list_of_unique_strings,
    "enum": lambda value: isinstance(value, list),
    "default": lambda value: True,
    "additionalProperties": lambda value: isinstance(value, bool),
    **dict.fromkeys(("title", "format"), lambda value: isinstance(value, str)),
    **dict.fromkeys(("minimum", "maximum"), lambda value: type(value) in (int, float)),
}


def argument_error(tool: ToolSpec, call: ToolCall) -> str | None:
    """Says why the tool cannot take the call's arguments, or returns None if it can."""
    if message := schema_error(tool):
        return message
    arguments, schema = call.arguments, schema_of(tool)
    # JSON Schema allows undeclared keys by default, but the function behind the tool would reject them.
    if _OPEN_ENDED.isdisjoint(schema) and not arguments.keys() <= schema.get("properties", {}).keys():
        declared = list(dict.fromkeys([*schema.get("properties", {}), *schema.get("required", [])]))
        if unknown := next((key for key in arguments if key not in declared), None):
            takes = f"{tool.name} takes {listed(declared, unknown) or 'none'}"
            return f"{shortened(call)} — there is no argument {shortened(unknown)}; {takes}"
    if _plainly_accepts(schema, arguments):
        return None
    message = _validator(tool).error(arguments)
    return f"{shortened(call)} — {message}" if message else None


def _plainly_accepts(schema: Any, value: Any) -> bool:
    """A fast check that a value matches a valid schema. It knows only the common keywords, so False means "not sure".

    It spares most tools of a data set from being compiled.
    """
    if not isinstance(schema, dict) or not schema.keys() <= _PLAIN_KEYWORDS:
        return False
    if schema.get("type") not in _TYPES_OF_VALUE.get(type(value), ()):
        return False
    if "enum" in schema and not (isinstance(value, str) and value in schema["enum"]):
        return False
    if isinstance(value, list):
        return all(_plainly_accepts(schema.get("items"), item) for item in value)
    if isinstance(value, dict):
        properties = schema.get("properties", {})
        has_required = all(map(value.__contains__, schema.get("required", ())))
        return has_required and all(map(_plainly_accepts, map(properties.get, value), value.values()))
    return True


@lru_cache(maxsize=4096)
def _validator(tool: ToolSpec) -> SchemaValidator:
    return SchemaValidator(schema_of(tool))
