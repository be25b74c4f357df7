"""JSON without Python's extras: no NaN, no repeated keys, no half characters. A server would refuse those too."""

import json
from collections import Counter
from typing import Any


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice")
    return value


_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys)


def dumps(value: Any) -> str:
    """The spelling that chat templates use. Raises ValueError for what JSON cannot hold."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    text.encode()  # refuses half of a surrogate pair
    return text


def read_value(text: str, start: int = 0) -> tuple[Any, int]:
    """The JSON value that begins at `start`, and the index after it. Raises ValueError."""
    try:
        value, end = _DECODER.raw_decode(text, start)
        dumps(value)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    return value, end


def loads(text: str) -> Any:
    text = text.strip()
    value, end = read_value(text)
    if end < len(text):
        raise ValueError(f"there is extra text at character {end}")
    return value
