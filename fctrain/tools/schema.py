"""Checking a call against its tool's JSON Schema, with messages that a model can act on."""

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

from fctrain.chat.conversation import ToolCall, ToolSpec

JSON_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")

# Named, so that a verdict does not depend on which optional format packages are installed.
_FORMATS = FormatChecker(["date"])
_LOCAL_REF = re.compile(r'"\$ref": "#(/[^"\\]*)"')
_OPEN_ENDED = {"additionalProperties", "patternProperties", "$ref", "allOf", "anyOf", "oneOf", "if"}
_TYPE_NAMES = {"integer": "an integer", "array": "an array", "object": "an object", "null": "null"}


def find_tool(tools: Sequence[ToolSpec], name: str) -> ToolSpec | None:
    return next((tool for tool in tools if tool.name == name), None)


def parameters_of(tools: Sequence[ToolSpec], name: str) -> dict[str, Any]:
    return tool.parameters if (tool := find_tool(tools, name)) else {}


def no_such_tool(tools: Sequence[ToolSpec], name: str) -> str:
    offered = f"the tools are {', '.join(tool.name for tool in tools)}" if tools else "no tools are offered"
    return f"there is no tool named {name}; {offered}"


@lru_cache(maxsize=4096)
def schema_error(tool: ToolSpec) -> str | None:
    schema = tool.parameters
    if schema.get("type") in JSON_TYPES and schema["type"] != "object":
        return f"the schema of {tool.name} must have the type object, since arguments have names"
    if is_plainly_valid(schema):
        return None
    try:
        checker = validator_for(schema, Draft202012Validator) if isinstance(schema.get("$schema"), str) else None
        (checker or Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        where = ".".join(["parameters", *map(str, error.absolute_path)])
        return f"the schema of {tool.name} is invalid at {where}: {error.message}"
    except RecursionError:
        return f"the schema of {tool.name} is nested too deeply"
    dangling = next(
        (ref for ref in _LOCAL_REF.findall(tool.definition_json) if not _points_at_schema(ref, schema)), None
    )
    return f"the schema of {tool.name} refers to #{dangling}, which is no schema inside it" if dangling else None


def _points_at_schema(pointer: str, schema: dict[str, Any]) -> bool:
    try:
        found = Registry().resolver_with_root(DRAFT202012.create_resource(schema)).lookup(f"#{pointer}")
    except (Unresolvable, TypeError, ValueError):
        return False
    return isinstance(found.contents, dict | bool)


def is_plainly_valid(schema: Any) -> bool:
    """A short cut for the usual keywords. Checking against the metaschema costs more than all else in an audit."""
    return isinstance(schema, dict) and all(key in _PLAIN and _PLAIN[key](value) for key, value in schema.items())


def _are_names(value: Any) -> bool:
    return isinstance(value, list) and len(value) == len({name for name in value if isinstance(name, str)})


_PLAIN: dict[str, Callable[[Any], bool]] = {
    "type": lambda value: value in JSON_TYPES,
    "properties": lambda value: isinstance(value, dict) and all(map(is_plainly_valid, value.values())),
    "items": is_plainly_valid,
    "anyOf": lambda value: isinstance(value, list) and bool(value) and all(map(is_plainly_valid, value)),
    "required": _are_names,
    "enum": lambda value: isinstance(value, list),
    "default": lambda value: True,
    "additionalProperties": lambda value: isinstance(value, bool),
    **dict.fromkeys(("description", "title", "format"), lambda value: isinstance(value, str)),
    **dict.fromkeys(("minimum", "maximum"), lambda value: type(value) in (int, float)),
}


def argument_error(tool: ToolSpec, call: ToolCall) -> str | None:
    """Why the tool cannot take these arguments, or None if it can."""
    if fault := schema_error(tool):
        return fault
    arguments, schema = call.arguments, tool.parameters
    # JSON Schema lets undeclared keys through by default. A function would not.
    if not _OPEN_ENDED & schema.keys():
        declared = list(dict.fromkeys([*schema.get("properties", {}), *schema.get("required", [])]))
        if unknown := next((key for key in arguments if key not in declared), None):
            return f"{call} — there is no argument {unknown}; {tool.name} takes {', '.join(declared) or 'none'}"
    try:
        error = best_match(_validator(tool).iter_errors(arguments))
    except Unresolvable as unresolvable:
        return f"the schema of {tool.name} refers to {unresolvable.ref}, which is not inside it"
    except RecursionError:
        return f"the schema of {tool.name} refers to itself without end"
    return f"{call} — {_explain(error)}" if error else None


@lru_cache(maxsize=4096)
def _validator(tool: ToolSpec) -> Validator:
    schema = tool.parameters
    # With an empty registry, a remote $ref is never fetched.
    return validator_for(schema, Draft202012Validator)(schema, registry=Registry(), format_checker=_FORMATS)


def _explain(error: ValidationError) -> str:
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
