"""What Hermes and ToolACE share: tools in the system prompt, and calls and results inside the text."""

import re
from collections.abc import Sequence
from typing import Any

from fctrain.chat.conversation import Message, System, ToolCall, ToolResult
from fctrain.data.formats.fields import encoded
from fctrain.data.formats.openai import in_call_order

CUT = "\0"  # stands where the tool list was

_SENTENCE = re.compile(r".*?(?:[.!?](?:\s+|$)|[。！？\n]\s*|$)")
_INTRODUCTION = re.compile(rf"[^.!?。！？\n]*[:：]\s*{CUT}")


def without_instructions(text: str, about_format: re.Pattern[str]) -> list[Message]:
    """A system prompt less its tool list and the sentences on how to write a call. The template has its own."""
    text = re.sub(rf"\s*{CUT}[.\s]*", "\n", _INTRODUCTION.sub(CUT, text))
    kept = "".join(sentence for sentence in _SENTENCE.findall(text) if not about_format.search(sentence)).strip()
    return [System(kept)] if kept else []


def named_results(values: Sequence[Any], key: str, calls: Sequence[ToolCall], field: str) -> list[ToolResult]:
    """Results that come as `{"name": tool, key: result}` are unwrapped, and put in the order of the calls."""
    if all(isinstance(value, dict) and value.keys() == {"name", key} for value in values):
        ordered = in_call_order([(value, field) for value in values], [{"name": call.name} for call in calls])
        values = [value[key] for value, _ in ordered]
    return [ToolResult(value if isinstance(value, str) else encoded(value, field)) for value in values]
