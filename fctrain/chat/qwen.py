"""The `qwen` dialect: optional text, then one JSON object in each `<tool_call>` block.

The parser reads each object with a JSON decoder, so a closing tag inside a string does not end the block. It repairs
nothing, because a server would not.
"""

import re
from pathlib import Path

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, ToolCall
from fctrain.chat.dialect import Dialect, Malformed

OPEN, CLOSE = "<tool_call>", "</tool_call>"
TURN_TOKENS = ("<|im_start|>", "<|im_end|>", "<|endoftext|>")

_OPENING = re.compile(rf"{OPEN}\s*")
_CLOSING = re.compile(rf"\s*{CLOSE}\s*")


def parse(text: str) -> Assistant | Malformed:
    if token := next((token for token in TURN_TOKENS if token in text), None):
        return Malformed(f"the reply contains the control token {token}")
    content, tag, _ = text.partition(OPEN)
    if CLOSE in content:
        return Malformed(f"{CLOSE} has no {OPEN} before it")
    if not tag:
        return Assistant(text)

    calls = []
    position = len(content)
    while position < len(text):
        if not (opening := _OPENING.match(text, position)):
            return Malformed("text follows a call; it belongs before the first call")
        try:
            body, position = strict_json.read_value(text, opening.end())
        except ValueError as error:
            return Malformed(f"a call is not valid JSON: {error}")
        match body:
            case {"name": str(name), "arguments": dict(arguments), **extra} if not extra:
                calls.append(ToolCall.of(name, arguments))
            case _:
                return Malformed('a call must be {"name": <string>, "arguments": <object>} and nothing else')
        if not (closing := _CLOSING.match(text, position)):
            return Malformed(f"each call must be one JSON object followed by {CLOSE}")
        position = closing.end()
    return Assistant(content.removesuffix("\n"), tuple(calls))


QWEN = Dialect(
    name="qwen",
    template=Path(__file__).with_suffix(".jinja").read_text(encoding="utf-8"),
    parse=parse,
    assistant_header="<|im_start|>assistant\n",
    end_of_turn="<|im_end|>",
    turn_tokens=TURN_TOKENS,
    call_tags=(OPEN, CLOSE),
    result_tags=("<tool_response>", "</tool_response>"),
)
