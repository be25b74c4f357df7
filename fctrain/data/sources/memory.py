"""Converts rows that are passed from Python to plain JSON values, so that they are read as a file's would be."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from fctrain.chat.strict_json import MAX_NESTING, TOO_DEEP
from fctrain.data.sources.json_files import MAX_ROW_BYTES, too_large
from fctrain.errors import RowError


def json_row(row: Any) -> Any:
    """Returns a copy of the row that has only JSON's types, or returns a RowError if it is too large or is not JSON."""
    if isinstance(row, RowError):
        return row
    try:
        value = json_value(row)
        text = json.dumps(value, ensure_ascii=False)
    except RowError as error:
        return error
    except ValueError as error:  # an integer has more digits than Python converts
        return RowError("invalid_json", f"the row cannot be read: {error}")
    return too_large() if len(text.encode(errors="replace")) > MAX_ROW_BYTES else value


def json_value(value: Any, field: str = "", depth: int = 0) -> Any:
    """Returns a deep copy of `value` in JSON's types. Raises RowError, naming the field, if a part cannot be converted.

    Tuples and numpy's arrays and scalars are converted. NaN and lone surrogates are let through, as when a file is
    parsed, because the format readers refuse them in the fields that they use.
    """
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, np.ndarray):
        return json_value(list(value) if value.ndim else value[()], field, depth)
    if isinstance(value, Mapping | list | tuple) and depth >= MAX_NESTING:
        raise RowError("invalid_json", f"the row cannot be read: {TOO_DEEP}")
    if isinstance(value, list | tuple):
        return [json_value(item, f"{field}[{index}]", depth + 1) for index, item in enumerate(value)]
    if not isinstance(value, Mapping):
        return _json_scalar(value, field or "the row")
    copy = {}
    for key, item in value.items():
        if not isinstance(key, str):
            raise RowError("invalid_json", f"{field or 'the row'} has the key {key!r}, and JSON's keys must be strings")
        name = str.__str__(key)
        copy[name] = json_value(item, f"{field}.{name}" if field else name, depth + 1)
    return copy


def _json_scalar(value: Any, field: str) -> str | bool | int | float:
    """Converts a numpy scalar, or an instance of a subclass such as an enum's member."""
    if isinstance(value, str):
        return str.__str__(value)  # `str(value)` may give an enum member's name in place of its value
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
        return int(value)
    if isinstance(value, np.floating):
        return float(str(value))  # `float(value)` would turn a float32's 0.1 into 0.10000000149
    if isinstance(value, float):
        return float(value)
    cure = "Convert it to a string, a number, a list or a dict"
    raise RowError("invalid_json", f"{field} has the type {type(value).__name__}, which JSON lacks. {cure}")
