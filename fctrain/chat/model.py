"""The interface through which evaluation, mining and the agent use any model, local or remote."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from fctrain.chat.conversation import Assistant, Conversation, ToolSpec
from fctrain.chat.dialect import Dialect, Malformed

CUT_OFF = Malformed("the reply ran into the token limit")


@dataclass(frozen=True, slots=True)
class Request:
    """A prompt for which a model is to generate one assistant turn."""

    prompt: Conversation
    temperature: float = 0.0  # 0 is greedy
    seed: str = ""  # a request with the same seed gives the same sample, whatever else is in the batch


@dataclass(frozen=True, slots=True)
class Usage:
    """The time and the tokens that a reply took. A value that the model's source does not report is None."""

    seconds: float | None = None
    tokens: int | None = None  # of the prompt and the reply together
    output_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's raw text, and the turn that it parses as."""

    text: str
    turn: Assistant | Malformed
    cut_off: bool = False  # it ran into the token limit, and so is malformed
    usage: Usage = field(default_factory=Usage, compare=False)


def reply_of(text: str, cut_off: bool, dialect: Dialect, tools: Sequence[ToolSpec] = ()) -> Reply:
    """Parses generated text. A reply that hit the token limit is malformed, even if it would parse."""
    return Reply(text, CUT_OFF if cut_off else dialect.parse(text, tools), cut_off)


class ChatModel(Protocol):
    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        """Generates one reply for each request, in the same order."""
