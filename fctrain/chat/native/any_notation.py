"""The dialect for a file of predictions in their model's own notation, where the model's template is not at hand."""

import re
from collections.abc import Sequence
from dataclasses import replace

from fctrain.chat.dialect import Dialect
from fctrain.chat.dialects.llama3 import LLAMA3
from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.native.dialect import NATIVE
from fctrain.chat.native.notations import HERMES, KNOWN_STOPS, NOTATIONS
from fctrain.chat.reasoning import split_reasoning

_PADDING = ("<pad>", "<eos>", "<|pad|>")


def dialect_of_outputs(outputs: Sequence[str]) -> Dialect:
    """Returns a dialect that parses the notation which most of one model's outputs are in. It is not for rendering."""
    answers = [split_reasoning(output).answer for output in outputs]
    signs = [next((found for found in NOTATIONS if re.search(found.sign, answer)), None) for answer in answers]
    notation = max((HERMES, *NOTATIONS), key=signs.count)
    return replace(
        QWEN,
        name=NATIVE,
        parse_answer=notation.parse,
        reasoning=notation.reasoning,
        call_tags=notation.call_tags,
        other_stops=KNOWN_STOPS,
        turn_tokens=QWEN.turn_tokens + LLAMA3.turn_tokens + KNOWN_STOPS + _PADDING,
    )
