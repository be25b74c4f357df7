"""Takes snapshots of an environment's state, and finds where two of them differ."""

import json
import math
from collections.abc import Iterator, Mapping, Set
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from fctrain.verify.matching import ABSENT

MAX_VALUE_CHARS = 300  # how much of a value a difference quotes


class StateDifference(NamedTuple):
    """One value that is not as the reference calls leave it. A value is JSON text, or None where it is missing."""

    path: str  # such as `orders.A17.status`
    expected: str | None
    actual: str | None

    def __str__(self) -> str:
        return f"{self.path} should be {self.expected or 'absent'}, not {self.actual or 'absent'}"


def snapshot(value: Any) -> Any:
    """Returns a deep copy that is made of JSON's types. A set becomes a sorted list, so equal sets stay equal."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Mapping):
        return {str(key): snapshot(item) for key, item in value.items()}
    if isinstance(value, Set):
        return sorted(map(snapshot, value), key=repr)
    if isinstance(value, list | tuple):
        return [snapshot(item) for item in value]
    if is_dataclass(value):
        return {field.name: snapshot(getattr(value, field.name)) for field in fields(value)}
    return to_jsonable_python(value)


def state_differences(expected: Any, actual: Any, path: tuple[str, ...] = ()) -> Iterator[StateDifference]:
    """Yields each innermost value in which two snapshots differ. Floats that differ only by rounding are equal."""
    if expected == actual:
        return
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected | actual:
            yield from state_differences(expected.get(key, ABSENT), actual.get(key, ABSENT), (*path, key))
    elif isinstance(expected, list) and isinstance(actual, list):
        for index in range(max(len(expected), len(actual))):
            yield from state_differences(_item(expected, index), _item(actual, index), (*path, str(index)))
    elif not _is_rounding(expected, actual):
        yield StateDifference(".".join(path) or "state", _quote(expected), _quote(actual))


def same_state(first: Any, second: Any) -> bool:
    return next(state_differences(first, second), None) is None


def _item(items: list[Any], index: int) -> Any:
    return items[index] if index < len(items) else ABSENT


def _is_rounding(first: Any, second: Any) -> bool:
    numbers = [value for value in (first, second) if type(value) in (int, float)]
    if len(numbers) < 2 or float not in map(type, numbers):
        return False
    return math.isclose(first, second, rel_tol=1e-12, abs_tol=1e-9) or (math.isnan(first) and math.isnan(second))


def _quote(value: Any) -> str | None:
    if value is ABSENT:
        return None
    text = json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
    return text if len(text) <= MAX_VALUE_CHARS else f"{text[:MAX_VALUE_CHARS]}…"
