"""Reads a turn in gpt-oss's Harmony format, once its analysis message has been split off as reasoning.

A turn is a series of messages, each with a header that names its channel. A call's header also names the tool.
"""

import re
from collections.abc import Sequence

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, ToolCall, ToolSpec
from fctrain.chat.dialect import Malformed

NEXT_MESSAGE = "<|end|><|start|>assistant"

_RECIPIENT = r"(?:\s*to=([^\s<]+))?"
# The template names the recipient before the channel, and the model itself names it after.
_MESSAGE = re.compile(
    rf"{_RECIPIENT}\s*<\|channel\|>(final|commentary|analysis){_RECIPIENT}\s*(?:<\|constrain\|>)?(?:json)?"
    r"<\|message\|>(.*)",
    re.DOTALL,
)


def parse_harmony(text: str, _tools: Sequence[ToolSpec]) -> Assistant | Malformed:
    """Reads a final message or one call. A commentary message before it becomes the turn's text."""
    messages = text.split(NEXT_MESSAGE)
    words: list[str] = []
    for number, message in enumerate(messages, 1):
        if not (found := _MESSAGE.fullmatch(message)):
            return Malformed("a message must be <|channel|>CHANNEL<|message|>TEXT")
        recipient, channel, body = found[1] or found[3], found[2], found[4]
        if recipient and number < len(messages):
            return Malformed("a call must end the turn")
        if recipient:
            return _with_call("\n".join(words), recipient, body)
        if channel != "analysis":
            words.append(body)
    return Assistant("\n".join(words))


def _with_call(content: str, recipient: str, body: str) -> Assistant | Malformed:
    if not recipient.startswith("functions."):
        return Malformed(f"a call must be addressed to functions.NAME, not to {recipient}")
    if not isinstance(arguments := strict_json.parsed(body), dict):
        return Malformed("a call's arguments must be one JSON object")
    return Assistant(content, (ToolCall.of(recipient.removeprefix("functions."), arguments),))
