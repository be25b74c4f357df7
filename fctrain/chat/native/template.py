"""A model's own chat template, together with what is needed to render it as a server would."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from jinja2 import TemplateError

from fctrain.chat import strict_json
from fctrain.errors import RequestError

THINKING_OPTION = "enable_thinking"


class TemplateRefusal(RequestError):
    """A chat template cannot render a conversation."""


@dataclass(frozen=True)
class ChatTemplate:
    source: str
    apply: Callable[..., Any]  # the tokenizer's `apply_chat_template`
    options: Mapping[str, Any] = field(default_factory=dict)  # the template's variables, such as `enable_thinking`
    reasoning_key: str | None = "reasoning_content"  # where it reads a turn's reasoning; None leaves reasoning out
    calls_as_text: bool = False  # whether it ignores `tool_calls`, so that calls must be written into the content

    def messages_for(self, row: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Returns the messages of a row in OpenAI's format, with reasoning and calls where this template reads them."""
        messages = [dict(message) for message in row["messages"]]
        for message in messages:
            if (reasoning := message.pop("reasoning_content", "")) and self.reasoning_key:
                message[self.reasoning_key] = reasoning
            if self.calls_as_text and (calls := message.pop("tool_calls", ())):
                blocks = [f"<tool_call>\n{strict_json.dumps(call['function'])}\n</tool_call>" for call in calls]
                message["content"] = "\n".join(filter(None, [message["content"], *blocks]))
        return messages

    def render(self, row: Mapping[str, Any], *, generation_prompt: bool = False) -> str:
        """Applies the template to a row in OpenAI's format. Raises TemplateRefusal with the template's own message."""
        try:
            return self.apply(
                self.messages_for(row),
                tools=row["tools"] or None,
                chat_template=self.source,
                add_generation_prompt=generation_prompt,
                tokenize=False,
                **self.options,
            )
        except (TemplateError, TypeError, ValueError, IndexError) as error:
            raise TemplateRefusal(f"the chat template fails on it: {error}") from error
