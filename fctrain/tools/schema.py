"""Validates tool schemas and calls' arguments, with error messages that a model can act on."""

import json
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker
from jsonschema.exceptions import SchemaError, ValidationError, best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from fctrain.chat.conversation import CACHED_TOOLS, ToolCall, ToolSpec

JSON_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")

# Only `date` is checked, so that a verdict does not depend on which optional format packages are installed.
_FORMATS = FormatChecker(["date"])
_LOCAL_REF = re.compile(r'"\$ref": "#(/[^"\\]*)"')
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
_TYPE_NAMES = {"integer": "an integer", "array": "an array", "object": "an object", "null": "null"}


def find_tool(tools: Sequence[ToolSpec], name: str) -> ToolSpec | None:
    return next((tool for tool in tools if tool.name == name), None)


def parameters_of(tools: Sequence[ToolSpec], name: str) -> dict[str, Any]:
    """Returns the parameter schema of the named tool, or an empty schema if there is no such tool."""
    tool = find_tool(tools, name)
    return tool.parameters if tool else {}


def no_such_tool(tools: Sequence[ToolSpec], name: str) -> str:
    """Returns the error message for an unknown tool name. It lists the names that do exist."""
    offered = f"the tools are {', '.join(tool.name for tool in tools)}" if tools else "no tools are offered"
    return f"there is no tool named {name}; {offered}"


@lru_cache(maxsize=CACHED_TOOLS)
def schema_error(tool: ToolSpec) -> str | None:
    """Says what is wrong with the tool's parameter schema, or returns None if it is valid."""
    schema = tool.parameters
    if schema.get("type") in JSON_TYPES and schema["type"] != "object":
        return f"the schema of {tool.name} must have the type object, since arguments have names"
    if is_plainly_valid(schema):
        return None
    try:
        declares_draft = isinstance(schema.get("$schema"), str)
        validator = validator_for(schema, Draft202012Validator) if declares_draft else Draft202012Validator
        validator.check_schema(schema)
    except SchemaError as error:
        where = ".".join(["parameters", *map(str, error.absolute_path)])
        return f"the schema of {tool.name} is invalid at {where}: {error.message}"
    except RecursionError:
        return f"the schema of {tool.name} is nested too deeply"
    for pointer in _LOCAL_REF.findall(tool.definition_json):
        if not _points_at_schema(pointer, schema):
            return f"the schema of {tool.name} refers to #{pointer}, which is no schema inside it"
    return None


def _points_at_schema(pointer: str, schema: dict[str, Any]) -> bool:
    try:
        found = Registry().resolver_with_root(DRAFT202012.create_resource(schema)).lookup(f"#{pointer}")
    except (Unresolvable, TypeError, ValueError):
        return False
    return isinstance(found.contents, dict | bool)


def is_plainly_valid(schema: Any) -> bool:
    """A fast check that a JSON Schema is valid. It knows only the common keywords, so False means "not sure".

    Validating every schema against the metaschema would be the slowest step of a data audit.
    """
    return isinstance(schema, dict) and all(
        key in _KEYWORD_CHECKS and _KEYWORD_CHECKS[key](value) for key, value in schema.items()
    )


def _is_list_of_unique_strings(value: Any) -> bool:
    return isinstance(value, list) and len(value) == len({name for name in value if isinstance(name, str)})


# The common keywords, each with a check of its value.
_KEYWORD_CHECKS: dict[str, Callable[[Any], bool]] = {
    "type": lambda value: value in JSON_TYPES,
    "properties": lambda value: isinstance(value, dict) and all(map(is_plainly_valid, value.values())),
    "items": is_plainly_valid,
    "anyOf": lambda value: isinstance(value, list) and bool(value) and all(map(is_plainly_valid, value)),
    "required": _is_list_of_unique_strings,
    "enum": lambda value: isinstance(value, list),
    "default": lambda value: True,
    "additionalProperties": lambda value: isinstance(value, bool),
    **dict.fromkeys(("description", "title", "format"), lambda value: isinstance(value, str)),
    **dict.fromkeys(("minimum", "maximum"), lambda value: type(value) in (int, float)),
}


def argument_error(tool: ToolSpec, call: ToolCall) -> str | None:
    """Says why the tool cannot take the call's arguments, or returns None if it can."""
    if message := schema_error(tool):
        return message
    arguments, schema = call.arguments, _parsed_schema(tool)
    # JSON Schema allows undeclared keys by default, but the function behind the tool would reject them.
    if _OPEN_ENDED.isdisjoint(schema) and not arguments.keys() <= schema.get("properties", {}).keys():
        declared = list(dict.fromkeys([*schema.get("properties", {}), *schema.get("required", [])]))
        if unknown := next((key for key in arguments if key not in declared), None):
            return f"{call} — there is no argument {unknown}; {tool.name} takes {', '.join(declared) or 'none'}"
    if _plainly_accepts(schema, arguments):
        return None
    try:
        error = best_match(_validator(tool).iter_errors(arguments))
    except Unresolvable as unresolvable:
        return f"the schema of {tool.name} refers to {unresolvable.ref}, which is not inside it"
    except RecursionError:
        return f"the schema of {tool.name} refers to itself without end"
    return f"{call} — {_explain(error)}" if error else None


@lru_cache(maxsize=4096)
def _parsed_schema(tool: ToolSpec) -> dict[str, Any]:
    """Returns the tool's parameter schema without parsing it for each call. Callers share it, and must not alter it."""
    return tool.parameters


def _plainly_accepts(schema: Any, value: Any) -> bool:
    """A fast check that a value matches a valid schema. It knows only the common keywords, so False means "not sure".

    Running jsonschema's validator on every call would be the slowest step of reading a data set.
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
        has_required = all(key in value for key in schema.get("required", ()))
        return has_required and all(_plainly_accepts(properties.get(key), item) for key, item in value.items())
    return True


@lru_cache(maxsize=4096)
def _validator(tool: ToolSpec) -> Validator:
    schema = tool.parameters
    # With an empty registry, a remote $ref is never fetched.
    return validator_for(schema, Draft202012Validator)(schema, registry=Registry(), format_checker=_FORMATS)


def _explain(error: ValidationError) -> str:
    """Rewords a jsonschema error for the model to read, as in "amount must be a number" or "city is required"."""
    where = ".".join(map(str, error.absolute_path)) or "arguments"
    rule: Any = error.validator_value
    match error.validator:
        case "type":
            names = [rule] if isinstance(rule, str) else rule
            return f"{where} must be {' or '.join(_TYPE_NAMES.get(name, f'a {name}') for name in names)}"
        case "enum":
            return f"{where} must be one of {json.dumps(rule, ensure_ascii=False)}"
        case "format":
            return f"{where} must be a date, as YYYY-MM-DD"
        case "required":
            given: Any = error.instance
            missing = next(name for name in rule if name not in given)
            return f"{'.'.join(map(str, [*error.absolute_path, missing]))} is required"
    return f"{where}: {error.message}"
