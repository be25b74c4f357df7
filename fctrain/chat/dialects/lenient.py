"""Recovers tool calls from output that a dialect's strict parser refuses, for the lenient and bfcl rules."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, ToolCall, ToolSpec
from fctrain.chat.dialect import Dialect, Malformed

_ARGUMENTS = ("arguments", "parameters")


def with_object_arguments(text: str, dialect: Dialect, tools: Sequence[ToolSpec] = ()) -> Assistant | Malformed:
    """Parses a model's output, accepting a call's arguments as a string of JSON, or as `[]`, in place of an object."""
    answer = dialect.split(text, tools).answer
    reasoning_block, text = text.removesuffix(answer), answer
    for start, stop, body in reversed(list(_call_objects(text, dialect))):
        for key in body.keys() & _ARGUMENTS:
            value = strict_json.parsed(body[key] or "{}") if isinstance(body[key], str) else body[key]
            body[key] = {} if value == [] else value
        text = text[:start] + strict_json.dumps(body) + text[stop:]
    return dialect.parse(reasoning_block + text, tools)


def whole_calls(text: str, dialect: Dialect, tools: Sequence[ToolSpec] = ()) -> tuple[ToolCall, ...]:
    """Returns the well-formed calls in a model's output, ignoring broken calls and stray text, for BFCL's rules."""
    answer = dialect.split(text, tools).answer
    return _whole_json_calls(answer, dialect) or _whole_blocks(answer, dialect, tools)


def _whole_blocks(text: str, dialect: Dialect, tools: Sequence[ToolSpec]) -> tuple[ToolCall, ...]:
    """Returns the calls of each block between two call tags that parses on its own, in a notation other than JSON."""
    if not dialect.call_tags:
        return ()
    opening, closing = dialect.call_tags
    blocks = (opening + "".join(piece.partition(closing)[:2]) for piece in text.split(opening)[1:])
    turns = (dialect.parse_answer(block, tools) for block in blocks)
    return tuple(call for turn in turns if isinstance(turn, Assistant) for call in turn.calls)


def _whole_json_calls(text: str, dialect: Dialect) -> tuple[ToolCall, ...]:
    closing = re.compile(rf"\s*{re.escape(dialect.call_tags[1])}" if dialect.call_tags else "")
    key = "arguments" if dialect.call_tags else "parameters"
    return tuple(
        ToolCall.of(body["name"], body[key])
        for _, stop, body in _call_objects(text, dialect)
        if isinstance(body.get("name"), str) and isinstance(body.get(key), dict) and closing.match(text, stop)
    )


def _call_objects(text: str, dialect: Dialect) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Yields (start, stop, object) for each JSON object that stands where a call belongs, as after `<tool_call>`."""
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
