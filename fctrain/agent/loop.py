"""The bare agent loop: decide, run, observe, until the model answers in words."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from fctrain.chat.conversation import Conversation, Message, ToolCall, ToolResult
from fctrain.chat.dialect import Malformed
from fctrain.chat.model import ChatModel, Request
from fctrain.tools.toolbox import Toolbox, specs_of


class StopReason(StrEnum):
    ANSWERED = "answered"
    MALFORMED = "malformed"
    MAX_TURNS = "max_turns"


@dataclass(frozen=True, slots=True)
class Episode:
    conversation: Conversation
    stop_reason: StopReason
    answer: str | None = None


def run_agent(model: ChatModel, toolbox: Toolbox, *messages: Message, max_turns: int = 5) -> Episode:
    conversation = Conversation(messages, specs_of(toolbox))
    return go_on(model, conversation, lambda call: toolbox.run(call.name, call.arguments), max_turns)


def go_on(model: ChatModel, conversation: Conversation, run: Callable[[ToolCall], str], max_turns: int = 5) -> Episode:
    for _ in range(max_turns):
        [reply] = model.reply([Request(conversation)])
        turn = reply.turn
        if isinstance(turn, Malformed):
            return Episode(conversation, StopReason.MALFORMED)
        results = [ToolResult(run(call)) for call in turn.calls]
        conversation = conversation.then(turn, *results)
        if not results:
            return Episode(conversation, StopReason.ANSWERED, turn.content)
    return Episode(conversation, StopReason.MAX_TURNS)
