"""The canonical conversation, which every file format is read into.

JSON values are held as text. That makes the types immutable and hashable, and keeps key order, `1` against `1.0`
and `null` against absent exactly as the user wrote them.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from fctrain.chat import strict_json

CACHED_TOOLS = 1 << 16  # how many distinct tools a cache holds; a large data set has tens of thousands


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as the model sees it: `{"type": "function", "function": {name, description, parameters}}`."""

    name: str
    definition_json: str

    @classmethod
    def of(cls, definition: Mapping[str, Any]) -> "ToolSpec":
        return cls(definition["function"]["name"], strict_json.dumps(definition))

    @property
    def definition(self) -> dict[str, Any]:
        return json.loads(self.definition_json)

    @property
    def description(self) -> str:
        return str(self.definition["function"].get("description") or "")

    @property
    def parameters(self) -> dict[str, Any]:
        return self.definition["function"].get("parameters") or {}


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call of one tool, with its arguments as JSON text."""

    name: str
    arguments_json: str

    @classmethod
    def of(cls, name: str, arguments: Mapping[str, Any]) -> "ToolCall":
        return cls(name, strict_json.dumps(arguments))

    @property
    def arguments(self) -> dict[str, Any]:
        return json.loads(self.arguments_json)

    def __str__(self) -> str:
        arguments = ", ".join(f"{key}={strict_json.dumps(value)}" for key, value in self.arguments.items())
        return f"{self.name}({arguments})"


@dataclass(frozen=True, slots=True)
class System:
    content: str


@dataclass(frozen=True, slots=True)
class User:
    content: str


@dataclass(frozen=True, slots=True)
class Assistant:
    content: str = ""
    calls: tuple[ToolCall, ...] = ()
    trained: bool = True  # whether the turn is in the loss mask; false for a message of weight 0
    reasoning: str = ""  # the model's chain of thought, which is never judged
    # JSON that a server sent with this turn and needs back, such as a signature. It is never trained on or saved.
    server_fields: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What a tool returned. The results of a turn's calls follow it in the order of the calls, so they need no ids."""

    content: str


Message = System | User | Assistant | ToolResult


@dataclass(frozen=True, slots=True)
class Exchange:
    """A user's request and all that follows it until the user speaks again, as the range `messages[start:stop]`."""

    start: int
    stop: int
    call_rounds: int  # how many of its assistant turns make calls


@dataclass(frozen=True, slots=True)
class Conversation:
    """The messages of one chat, and the tools that the model is offered in it."""

    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()

    @property
    def preamble(self) -> tuple[Message, ...]:
        """The system messages that open the conversation."""
        for index, message in enumerate(self.messages):
            if not isinstance(message, System):
                return self.messages[:index]
        return self.messages

    def exchanges(self) -> list[Exchange]:
        """Returns the range of messages of each request and its answer. Consecutive user messages are one request."""
        messages = self.messages
        requests = [
            index
            for index, message in enumerate(messages)
            if isinstance(message, User) and not (index and isinstance(messages[index - 1], User))
        ]
        # A greeting before the first request belongs to the first exchange.
        bounds = [len(self.preamble), *requests[1:], len(messages)]
        return [
            Exchange(start, stop, sum(isinstance(m, Assistant) and bool(m.calls) for m in messages[start:stop]))
            for start, stop in pairwise(bounds)
        ]

    def calls(self) -> list[ToolCall]:
        return [call for message in self.messages if isinstance(message, Assistant) for call in message.calls]

    def requests(self) -> list[str]:
        """Returns the text of each user message."""
        return [message.content for message in self.messages if isinstance(message, User)]

    def trained_turns(self) -> list[tuple[int, Assistant]]:
        """Returns (index in `messages`, turn) for each assistant turn that carries loss."""
        return [(index, m) for index, m in enumerate(self.messages) if isinstance(m, Assistant) and m.trained]

    def before(self, index: int) -> "Conversation":
        """Returns a copy that ends just before the message at `index`."""
        return Conversation(self.messages[:index], self.tools)

    def then(self, *messages: Message) -> "Conversation":
        """Returns a copy with these messages added at the end."""
        return Conversation(self.messages + messages, self.tools)


@dataclass(frozen=True, slots=True)
class Preference:
    """A DPO pair: a prompt, with a chosen and a rejected completion.

    `rated` marks a pair made from people's ratings of the model's replies. Its chosen side is the model's own text, so
    DPO's added SFT loss skips it.
    """

    prompt: Conversation
    chosen: tuple[Message, ...]
    rejected: tuple[Message, ...]
    rated: bool = False

    def sides(self) -> tuple[Conversation, Conversation]:
        """Returns prompt + chosen and prompt + rejected as conversations in which only the completion carries loss.

        If only one side has reasoning, it is removed. DPO would otherwise learn whether to think, and not how to act.
        """
        prompt = Conversation(untrained(self.prompt.messages), self.prompt.tools)
        chosen, rejected = self.chosen, self.rejected
        if (without_reasoning(chosen) == chosen) != (without_reasoning(rejected) == rejected):
            chosen, rejected = without_reasoning(chosen), without_reasoning(rejected)
        return prompt.then(*chosen), prompt.then(*rejected)


def prompt_of(item: Conversation | Preference) -> Conversation:
    """Returns the prompt of a DPO pair, or an SFT conversation as it is, so that both can be treated alike."""
    return item.prompt if isinstance(item, Preference) else item


def untrained(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Returns the same messages, with every assistant turn taken out of the loss mask."""
    return tuple(replace(m, trained=False) if isinstance(m, Assistant) else m for m in messages)


def without_reasoning(messages: Sequence[Message]) -> tuple[Message, ...]:
    return tuple(replace(m, reasoning="") if isinstance(m, Assistant) and m.reasoning else m for m in messages)
