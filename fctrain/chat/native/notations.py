"""The notations in which models write calls, each with a strict parser.

A notation belongs to no list of models. A chat template gets the first one whose parser reads its rendering of a call.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from fctrain.chat.conversation import Assistant, ToolSpec
from fctrain.chat.dialect import Malformed, ParseAnswer
from fctrain.chat.dialects import llama3
from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.dialects.tagged import ReadCalls, parse_tagged
from fctrain.chat.native import gemma_calls, harmony
from fctrain.chat.native.python_calls import read_python_calls
from fctrain.chat.native.xml_calls import read_glm_call, read_qwen_call
from fctrain.chat.reasoning import THINK, ReasoningFormat


@dataclass(frozen=True)
class Notation:
    """How a family of models writes its calls and its reasoning."""

    name: str
    parse: ParseAnswer
    sign: str  # a regular expression that finds this notation in a model's output
    call_tags: tuple[str, ...] = ()
    inner_tokens: tuple[str, ...] = ()  # the special tokens inside a call, which do not end the turn
    reasoning: ReasoningFormat = THINK


def _between(tags: Sequence[str], read_calls: ReadCalls) -> ParseAnswer:
    def parse(text: str, tools: Sequence[ToolSpec]) -> Assistant | Malformed:
        turn = parse_tagged(text, tools, tags=tags, read_calls=read_calls)
        return Assistant(turn.content.rstrip(), turn.calls) if isinstance(turn, Assistant) and turn.calls else turn

    return parse


_TAGS = QWEN.call_tags
_PYTHON_TAGS = ("<|tool_call_start|>", "<|tool_call_end|>")
_GLM_TOKENS = ("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>")
_THOUGHT = "<|channel>thought"
_ANALYSIS = "<|channel|>analysis<|message|>"

HERMES = Notation("hermes", partial(parse_tagged, tags=_TAGS, gap="\n"), "<tool_call>", _TAGS)
QWEN_XML = Notation("qwen_xml", _between(_TAGS, read_qwen_call), r"<tool_call>\s*<function=", _TAGS)
GLM_XML = Notation(
    "glm_xml", _between(_TAGS, read_glm_call), r"<tool_call>[^<>{}]+<(arg_key|/tool_call)>", _TAGS, _GLM_TOKENS
)
PYTHONIC = Notation("pythonic", _between(_PYTHON_TAGS, read_python_calls), r"<\|tool_call_start\|>", _PYTHON_TAGS)
GEMMA = Notation(
    "gemma",
    _between(gemma_calls.TAGS, gemma_calls.read_gemma_call),
    r"<\|tool_call>|<\|channel>",
    gemma_calls.TAGS,
    (gemma_calls.QUOTE, "<|channel>", "<channel|>"),
    ReasoningFormat((_THOUGHT, "<channel|>"), f"{_THOUGHT}\n{{}}\n<channel|>", f"{_THOUGHT}\n<channel|>"),
)
HARMONY = Notation(
    "harmony",
    harmony.parse_harmony,
    r"<\|channel\|>",
    reasoning=ReasoningFormat(
        (_ANALYSIS, harmony.NEXT_MESSAGE),
        f"{_ANALYSIS}{{}}{harmony.NEXT_MESSAGE}",
        _ANALYSIS + harmony.NEXT_MESSAGE,
        always=True,
    ),
)
LLAMA_JSON = Notation("llama_json", llama3.parse, r"\A\s*(\{|<\|python_tag\|>)")

# The tokens with which these families end a turn, and those with which they open one. A model whose template is at hand
# needs neither list. They are for a served model and for predictions.
KNOWN_STOPS = (
    "<|eot_id|>",
    "<|eom_id|>",
    "<|user|>",
    "<|observation|>",
    "<turn|>",
    "<|tool_response>",
    "<|return|>",
    "<|call|>",
)
KNOWN_HEADERS = ("<|system|>", "<|assistant|>", "<|turn>", "<tool_response|>", "<|start|>", "<|message|>", "<|end|>")

# The more specific signs come first.
NOTATIONS = (HARMONY, GEMMA, PYTHONIC, QWEN_XML, GLM_XML, HERMES, LLAMA_JSON)
