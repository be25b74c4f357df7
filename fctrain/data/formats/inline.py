"""Code shared by the readers of Hermes and ToolACE data, which write tools, calls and results in the messages' text."""

import re
from collections.abc import Sequence
from typing import Any

from fctrain.chat.conversation import Message, System, ToolCall, ToolResult
from fctrain.data.formats.fields import encoded
from fctrain.data.formats.pairing import in_call_order
from fctrain.data.formats.parts import Result

CUT = "\0"  # marks the place in a system prompt from which the tool list was removed

_SENTENCE = re.compile(r".*?(?:[.!?](?:\s+|$)|[。！？\n]\s*|$)")
_INTRODUCTION = re.compile(rf"[^.!?。！？\n]*[:：]\s*{CUT}")


def without_instructions(text: str, about_format: re.Pattern[str]) -> list[Message]:
    """Returns a data set's system prompt without its instructions on how to write calls, as a list of 0 or 1 messages.

    The chat template adds its own instructions, which these would contradict. The sentences that match `about_format`
    are dropped. So is the `CUT` marker that stands where the tool list was, with the phrase that introduced it.
    """
    text = re.sub(rf"\s*{CUT}[.\s]*", "\n", _INTRODUCTION.sub(CUT, text))
    kept = "".join(sentence for sentence in _SENTENCE.findall(text) if not about_format.search(sentence)).strip()
    return [System(kept)] if kept else []


def named_results(
    values: Sequence[Any], key: str, calls: Sequence[ToolCall], field: str, ids: Sequence[Any] = ()
) -> list[ToolResult]:
    """Returns a tool message for each result in `values`. `field` is their place in the row, for error messages.

    If all are written as `{"name": tool, key: result}`, only the results are kept, sorted into the order of `calls`.
    They may also have a `tool_call_id`, which is looked up in `ids`.
    """
    wrappers = ({"name", key}, {"tool_call_id", key}, {"tool_call_id", "name", key})
    if not all(isinstance(value, dict) and value.keys() in wrappers for value in values):
        return [ToolResult(_as_text(value, field)) for value in values]
    results = [Result(_as_text(v[key], field), field, v.get("tool_call_id"), v.get("name")) for v in values]
    ordered = in_call_order(results, ids or [None] * len(calls), [call.name for call in calls])
    return [ToolResult(result.text) for result in ordered]


def _as_text(value: Any, field: str) -> str:
    return value if isinstance(value, str) else encoded(value, field)
