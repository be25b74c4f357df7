"""When two sets of arguments are the same, and when they differ only in wording."""

import re
from dataclasses import dataclass, field
from typing import Any

PROSE_WORDS = 4
PROSE_HAN_CHARACTERS = 10
_PROSE_NAME = re.compile(r"(^|_)(body|comment|content|description|message|notes?|query|reason|subject|summary|text)$")
_WORD = re.compile(r"(?<!\S)[^\W\d_][^\s\d]+")
_HAN = re.compile(r"[\u4e00-\u9fff]")

ABSENT: Any = object()


@dataclass(frozen=True, slots=True)
class Difference:
    path: tuple[str, ...]
    expected: Any
    actual: Any
    free_text: bool = False
    schema: dict[str, Any] = field(default_factory=dict)


def differences(expected: Any, actual: Any, schema: Any, path: tuple[str, ...] = ()) -> list[Difference]:
    """Key order does not matter, 1 equals 1.0 but not true, and a value at its default equals one left out."""
    schema = flattened(schema)
    if "default" in schema:
        expected, actual = (schema["default"] if value is ABSENT else value for value in (expected, actual))
    if isinstance(expected, dict) and isinstance(actual, dict):
        properties = schema.get("properties", {})
        return [
            difference
            for key in expected | actual
            for difference in differences(
                expected.get(key, ABSENT), actual.get(key, ABSENT), properties.get(key), (*path, key)
            )
        ]
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return [
            difference
            for index, pair in enumerate(zip(expected, actual, strict=True))
            for difference in differences(*pair, schema.get("items"), (*path, str(index)))
        ]
    if expected == actual and isinstance(expected, bool) == isinstance(actual, bool):
        return []
    return [Difference(path, expected, actual, _is_rewording(expected, actual, schema, path[-1]), schema)]


def flattened(schema: Any) -> dict[str, Any]:
    """One view of a schema and its alternatives, such as the `anyOf` of an optional model."""
    if not isinstance(schema, dict):
        return {}
    merged: dict[str, Any] = {}
    for alternative in (*schema.get("allOf", ()), *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        merged |= flattened(alternative)
    return merged | schema


def is_constrained(schema: dict[str, Any]) -> bool:
    """Whether the schema says how a string is spelled."""
    return bool(schema.keys() & {"enum", "const", "format", "pattern"})


def _is_rewording(expected: Any, actual: Any, schema: dict[str, Any], name: str) -> bool:
    if not (isinstance(expected, str) and isinstance(actual, str) and actual.strip()):
        return False
    if is_constrained(schema):
        return False
    return "".join(expected.casefold().split()) == "".join(actual.casefold().split()) or is_prose(name, expected)


def is_prose(name: str, value: str) -> bool:
    """Whether an argument is free text, by its name or its length."""
    return (
        bool(_PROSE_NAME.search(name.lower()))
        or len(_WORD.findall(value)) >= PROSE_WORDS
        or len(_HAN.findall(value)) >= PROSE_HAN_CHARACTERS
    )
