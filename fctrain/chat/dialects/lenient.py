"""Second readings of text that a dialect's parser refuses, for the rules that are less strict than a server."""

import re
from collections.abc import Iterator
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, ToolCall
from fctrain.chat.dialect import Dialect, Malformed

_ARGUMENTS = ("arguments", "parameters")


def with_object_arguments(text: str, dialect: Dialect) -> Assistant | Malformed:
    """The turn, if all that is wrong with it is arguments written as a JSON string or as `[]`."""
    for start, stop, body in reversed(list(_call_objects(text, dialect))):
        for key in body.keys() & _ARGUMENTS:
            value = strict_json.parsed(body[key] or "{}") if isinstance(body[key], str) else body[key]
            body[key] = {} if value == [] else value
        text = text[:start] + strict_json.dumps(body) + text[stop:]
    return dialect.parse(text)


def whole_calls(text: str, dialect: Dialect) -> tuple[ToolCall, ...]:
    """The calls that are well formed, whatever lies around them."""
    closing = re.compile(rf"\s*{re.escape(dialect.call_tags[1])}" if dialect.call_tags else "")
    key = _ARGUMENTS[not dialect.call_tags]
    return tuple(
        ToolCall.of(body["name"], body[key])
        for _, stop, body in _call_objects(text, dialect)
        if isinstance(body.get("name"), str) and isinstance(body.get(key), dict) and closing.match(text, stop)
    )


def _call_objects(text: str, dialect: Dialect) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Each JSON object that stands where a call would, with its span."""
    opening = re.compile(rf"{re.escape(dialect.call_tags[0])}\s*" if dialect.call_tags else r"\A\s*(<\|\w+\|>\s*)?")
    stop = 0
    for opened in opening.finditer(text):
        if opened.start() < stop:  # inside a string of the last call
            continue
        try:
            body, stop = strict_json.read_value(text, opened.end())
        except ValueError:
            continue
        if isinstance(body, dict):
            yield opened.end(), stop, body
