"""The `llama3` dialect: Llama 3.1's own format, in which a turn is either text or one bare JSON call."""

import re
from collections.abc import Sequence
from pathlib import Path

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, ToolCall, ToolSpec
from fctrain.chat.dialect import Dialect, Malformed

_TOKENS = ("<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>")
_PYTHON_TAG = "<|python_tag|>"  # the untuned model may open a call with it
_TURN_TOKENS = (*_TOKENS, "<|eom_id|>", "<|end_of_text|>", _PYTHON_TAG)
_CALL = re.compile(r'\{\s*"(name|parameters)"\s*:|\{\s*"type"\s*:\s*"function"')


def parse(text: str, _tools: Sequence[ToolSpec]) -> Assistant | Malformed:
    """Reads a reply as one call if it opens like a call, and otherwise as plain text."""
    body = text.strip().removeprefix(_PYTHON_TAG).lstrip()
    if not _CALL.match(body) and not text.lstrip().startswith(_PYTHON_TAG):
        return Assistant(body)
    try:
        call = strict_json.loads(body)
    except ValueError as error:
        return Malformed(f"a call must be one JSON object and nothing else: {error}")
    match call:
        case {"name": str(name), "parameters": dict(arguments), **extra} if extra in ({}, {"type": "function"}):
            return Assistant("", (ToolCall.of(name, arguments),))
    return Malformed('a call must be {"name": <string>, "parameters": <object>} and nothing else')


LLAMA3 = Dialect(
    name="llama3",
    template=Path(__file__).with_suffix(".jinja").read_text(encoding="utf-8"),
    parse_answer=parse,
    assistant_header="<|start_header_id|>assistant<|end_header_id|>\n\n",
    end_of_turn="<|eot_id|>",
    turn_tokens=_TURN_TOKENS,
    call_tags=(),
    tokens=_TOKENS,
    other_stops=("<|eom_id|>",),
    parallel_calls=False,
    text_beside_calls=False,
    tools_in_first_request=True,
    tool_indent=4,
)
