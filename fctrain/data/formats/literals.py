"""Reads values that data sets write as Python literals where JSON was meant. They are parsed, and never run."""

import ast
import re
import warnings
from typing import Any

from fctrain.chat import strict_json

_JSON_WORDS = {"true": True, "false": False, "null": None}
_DEPTH_CHANGE = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[][(){},]""", re.DOTALL)


def read_literal(text: str) -> Any:
    """Parses the text as JSON, or else as a Python literal such as `{'a': True}`, or raises ValueError."""
    if (value := strict_json.parsed(text, ...)) is not ...:
        return value
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of escapes such as \d, and keeps them
            value = _value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError("it is neither JSON nor a Python literal") from error
    strict_json.check_nesting(value)
    strict_json.dumps(value)
    return value


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value) if value is None or isinstance(value, str | int | float):
            return value
        case ast.Name(word) if word in _JSON_WORDS:
            return _JSON_WORDS[word]
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, values) if all(isinstance(_value(key), str) for key in keys):
            return strict_json.unique_keys([(_value(k), _value(v)) for k, v in zip(keys, values, strict=True)])
    raise ValueError("it is neither JSON nor a Python literal")


def split_outside_brackets(text: str) -> list[str]:
    """Splits the text at the commas outside all brackets and strings, so `a=[1, 2], b="x,y"` gives two parts."""
    parts, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += _DEPTH_CHANGE.get(token[0], 0)
        if token[0] == "," and not depth:
            parts.append(text[start : token.start()])
            start = token.end()
    return [*parts, text[start:]]


def end_of_brackets(text: str, start: int) -> int | None:
    """Returns the index just after the bracket that closes the one at `text[start]`, or None if it is never closed."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += _DEPTH_CHANGE.get(token[0], 0)
        if not depth:
            return token.end()
    return None
