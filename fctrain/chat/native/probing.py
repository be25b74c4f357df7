"""Works out how a chat template writes turns, by rendering small conversations and looking for their texts.

So a new model needs no code here, as long as it writes calls in one of the known notations.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from fctrain.chat.conversation import Assistant, Conversation, Message, System, ToolCall, ToolResult, ToolSpec, User
from fctrain.chat.dialect import Dialect
from fctrain.chat.native.dialect import NATIVE, REQUEST, NativeDialect
from fctrain.chat.native.notations import NOTATIONS, Notation
from fctrain.chat.native.template import THINKING_OPTION, ChatTemplate, TemplateRefusal
from fctrain.chat.wire import row_dict
from fctrain.errors import FctrainError

_WORDS, _VALUE, _THOUGHT, _NOTE = "fctrain_words", "fctrain_value", "fctrain_thought", "fctrain_note"
_PARAMETERS = {"type": "object", "properties": {"text": {"type": "string", "description": "A text."}}}
_TOOL = ToolSpec.of(
    {"type": "function", "function": {"name": "fctrain_tool", "description": "A tool.", "parameters": _PARAMETERS}}
)
_CALL = ToolCall.of(_TOOL.name, {"text": _VALUE})
_ASK, _REPLY, _CALLING = User(REQUEST), Assistant(_WORDS), Assistant("", (_CALL,))
_EXCHANGE = (_ASK, _CALLING, ToolResult(_NOTE), _REPLY, _ASK)
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_RESULT_TAGS = ("<tool_response>", "</tool_response>")


class UnusableTemplate(FctrainError):
    """A model's own chat template cannot serve as a dialect. The message is a clause that says why."""


def native_dialect(template: ChatTemplate, added_tokens: Mapping[str, bool], stops: Sequence[str]) -> NativeDialect:
    """Returns the dialect of a model's own chat template. Raises UnusableTemplate.

    `added_tokens` maps each added token of the vocabulary to whether it is special. `stops` are the tokens with which
    the model's files say that it ends a text.
    """
    try:
        if _TOOL.name not in _render(template, _ASK, prompt=True):
            raise UnusableTemplate("its chat template leaves the tools out")
        if _VALUE not in _render(template, _ASK, _CALLING):
            # SmolLM3's template asks for calls in Qwen's notation, and expects earlier ones inside a message's text.
            template = replace(template, calls_as_text=True)
            if "<tool_call>" not in _render(template, _ASK, prompt=True):
                raise UnusableTemplate("its chat template leaves calls out")
        markers = {token for token, special in added_tokens.items() if special or re.fullmatch(r"<\|.*>|<.*\|>", token)}
        for notation in NOTATIONS:
            dialect = _dialect_in(notation, template, markers, added_tokens, stops)
            if dialect and _reads_back(dialect, _CALLING) and _reads_back(dialect, _REPLY):
                return _with_limits(dialect)
    except TemplateRefusal as error:
        raise UnusableTemplate(f"a conversation with a call cannot be rendered: {error}") from error
    raise UnusableTemplate("its chat template writes calls in a notation that fctrain cannot parse")


def renders_like(dialect: Dialect, other: Dialect) -> bool:
    """Whether two dialects give the same text for a prompt and for a whole conversation, with and without tools."""
    thinking = (System(_NOTE), _ASK, Assistant(_WORDS, (_CALL, _CALL), reasoning=_THOUGHT))
    try:
        return all(
            dialect.render(row, generation_prompt=prompt).text == other.render(row, generation_prompt=prompt).text
            for row in (Conversation(_EXCHANGE, (_TOOL,)), Conversation(thinking))
            for prompt in (True, False)
        )
    except FctrainError:
        return False


def _render(template: ChatTemplate, *messages: Message, prompt: bool = False) -> str:
    return template.render(row_dict(Conversation(messages, (_TOOL,))), generation_prompt=prompt)


def _dialect_in(
    notation: Notation, template: ChatTemplate, markers: set[str], added: Collection[str], stops: Sequence[str]
) -> NativeDialect | None:
    """Returns the dialect that the template would be if it wrote `notation`, or None if it plainly does not."""
    inner = (*notation.call_tags, *notation.inner_tokens)
    markers = markers - {*inner, *notation.reasoning.tags}
    end_of_turn = _token_after(_WORDS, markers, template, _REPLY, _ASK)
    end_of_calls = _token_after(_VALUE, markers, template, _CALLING, ToolResult(_NOTE))
    if not end_of_turn or not end_of_calls:
        raise UnusableTemplate("its vocabulary lacks the token with which its chat template ends a turn")
    exchange = _render(template, *_EXCHANGE, prompt=True).partition(REQUEST)[2]
    if not all(tag in exchange for tag in notation.call_tags):
        return None

    prompt = _render(template, _ASK, prompt=True)
    before_request, _, after_request = prompt.partition(REQUEST)
    has_reasoning = any(tag in template.source for tag in notation.reasoning.tags)
    turn_tokens = {token for token in markers if token in template.source + prompt + exchange}
    turn_tokens = (turn_tokens | {end_of_turn, end_of_calls, *stops}) - set(_RESULT_TAGS)
    shows_reasoning = has_reasoning and template.options.get(THINKING_OPTION) is not False
    return NativeDialect(
        name=NATIVE,
        template=template.source,
        chat_template=replace(template, reasoning_key=_reasoning_key(template) if shows_reasoning else None),
        notation=notation.name,
        parse_answer=notation.parse,
        reasoning=notation.reasoning,
        has_reasoning=has_reasoning,
        thinks_by_default=notation.reasoning.always or bool(notation.reasoning.left_open(prompt)),
        assistant_header=after_request.removesuffix(notation.reasoning.prefill(prompt)),
        end_of_turn=end_of_turn,
        end_of_calls=end_of_calls,
        other_stops=tuple(token for token in dict.fromkeys([end_of_calls, *stops]) if token != end_of_turn),
        turn_tokens=tuple(sorted(turn_tokens)),
        call_tags=notation.call_tags,
        result_tags=(*(tag for tag in _RESULT_TAGS if tag in exchange), *(tag for tag in inner if "|" in tag)),
        tokens=tuple(token for token in added if token in exchange + end_of_turn and token in turn_tokens),
        tools_in_first_request=not any(token in before_request.rpartition(_TOOL.name)[2] for token in turn_tokens),
    )


def _token_after(text: str, markers: set[str], template: ChatTemplate, turn: Assistant, then: Message) -> str | None:
    """Returns the first of `markers` after `text` in a turn. If the turn has none, it is the next message's first."""
    for messages in ((_ASK, turn), (_ASK, turn, then)):
        rest = _render(template, *messages).partition(text)[2]
        if found := [token for token in markers if token in rest]:
            return min(found, key=lambda token: (rest.index(token), -len(token)))
    return None


def _reasoning_key(template: ChatTemplate) -> str | None:
    """Returns the key of a message under which the template reads reasoning, or None if it reads none."""
    turn = replace(_CALLING, reasoning=_THOUGHT)
    keys = (key for key in _REASONING_KEYS if _THOUGHT in _render(replace(template, reasoning_key=key), _ASK, turn))
    return next(keys, None)


def _reads_back(dialect: NativeDialect, turn: Assistant) -> bool:
    return dialect.unsupported_in(turn, (_TOOL,)) is None


def _with_limits(dialect: NativeDialect) -> NativeDialect:
    """Records which shapes of conversation the template refuses, or changes in silence."""
    try:
        later_system = _NOTE in _render(dialect.chat_template, System(_WORDS), _ASK, _REPLY, System(_NOTE), _ASK)
    except TemplateRefusal:
        later_system = False
    return replace(
        dialect,
        parallel_calls=_reads_back(dialect, Assistant("", (_CALL, _CALL))),
        text_beside_calls=_reads_back(dialect, Assistant(_WORDS, (_CALL,))),
        later_system=later_system,
    )
