"""Compares a call's arguments with the expected ones exactly, and marks the differences that are only rewording."""

import json
import re
from collections import defaultdict
from collections.abc import Collection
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


def reordered_like(expected: Any, actual: Any, paths: Collection[str], path: str = "") -> Any:
    """Returns the expected arguments, with each list at one of the dotted `paths` in the order that `actual` has.

    Items that are equal but for case and spacing are put in the same place, and the rest are paired in sorted order.
    """
    if isinstance(expected, dict) and isinstance(actual, dict):
        prefix = f"{path}." if path else ""
        return {key: reordered_like(inner, actual.get(key), paths, prefix + key) for key, inner in expected.items()}
    if not (isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual)):
        return expected
    if path in paths:
        available = defaultdict(list)
        for item in expected:
            available[_sort_key(item)].append(item)
        keys = list(map(_sort_key, actual))
        placed = {index: _take(available[key], actual[index]) for index, key in enumerate(keys) if available[key]}
        open_places = sorted(set(range(len(keys))) - placed.keys(), key=keys.__getitem__)
        placed |= zip(open_places, (item for key in sorted(available) for item in available[key]), strict=True)
        expected = [placed[index] for index in range(len(keys))]
    return [reordered_like(*pair, paths, path) for pair in zip(expected, actual, strict=True)]


def _take(items: list[Any], wanted: Any) -> Any:
    """Removes and returns the item that equals `wanted`, or else the first."""
    return items.pop(items.index(wanted) if wanted in items else 0)


def _sort_key(value: Any) -> str:
    """Returns a text that is the same for values that differ only in order, case, spacing, or as 1 does from 1.0."""
    if isinstance(value, dict):
        return str(sorted((key, _sort_key(inner)) for key, inner in value.items()))
    if isinstance(value, list):
        return str(sorted(map(_sort_key, value)))
    return "".join(value.casefold().split()) if isinstance(value, str) else json.dumps(value).removesuffix(".0")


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
