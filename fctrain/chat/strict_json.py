"""Reads and writes standard JSON. Unlike Python's `json`, it refuses NaN, repeated keys and lone surrogates.

A model server would refuse them too.
"""

import json
from collections import Counter
from typing import Any

MAX_NESTING = 100
TOO_DEEP = f"it is nested more than {MAX_NESTING} deep"


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Builds a dict from key and value pairs. Raises ValueError if a key is repeated."""
    value = dict(pairs)
    if len(value) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice")
    return value


_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys)
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


def dumps(value: Any) -> str:
    """Returns JSON spaced as chat templates space it, with non-ASCII text unescaped. NaN raises ValueError."""
    text = _ENCODER.encode(value)
    if not text.isascii():
        text.encode()  # refuses half of a surrogate pair
    return text


def decode(text: str, start: int = 0) -> tuple[Any, int]:
    """Parses the JSON value that begins at `text[start]`, and returns it with the index after its end.

    Unlike `read_value`, it accepts NaN and lone surrogates, which a data row may have in fields that are never used.
    """
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError as error:
        raise ValueError(TOO_DEEP) from error
    if text.count("{", start, end) + text.count("[", start, end) > MAX_NESTING:
        check_nesting(value)
    return value, end


def check_nesting(value: Any) -> None:
    """Raises ValueError if lists and objects are nested more than `MAX_NESTING` deep."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        children = (container.values() if isinstance(container, dict) else container for container in level)
        level = [item for items in children for item in items if isinstance(item, dict | list)]
        if not level:
            return
    raise ValueError(TOO_DEEP)


def read_value(text: str, start: int = 0) -> tuple[Any, int]:
    """Parses the JSON value that begins at `text[start]`, and returns it with the index after its end.

    Other text may follow it. Raises ValueError if it is not strict JSON.
    """
    value, end = decode(text, start)
    dumps(value)
    return value, end


def loads(text: str) -> Any:
    """Parses text that is exactly one JSON value. Raises ValueError."""
    text = text.strip()
    value, end = read_value(text)
    if end < len(text):
        raise ValueError(f"there is extra text at character {end}")
    return value


def parsed(text: str, otherwise: Any = None) -> Any:
    """Parses the text as JSON, or returns `otherwise` if it is not JSON."""
    try:
        return loads(text)
    except ValueError:
        return otherwise
