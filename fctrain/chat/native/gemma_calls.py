"""Reads a call as Gemma 4 writes it: `call:weather{city:<|"|>Paris<|"|>,days:3}`.

The arguments are JSON with bare keys, and with a special token in place of the quotes around a string.
"""

import re
from collections.abc import Sequence

from fctrain.chat import strict_json
from fctrain.chat.conversation import ToolCall, ToolSpec

QUOTE = '<|"|>'
TAGS = ("<|tool_call>", "<tool_call|>")

_NAME = re.compile(r"call:([^{}<>\n]+)(?=\{)")
_BARE_KEY = re.compile(r"(?<=[{,])([^{}\[\],:]+):")
_NONE = re.compile(r"(?<=[:\[,])None(?=[,\]}])")  # The first templates write null so.


def read_gemma_call(text: str, start: int, _tools: Sequence[ToolSpec]) -> tuple[list[ToolCall], int]:
    """Reads the call that begins at `text[start]`, and returns it with the index of its closing tag."""
    name, stop = _NAME.match(text, start), text.find(TAGS[1], start)
    if not name or stop < 0:
        raise ValueError(f"a call must be call:NAME{{key:value}}, followed by {TAGS[1]}")
    pieces = text[name.end() : stop].split(QUOTE)
    if len(pieces) % 2 == 0:
        raise ValueError(f"a string is not closed with {QUOTE}")
    as_json = [strict_json.dumps(piece) if index % 2 else _outside_strings(piece) for index, piece in enumerate(pieces)]
    try:
        arguments = strict_json.loads("".join(as_json))
    except ValueError as error:
        raise ValueError(f"a call's arguments cannot be read: {error}") from error
    return [ToolCall.of(name[1], arguments)], stop


def _outside_strings(text: str) -> str:
    if '"' in text:
        raise ValueError(f"a string must stand between two {QUOTE}, and a key has no quotes")
    return _BARE_KEY.sub(lambda key: f"{strict_json.dumps(key[1].strip())}:", _NONE.sub("null", text))
