"""Reads a list of calls in Python's syntax, as LFM2.5 writes them: `[weather(city='Paris', days=3), ping()]`.

It is not quite Python. A name may have hyphens, an argument may be called `from`, and a list or an object is JSON.
"""

import ast
import re
import warnings
from collections.abc import Sequence
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import ToolCall, ToolSpec

_NAME = re.compile(r"\s*([^\s()\[\],='\"]+)\(\s*")
_KEY = re.compile(r"([^()\[\],='\"\n]+?)\s*=\s*")
_SEPARATOR = re.compile(r"\s*(,?)\s*")
_STRING_OR_CHARACTER = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|.""", re.DOTALL)
_NOT_JSON = object()


def read_python_calls(text: str, start: int, _tools: Sequence[ToolSpec]) -> tuple[list[ToolCall], int]:
    """Reads the list that begins at `text[start]`, and returns its calls with the index after it."""
    if not text.startswith("[", start):
        raise ValueError("the calls must be a list, as in [name(key=value)]")
    calls, position, has_more = [], start + 1, True
    while has_more and (name := _NAME.match(text, position)):
        arguments, position = _read_arguments(text, name.end())
        calls.append(ToolCall.of(name[1], arguments))
        has_more, position = _skip_separator(text, position)
    if not calls or not text.startswith("]", position):
        raise ValueError("the calls must be a list, as in [name(key=value)]")
    return calls, position + 1


def _read_arguments(text: str, position: int) -> tuple[dict[str, Any], int]:
    pairs, has_more = [], True
    while has_more and (key := _KEY.match(text, position)):
        stop = _end_of_value(text, key.end())
        pairs.append((key[1], _value(text[key.end() : stop], key[1])))
        has_more, position = _skip_separator(text, stop)
    if not text.startswith(")", position):
        raise ValueError("each argument must be key=value, and a closing parenthesis must follow them")
    return strict_json.unique_keys(pairs), position + 1


def _skip_separator(text: str, position: int) -> tuple[bool, int]:
    """Returns whether a comma comes next, and the index after it and any whitespace."""
    separator = _SEPARATOR.match(text, position)
    assert separator
    return bool(separator[1]), separator.end()


def _end_of_value(text: str, start: int) -> int:
    """Returns the index of the first comma or closing parenthesis that is outside all strings and brackets."""
    depth = 0
    for piece in _STRING_OR_CHARACTER.finditer(text, start):
        if not depth and piece[0] in (",", ")"):
            return piece.start()
        depth += (piece[0] in ("(", "[", "{")) - (piece[0] in (")", "]", "}"))
    return len(text)


def _value(text: str, key: str) -> Any:
    if (value := strict_json.parsed(text, _NOT_JSON)) is not _NOT_JSON:
        return value
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of an unknown escape, and keeps its backslash.
            # The earlier templates leave the line breaks in a string as they are.
            value = ast.literal_eval(text.strip().replace("\n", "\\n"))
        return strict_json.loads(strict_json.dumps(value))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError(f"the value of {key} is not a literal") from error
