"""The parser for dialects whose turn is optional text, followed by calls between tags.

It reads each call with a decoder, so a closing tag inside a JSON string does not end the block. It repairs nothing,
because a server would not.
"""

import re
from collections.abc import Callable, Sequence

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, ToolCall, ToolSpec
from fctrain.chat.dialect import Malformed

# Given a text, the index after an opening tag and the tools, it returns the calls there and the index after them.
# It raises ValueError with the reason why they are malformed.
ReadCalls = Callable[[str, int, Sequence[ToolSpec]], tuple[list[ToolCall], int]]


def read_json_call(text: str, start: int, _tools: Sequence[ToolSpec]) -> tuple[list[ToolCall], int]:
    try:
        body, stop = strict_json.read_value(text, start)
    except ValueError as error:
        raise ValueError(f"a call is not valid JSON: {error}") from error
    match body:
        case {"name": str(name), "arguments": dict(arguments), **extra} if not extra:
            return [ToolCall.of(name, arguments)], stop
    raise ValueError('a call must be {"name": <string>, "arguments": <object>} and nothing else')


def parse_tagged(
    text: str, tools: Sequence[ToolSpec], *, tags: Sequence[str], read_calls: ReadCalls = read_json_call, gap: str = ""
) -> Assistant | Malformed:
    """Parses a model's output into its text and its calls, or returns `Malformed` with the reason that it cannot.

    `tags` open and close each call. `gap` is the separator that the template puts between the text and the first call.
    """
    opening, closing = tags
    content, tag, _ = text.partition(opening)
    if closing in content:
        return Malformed(f"{closing} has no {opening} before it")
    if not tag:
        return Assistant(text)

    calls = []
    position = len(content)
    while position < len(text):
        if not (opened := re.compile(rf"{re.escape(opening)}\s*").match(text, position)):
            return Malformed("text follows a call; it belongs before the first call")
        try:
            found, position = read_calls(text, opened.end(), tools)
        except ValueError as error:
            return Malformed(str(error))
        calls += found
        if not (closed := re.compile(rf"\s*{re.escape(closing)}\s*").match(text, position)):
            whole = "one JSON object" if read_calls is read_json_call else "complete, and"
            return Malformed(f"each call must be {whole} followed by {closing}")
        position = closed.end()
    return Assistant(content.removesuffix(gap), tuple(calls))
