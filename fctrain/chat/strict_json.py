"""JSON without Python's extras: no NaN, no repeated keys, no half characters. A server would refuse those too."""

import json
from collections import Counter
from typing import Any

MAX_NESTING = 100
TOO_DEEP = f"it is nested more than {MAX_NESTING} deep"


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice")
    return value


_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys)
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


def dumps(value: Any) -> str:
    """The spelling that chat templates use. Raises ValueError for what JSON cannot hold."""
    text = _ENCODER.encode(value)
    text.encode()  # refuses half of a surrogate pair
    return text


def decode(text: str, start: int = 0) -> tuple[Any, int]:
    """As `read_value`, but NaN and half characters pass, for a caller that uses only parts of the value."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError as error:
        raise ValueError(TOO_DEEP) from error
    if text.count("{", start, end) + text.count("[", start, end) > MAX_NESTING:
        check_nesting(value)
    return value, end


def check_nesting(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        inner = (found.values() if isinstance(found, dict) else found for found in level)
        if not (level := [item for items in inner for item in items if isinstance(item, dict | list)]):
            return
    raise ValueError(TOO_DEEP)


def read_value(text: str, start: int = 0) -> tuple[Any, int]:
    """The JSON value that begins at `start`, and the index after it. Raises ValueError."""
    value, end = decode(text, start)
    dumps(value)
    return value, end


def loads(text: str) -> Any:
    text = text.strip()
    value, end = read_value(text)
    if end < len(text):
        raise ValueError(f"there is extra text at character {end}")
    return value


def parsed(text: str, otherwise: Any = None) -> Any:
    """The value that `text` spells, if it is JSON."""
    try:
        return loads(text)
    except ValueError:
        return otherwise
