"""Rewrites a schema from an older draft of JSON Schema, OpenAPI 3.0 or Gemini as draft 2020-12, for validation.

Generators mix these spellings and seldom name their draft, so each keyword is read by its own form. The model is still
shown the schema as it was written.
"""

import re
from typing import Any

import jsonschema_rs

JSON_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")

# The keywords whose value is a schema or a list of them, and those whose value maps names to schemas.
_SUBSCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "propertyNames"),
    *("additionalProperties", "unevaluatedProperties", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}
_NAMED_SUBSCHEMAS = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
_COUNTS = {"minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"}
_COMBINATORS = ("$ref", "allOf", "anyOf", "oneOf", "const")
_TUPLE_POINTER = re.compile(r"/items(?=/\d+(/|$))")
_PATTERN_PART = re.compile(r"\\[pPu]\{[^}]*\}|\\.|\[(?:\\.|[^]\\])*\]|\{\d*,?\d*\}|\{", re.DOTALL)
_WORD_CHARACTERS = r"\p{L}\p{N}_"
_HYPHEN_BESIDE_CLASS = re.compile(r"(\\[dswDSW])-|-(\\[dswDSW])|\\.", re.DOTALL)


def upgraded(schema: Any) -> Any:
    """Returns a copy of the schema in the spelling of draft 2020-12. What is invalid in every draft stays invalid."""
    if isinstance(schema, list):
        return list(map(upgraded, schema))
    if not isinstance(schema, dict):
        return schema
    result = {key: _upgraded_value(key, value) for key, value in schema.items() if key != "$schema"}
    if str(result.get("$id")).startswith("#"):  # Up to draft 7, this named a place in the schema.
        name = result.pop("$id")[1:]
        if name.isidentifier():
            result["$anchor"] = name
    if isinstance(result.get("items"), list):
        result["prefixItems"] = result.pop("items")
        if "additionalItems" in result:
            result["items"] = result.pop("additionalItems")
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(result.get(exclusive), bool) and result.pop(exclusive) and inclusive in result:
            result[exclusive] = result.pop(inclusive)
    _collect_required(result, schema.get("properties"))
    if result.pop("nullable", None) is True:
        _allow_null(result)
    return result


def _upgraded_value(key: str, value: Any) -> Any:
    if key in _SUBSCHEMAS:
        return upgraded(value)
    if key in _NAMED_SUBSCHEMAS and isinstance(value, dict):
        return {name: upgraded(inner) for name, inner in value.items()}
    if key == "type" and isinstance(value, list):
        return [_upgraded_value(key, name) for name in value]
    if not isinstance(value, str):
        return value
    if key == "type" and value.isupper() and value.lower() in JSON_TYPES:  # Gemini's STRING and OBJECT
        return value.lower()
    if key in _COUNTS and re.fullmatch("[0-9]{1,18}", value):  # Gemini writes a 64-bit integer as a string.
        return int(value)
    if key == "$ref":
        return _TUPLE_POINTER.sub("/prefixItems", value)
    return _upgraded_pattern(value) if key == "pattern" else value


def _upgraded_pattern(pattern: str) -> str:
    if not _compiles(pattern) and _compiles(respelled := _PATTERN_PART.sub(_respell, pattern)):
        pattern = respelled
    widened = _PATTERN_PART.sub(_in_any_script, pattern)
    return widened if widened != pattern and _compiles(widened) else pattern


def _collect_required(schema: dict[str, Any], original_properties: Any) -> None:
    """Lists the properties that say `required: true`, as in draft 3, under the object's own `required`."""
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    listed = schema.get("required", [])
    if isinstance(original_properties, dict) and isinstance(listed, list):
        for name, inner in original_properties.items():
            if isinstance(inner, dict) and inner.get("required") is True and name not in listed:
                schema["required"] = listed = [*listed, name]


def _allow_null(schema: dict[str, Any]) -> None:
    types = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type")
    if isinstance(types, list) and "null" not in types:
        schema["type"] = [*types, "null"]
    if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    if combined := {key: schema.pop(key) for key in _COMBINATORS if key in schema}:
        schema["anyOf"] = [combined, {"type": "null"}]


def _compiles(pattern: str) -> bool:
    try:
        jsonschema_rs.Draft202012Validator({"pattern": pattern}, offline=True)
    except ValueError:
        return False
    return True


def _respell(match: re.Match[str]) -> str:
    r"""Respells a part of a pattern that only browsers or Python accept: `[\w-.]`, a lone `{`, `{,3}`, `\A` or `\Z`."""
    part = match[0]
    if part.startswith("["):
        return _HYPHEN_BESIDE_CLASS.sub(
            lambda found: found[0].replace("-", r"\-") if found.lastindex else found[0], part
        )
    return {r"\A": "^", r"\Z": "$", "{": r"\{", "{}": r"\{\}"}.get(part, part.replace("{,", "{0,"))


def _in_any_script(match: re.Match[str]) -> str:
    r"""Widens ECMAScript's ASCII `\w` to Python's, since a tool with a pydantic `pattern` takes Chinese for it."""
    part = match[0]
    if part.startswith("["):
        return re.sub(r"\\.", lambda escape: _WORD_CHARACTERS if escape[0] == r"\w" else escape[0], part)
    return {r"\w": f"[{_WORD_CHARACTERS}]", r"\W": f"[^{_WORD_CHARACTERS}]"}.get(part, part)
