"""What evaluation, mining and the agent need of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from fctrain.chat.conversation import Assistant, Conversation
from fctrain.chat.dialect import Malformed


@dataclass(frozen=True, slots=True)
class Request:
    prompt: Conversation
    temperature: float = 0.0  # 0 is greedy
    seed: str = ""  # decides this sample, whatever else is in the batch


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    turn: Assistant | Malformed
    cut_off: bool = False  # it ran into the token limit, and so is malformed


class ChatModel(Protocol):
    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        """One reply for each request, in order."""
