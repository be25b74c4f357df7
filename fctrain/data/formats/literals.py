"""Values that data sets spell in Python, where JSON was meant. They are read from the syntax tree, and never run."""

import ast
import re
import warnings
from typing import Any

from fctrain.chat import strict_json

_JSON_WORDS = {"true": True, "false": False, "null": None}
_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[][(){},]""", re.DOTALL)


def read_literal(text: str) -> Any:
    """JSON, or else a Python literal that JSON can hold. Raises ValueError."""
    if (value := strict_json.parsed(text, ...)) is not ...:
        return value
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes such as \d, which stay as they are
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
    """The parts between the commas that are in no bracket and no string."""
    parts, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "," and not depth:
            parts.append(text[start : token.start()])
            start = token.end()
    return [*parts, text[start:]]


def end_of_brackets(text: str, start: int) -> int | None:
    """The index after the bracket that closes the one at `start`."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if not depth:
            return token.end()
    return None
