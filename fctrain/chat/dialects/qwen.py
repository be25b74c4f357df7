"""The `qwen` dialect: Qwen2.5's own format, with one JSON object in each `<tool_call>` block."""

from functools import partial
from pathlib import Path

from fctrain.chat.dialect import Dialect
from fctrain.chat.dialects.tagged import parse_tagged

_TAGS = ("<tool_call>", "</tool_call>")
_TURN_TOKENS = ("<|im_start|>", "<|im_end|>", "<|endoftext|>")

QWEN = Dialect(
    name="qwen",
    template=Path(__file__).with_suffix(".jinja").read_text(encoding="utf-8"),
    parse_answer=partial(parse_tagged, tags=_TAGS, gap="\n"),
    assistant_header="<|im_start|>assistant\n",
    end_of_turn="<|im_end|>",
    turn_tokens=_TURN_TOKENS,
    call_tags=_TAGS,
    result_tags=("<tool_response>", "</tool_response>"),
    tokens=("<|im_start|>", "<|im_end|>"),
)
