"""What evaluation, mining and the agent need of a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from fctrain.chat.conversation import Assistant, Conversation
from fctrain.chat.dialect import Dialect, Malformed

CUT_OFF = Malformed("the reply ran into the token limit")


@dataclass(frozen=True, slots=True)
class Request:
    prompt: Conversation
    temperature: float = 0.0  # 0 is greedy
    seed: str = ""  # decides this sample, whatever else is in the batch


@dataclass(frozen=True, slots=True)
class Usage:
    """What a reply cost, as far as its source says."""

    seconds: float | None = None
    tokens: int | None = None  # the prompt's and the reply's
    output_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    turn: Assistant | Malformed
    cut_off: bool = False  # it ran into the token limit, and so is malformed
    usage: Usage = field(default_factory=Usage, compare=False)


def reply_of(text: str, cut_off: bool, dialect: Dialect) -> Reply:
    return Reply(text, CUT_OFF if cut_off else dialect.parse(text), cut_off)


class ChatModel(Protocol):
    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        """One reply for each request, in order."""
