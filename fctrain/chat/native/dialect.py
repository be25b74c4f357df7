"""Renders and checks conversations with a model's own chat template.

Many templates rewrite history, for instance by dropping earlier reasoning, so the text of a whole conversation does not
hold the prompts that were served for its turns. Each turn is therefore rendered after its own generation prompt.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from typing_extensions import override

from fctrain.chat.conversation import Assistant, Conversation, System, ToolCall, ToolSpec, User, without_reasoning
from fctrain.chat.dialect import Dialect, Malformed, Rendered
from fctrain.chat.native.template import THINKING_OPTION, ChatTemplate, TemplateRefusal
from fctrain.chat.wire import row_dict

NATIVE = "native"
REQUEST = "fctrain_request"  # the user's message in the shortest conversation that has a turn


@dataclass(frozen=True, kw_only=True, eq=False)
class NativeDialect(Dialect):
    """A model's own chat template. `probing.native_dialect` finds the values of these fields from its renderings.

    Here `assistant_header` is all that stands between a user's message and the turn that answers it.
    """

    chat_template: ChatTemplate
    notation: str  # the name of the `Notation` of its calls
    end_of_calls: str  # the token that ends a turn with calls, which for most models is `end_of_turn`
    has_reasoning: bool  # whether the template has a place for reasoning
    thinks_by_default: bool  # whether its prompt opens the reasoning block, or its format always has one
    later_system: bool = True  # whether it renders a system message that is not the first message
    trains_reasoning: bool = False  # whether rows keep their reasoning, as with data.reasoning=native

    @property
    @override
    def template_options(self) -> dict[str, Any]:
        return dict(self.chat_template.options)

    @property
    def thinks(self) -> bool:
        """Whether the model is known to begin its turns with reasoning, given the template options."""
        default = self.thinks_by_default or self.trains_reasoning
        return self.has_reasoning and self.chat_template.options.get(THINKING_OPTION, default)

    @override
    def template_input(self, conversation: Conversation) -> dict[str, Any]:
        row = row_dict(conversation)
        return {"conversation": self.chat_template.messages_for(row), "tools": row["tools"] or None}

    @override
    def render(self, conversation: Conversation, *, generation_prompt: bool = False) -> Rendered:
        """Applies the chat template. The result has no trained spans, which `render_for_training` finds."""
        row = self.escaped_row(conversation)
        return Rendered(self.chat_template.render(row, generation_prompt=generation_prompt), ())

    @override
    def render_for_training(self, conversation: Conversation) -> list[Rendered]:
        """Returns a text for each trained turn: the prompt that a server would give it, and then the turn."""
        if not self.trains_reasoning:
            conversation = replace(conversation, messages=without_reasoning(conversation.messages))
        row = self.escaped_row(conversation)
        texts = []
        for index, turn in conversation.trained_turns():
            prompt = self.chat_template.render(row | {"messages": row["messages"][:index]}, generation_prompt=True)
            context, completion = self._completion(turn, self.reasoning.prefill(prompt))
            text = prompt + context + completion
            texts.append(Rendered(text, ((len(text) - len(completion), len(text)),), after_prompt=True))
        # Where the template agrees, the last text runs to the end of the conversation, as in the other dialects.
        whole = self.chat_template.render(row)
        if texts and whole.startswith(texts[-1].text):
            texts[-1] = replace(texts[-1], text=whole)
        return texts

    @override
    def render_turn(self, turn: Assistant) -> str:
        _, completion = self._completion(turn, prefill="")
        return completion.removesuffix(self.end_of_calls if turn.calls else self.end_of_turn)

    def _completion(self, turn: Assistant, prefill: str) -> tuple[str, str]:
        """Returns the untrained and the trained text of a turn, after a generation prompt that ends with `prefill`.

        The untrained text closes an empty reasoning block. Training it would teach a thinking model to skip thinking.
        """
        opening, closing = self.reasoning.tags
        is_closed = closing in prefill
        if is_closed or not self.has_reasoning or self.chat_template.options.get(THINKING_OPTION) is False:
            turn = replace(turn, reasoning="")
        block, answer = self._block_and_answer(turn)
        if turn.reasoning and opening not in block:
            block = self.reasoning.block.format(self.escaped(turn.reasoning))
        elif not is_closed and (prefill or self.thinks) and opening not in block:
            block = opening + block if block else self.reasoning.empty_block

        if block.startswith(prefill):
            block = block.removeprefix(prefill)
        else:
            block = "" if is_closed else block.lstrip().removeprefix(opening)
        return ("", block + answer) if turn.reasoning else (block, answer)

    def _block_and_answer(self, turn: Assistant) -> tuple[str, str]:
        """Returns the template's text for a turn in two parts: any reasoning block, and the rest with its end token."""
        rendered = self.render(Conversation((User(REQUEST), turn))).text
        _, header, text = rendered.partition(REQUEST + self.assistant_header)
        if not header:
            raise TemplateRefusal("the chat template's text for it does not continue its generation prompt")
        ending = self.end_of_calls if turn.calls else self.end_of_turn
        text = text.partition(ending)[0] + ending  # GLM's template leaves the end token to the next message.
        opening, closing = map(re.escape, self.reasoning.tags)
        inside = ".*?" if turn.reasoning else r"\s*"
        block = re.match(rf"\s*({opening}{inside})?{closing}\n*", text, re.DOTALL)
        return (block[0], text[block.end() :]) if block else ("", text)

    @override
    def unsupported_in(self, turn: Assistant, tools: Sequence[ToolSpec] = ()) -> str | None:
        """Names the part of a turn that is lost or changed when it is rendered and then parsed, or returns None."""
        if feature := self.unsupported_shape(turn):
            return feature
        if self.reserved_token_in(turn):  # That has an error of its own.
            return None
        turn = turn if self.trains_reasoning else replace(turn, reasoning="")
        try:
            read_back = self.parse(self.render_turn(turn), tools)
        except TemplateRefusal as error:
            return f"this turn, because {error}"
        if isinstance(read_back, Malformed):
            return f"this turn, whose text does not parse: {read_back.reason}"
        if feature := _changed_in_calls(turn.calls, read_back.calls):
            return feature
        if read_back.content.strip() != turn.content.strip():
            return "text that reads as a call or as reasoning"
        return None

    @override
    def unsupported_order(self, conversation: Conversation) -> str | None:
        if feature := super().unsupported_order(conversation):
            return feature
        if not self.later_system and any(isinstance(message, System) for message in conversation.messages[1:]):
            return "a system message that is not the first message"
        try:
            self.render(conversation)
            for index, _ in conversation.trained_turns()[:1]:
                self.render(conversation.before(index), generation_prompt=True)
        except TemplateRefusal as error:
            return f"these messages, because {error}"
        return None


def _changed_in_calls(calls: Sequence[ToolCall], read_back: Sequence[ToolCall]) -> str | None:
    """Names the first difference between calls and what their text parses as. The order of keys does not count."""
    if not calls:
        return "a reply that reads as a call" if read_back else None
    if [call.name for call in calls] != [call.name for call in read_back]:
        return f"the name {calls[0].name}"
    for call, other in zip(calls, read_back, strict=True):
        written, read = (
            {key: json.dumps(value, sort_keys=True, ensure_ascii=False) for key, value in side.arguments.items()}
            for side in (call, other)
        )
        for key in written | read:
            if written.get(key) != read.get(key):
                return f"{call.name}({key}={written.get(key)}), which reads back as {read.get(key)}"
    return None
