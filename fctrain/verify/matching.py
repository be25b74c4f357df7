"""Compares a call's arguments with the expected ones exactly, and marks the differences that are only rewording."""

import re
from dataclasses import dataclass, field
from typing import Any

# A value with at least this many words, or Chinese characters, counts as free text.
PROSE_WORDS = 4
PROSE_HAN_CHARACTERS = 10
_PROSE_NAME = re.compile(r"(^|_)(body|comment|content|description|message|notes?|query|reason|subject|summary|text)$")
_WORD = re.compile(r"(?<!\S)[^\W\d_][^\s\d]+")
_HAN = re.compile(r"[\u4e00-\u9fff]")

ABSENT: Any = object()  # the value of an argument that was left out, as opposed to one that is null


@dataclass(frozen=True, slots=True)
class Difference:
    """One argument of a call, or one value nested in an argument, that is not what was expected."""

    path: tuple[str, ...]  # the keys and list indices that lead to the value
    expected: Any
    actual: Any
    free_text: bool = False  # both are free text, so either wording may be right
    schema: dict[str, Any] = field(default_factory=dict)


def differences(expected: Any, actual: Any, schema: Any, path: tuple[str, ...] = ()) -> list[Difference]:
    """Returns a `Difference` for every value, at any depth, in which the arguments `actual` differ from `expected`.

    Key order does not matter. 1 equals 1.0, but not true. Passing an argument's default in `schema` equals leaving it
    out. `path` holds the keys that lead to these values, for the recursion.
    """
    schema = flatten_schema(schema)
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


def flatten_schema(schema: Any) -> dict[str, Any]:
    """Merges a schema's `allOf`, `anyOf` and `oneOf` alternatives into it, so that their keywords can be looked up."""
    if not isinstance(schema, dict):
        return {}
    merged: dict[str, Any] = {}
    for alternative in (*schema.get("allOf", ()), *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        merged |= flatten_schema(alternative)
    return merged | schema


def is_constrained(schema: dict[str, Any]) -> bool:
    """Whether the schema restricts how a string is spelled, which means that the string is not free text."""
    return bool(schema.keys() & {"enum", "const", "format", "pattern"})


def _is_rewording(expected: Any, actual: Any, schema: dict[str, Any], name: str) -> bool:
    """Whether two strings differ only in case and spacing, or are two wordings of a free-text argument."""
    if not (isinstance(expected, str) and isinstance(actual, str) and actual.strip()):
        return False
    if is_constrained(schema):
        return False
    return "".join(expected.casefold().split()) == "".join(actual.casefold().split()) or is_prose(name, expected)


def is_prose(name: str, value: str) -> bool:
    """Whether an argument is free text, judged by its name (such as `body`) or by the length of its value."""
    return (
        bool(_PROSE_NAME.search(name.lower()))
        or len(_WORD.findall(value)) >= PROSE_WORDS
        or len(_HAN.findall(value)) >= PROSE_HAN_CHARACTERS
    )
