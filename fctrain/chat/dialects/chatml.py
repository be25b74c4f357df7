"""The `chatml` dialect: plain ChatML, with two added tokens around each call and a `tool` turn for each result."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.dialects.tagged import parse_tagged

_TAGS = ("<|tool_call|>", "<|tool_end|>")

CHATML = replace(
    QWEN,
    name="chatml",
    template=Path(__file__).with_suffix(".jinja").read_text(encoding="utf-8"),
    parse_answer=partial(parse_tagged, tags=_TAGS),
    call_tags=_TAGS,
    result_tags=_TAGS,  # each is a special token, so no user or tool may write one
    tokens=QWEN.tokens + _TAGS,
)
