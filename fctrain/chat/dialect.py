"""A dialect is a chat template and the parser that reads its assistant turns back.

The template is the Jinja file that is saved with the model, so a server renders what was trained.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from jinja2 import Template
from jinja2.sandbox import ImmutableSandboxedEnvironment

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, ToolResult, ToolSpec, User
from fctrain.chat.reasoning import THINK, UNFINISHED_REASONING, ReasoningFormat, SplitText
from fctrain.chat.wire import row_dict
from fctrain.errors import RequestError

ZERO_WIDTH_SPACE = "\u200b"


@dataclass(frozen=True, slots=True)
class Malformed:
    """Stands in for an assistant turn when the model's output cannot be parsed, as with a call in invalid JSON."""

    reason: str


# Parses what follows a turn's reasoning. The tools' schemas give the types of arguments that are written as bare text.
ParseAnswer = Callable[[str, Sequence[ToolSpec]], Assistant | Malformed]


@dataclass(frozen=True, slots=True)
class Rendered:
    """A conversation after the chat template is applied: its text, and which spans of that text carry loss."""

    text: str
    trained: tuple[tuple[int, int], ...]  # the start and stop, in characters, of each span that is in the loss mask
    after_prompt: bool = False  # whether it has one span, and the text before that is tokenized alone, as a prompt


@dataclass(frozen=True)
class Dialect:
    """How one family of models spells turns, calls and results. The dialects are listed in `fctrain.chat.dialects`."""

    name: str
    template: str  # Jinja source
    parse_answer: ParseAnswer
    assistant_header: str  # the text that opens an assistant turn, which is also the generation prompt
    end_of_turn: str
    turn_tokens: tuple[str, ...]  # the special tokens that open or close a turn, which no message may contain
    call_tags: tuple[str, ...]  # the opening and the closing tag of a call, if the dialect has tags
    result_tags: tuple[str, ...] = ()  # the tags that a user message or a tool result may not contain
    # The special tokens that the vocabulary must have. A model that lacks one gets it, and its embeddings are trained.
    tokens: tuple[str, ...] = ()
    other_stops: tuple[str, ...] = ()  # other tokens with which an untuned model may end its turn
    parallel_calls: bool = True  # whether a turn can hold several calls
    text_beside_calls: bool = True  # whether a turn can hold both text and a call
    tools_in_first_request: bool = False  # whether the tool list is rendered inside the first user message
    tool_indent: int | None = None  # the indent with which the template writes a tool's JSON
    reasoning: ReasoningFormat = THINK

    @property
    def template_options(self) -> dict[str, Any]:
        """The variables that the template is rendered with, such as `enable_thinking`."""
        return {}

    def template_input(self, conversation: Conversation) -> dict[str, Any]:
        """Returns the arguments with which a tokenizer's `apply_chat_template` renders the conversation."""
        row = row_dict(conversation)
        return {"conversation": row["messages"], "tools": row["tools"]}

    @cached_property
    def _compiled(self) -> Template:
        environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)  # the same filter as in transformers
        environment.globals["raise_exception"] = _raise_exception
        return environment.from_string(self.template)

    def split(self, text: str, tools: Sequence[ToolSpec] = ()) -> SplitText:
        """Splits a model's output into its reasoning and its answer. A `</think>` inside an argument ends nothing."""
        split = self.reasoning.split(text)
        if split.answer != text and not text.lstrip().startswith(self.reasoning.tags[0]):
            whole = self.parse_answer(text, tools)
            if isinstance(whole, Assistant) and whole.calls and self.reasoning.tags[1] not in whole.content:
                return SplitText("", text)
        return split

    def parse(self, text: str, tools: Sequence[ToolSpec] = ()) -> Assistant | Malformed:
        """Parses a model's output into its reasoning, text and calls, or returns `Malformed` with the reason."""
        reasoning, answer, finished = self.split(text, tools)
        if not finished:
            return Malformed(UNFINISHED_REASONING)
        turn = self.parse_answer(answer, tools)
        if isinstance(turn, Assistant):
            written = turn.content + "".join(call.name + call.arguments_json for call in turn.calls)
        else:  # A notation without tags, such as gpt-oss's, may have control tokens of its own.
            written = answer if self.call_tags else ""
        if token := self.turn_token_in(written):
            return Malformed(f"the reply contains the control token {token}")
        return replace(turn, reasoning=reasoning) if isinstance(turn, Assistant) else turn

    def unsupported_in(self, turn: Assistant, tools: Sequence[ToolSpec] = ()) -> str | None:
        """Names what this chat template cannot express in the turn, such as "parallel calls", or returns None."""
        if not turn.calls and not self.call_tags and not self.turn_token_in(turn.content):
            read_back = self.parse_answer(turn.content, tools)
            return "a reply that reads as a call" if isinstance(read_back, Malformed) or read_back.calls else None
        return self.unsupported_shape(turn)

    def unsupported_shape(self, turn: Assistant) -> str | None:
        """Names a combination of text and calls that this chat template has no way to write, or returns None."""
        if len(turn.calls) > 1 and not self.parallel_calls:
            return "parallel calls"
        if turn.calls and turn.content.strip() and not self.text_beside_calls:
            return "text beside a call"
        return None

    def unsupported_order(self, conversation: Conversation) -> str | None:
        """Says why this chat template cannot render messages in this order, or returns None if it can.

        Llama 3 puts the tool list inside the first user message, which must directly follow the system prompt.
        """
        if not (self.tools_in_first_request and conversation.tools):
            return None
        first = conversation.messages[min(len(conversation.preamble), 1)]
        return None if isinstance(first, User) else "another message between the system prompt and the first request"

    def turn_token_in(self, text: str) -> str | None:
        """Returns a special token in the text that opens or closes a turn, such as `<|im_end|>`, or else None."""
        return _first_in(self.turn_tokens, text)

    def reserved_token_in(self, message: Message) -> str | None:
        """Returns a token or tag in the message that is reserved for the template, such as `<tool_call>`, or else None.

        As ordinary text, it would be mistaken for the boundary of a turn, a call or a tool result.
        """
        if isinstance(message, Assistant):
            arguments = "".join(call.arguments_json for call in message.calls)
            return _first_in(self.turn_tokens + self.call_tags, message.content) or self.turn_token_in(arguments)
        tags = self.result_tags if isinstance(message, User | ToolResult) else ()
        return _first_in(self.turn_tokens + tags, message.content)

    def escaped(self, text: str) -> str:
        return inert(self.turn_tokens, text)

    def escaped_row(self, conversation: Conversation) -> dict[str, Any]:
        """Returns the conversation in OpenAI's format, with special tokens escaped so that no text can end a turn."""
        row = row_dict(conversation)
        for message in row["messages"]:
            if message["role"] in ("user", "tool"):
                message["content"] = inert(self.result_tags, message["content"])
        source = strict_json.dumps(row)
        return strict_json.loads(self.escaped(source)) if self.turn_token_in(source) else row

    def render(self, conversation: Conversation, *, generation_prompt: bool = False) -> Rendered:
        """Applies the chat template, and finds the spans of the trained turns."""
        text = self._compiled.render(**self.escaped_row(conversation), add_generation_prompt=generation_prompt)

        # No text can hold a turn token now, so every match is a real turn.
        pattern = f"{re.escape(self.assistant_header)}(.*?{re.escape(self.end_of_turn)})"
        turns = [message for message in conversation.messages if isinstance(message, Assistant)]
        found = zip(turns, re.finditer(pattern, text, re.DOTALL), strict=True)
        return Rendered(text, tuple(match.span(1) for turn, match in found if turn.trained))

    def render_for_training(self, conversation: Conversation) -> list[Rendered]:
        """Returns the texts that hold the trained turns. It is one text, unless the template rewrites history."""
        return [self.render(conversation)]

    def render_turn(self, turn: Assistant) -> str:
        """Returns the text that the model would generate for this turn, without the end-of-turn token."""
        rendered = self.render(Conversation((User(""), Assistant(turn.content, turn.calls))))
        [(start, stop)] = rendered.trained
        return rendered.text[start:stop].removesuffix(self.end_of_turn)


def _first_in(tokens: tuple[str, ...], text: str) -> str | None:
    for token in tokens:
        if token in text:
            return token
    return None


def inert(tokens: tuple[str, ...], text: str) -> str:
    """Escapes special tokens by putting a zero-width space in each, so that the tokenizer reads them as plain text."""
    for token in tokens:
        text = text.replace(token, token[0] + ZERO_WIDTH_SPACE + token[1:])
    return text


def _raise_exception(message: str) -> None:
    """Chat templates call this when they cannot render a conversation."""
    raise RequestError(message)
