"""The parser for dialects whose turn is optional text, followed by calls that are JSON objects between tags.

It reads each object with a JSON decoder, so a closing tag inside a string does not end the block. It repairs nothing,
because a server would not.
"""

import re

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, ToolCall
from fctrain.chat.dialect import Malformed


def parse_tagged(text: str, tags: tuple[str, str], turn_tokens: tuple[str, ...], gap: str) -> Assistant | Malformed:
    """Parses a model's output into its text and its calls, or returns `Malformed` with the reason that it cannot.

    `tags` open and close each call, and `turn_tokens` are special tokens that the output must not contain. `gap` is the
    separator that the template puts between the text and the first call.
    """
    opening, closing = tags
    if token := next((token for token in turn_tokens if token in text), None):
        return Malformed(f"the reply contains the control token {token}")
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
            body, position = strict_json.read_value(text, opened.end())
        except ValueError as error:
            return Malformed(f"a call is not valid JSON: {error}")
        match body:
            case {"name": str(name), "arguments": dict(arguments), **extra} if not extra:
                calls.append(ToolCall.of(name, arguments))
            case _:
                return Malformed('a call must be {"name": <string>, "arguments": <object>} and nothing else')
        if not (closed := re.compile(rf"\s*{re.escape(closing)}\s*").match(text, position)):
            return Malformed(f"each call must be one JSON object followed by {closing}")
        position = closed.end()
    return Assistant(content.removesuffix(gap), tuple(calls))
