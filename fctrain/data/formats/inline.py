"""Code shared by Hermes and ToolACE, which write tools, calls and results inside the messages' text."""

import re
from collections.abc import Sequence
from typing import Any

from fctrain.chat.conversation import Message, System, ToolCall, ToolResult
from fctrain.data.formats.fields import encoded
from fctrain.data.formats.openai import in_call_order

CUT = "\0"  # marks the place in a system prompt from which the tool list was removed

_SENTENCE = re.compile(r".*?(?:[.!?](?:\s+|$)|[。！？\n]\s*|$)")
_INTRODUCTION = re.compile(rf"[^.!?。！？\n]*[:：]\s*{CUT}")


def without_instructions(text: str, about_format: re.Pattern[str]) -> list[Message]:
    """Removes the tool list and the sentences on the call format from a system prompt, since the template has its own.

    Returns the system message in a list, which is empty if nothing is left of it.
    """
    text = re.sub(rf"\s*{CUT}[.\s]*", "\n", _INTRODUCTION.sub(CUT, text))
    kept = "".join(sentence for sentence in _SENTENCE.findall(text) if not about_format.search(sentence)).strip()
    return [System(kept)] if kept else []


def named_results(values: Sequence[Any], key: str, calls: Sequence[ToolCall], field: str) -> list[ToolResult]:
    """Unwraps results that are written as `{"name": tool, key: result}`, and sorts them into the order of the calls."""
    if all(isinstance(value, dict) and value.keys() == {"name", key} for value in values):
        ordered = in_call_order([(value, field) for value in values], [{"name": call.name} for call in calls])
        values = [value[key] for value, _ in ordered]
    return [ToolResult(value if isinstance(value, str) else encoded(value, field)) for value in values]
