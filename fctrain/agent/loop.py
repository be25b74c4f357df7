"""The bare agent loop: decide, run, observe, until the model answers in words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from fctrain.chat.conversation import Conversation, Message, ToolCall, ToolResult
from fctrain.chat.dialect import Malformed
from fctrain.chat.model import ChatModel, Reply, Request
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
    replies: tuple[Reply, ...] = ()  # the model's, with any malformed one that ended it


def run_agent(model: ChatModel, toolbox: Toolbox, *messages: Message, max_turns: int = 5) -> Episode:
    conversation = Conversation(messages, specs_of(toolbox))
    return go_on(model, conversation, lambda call: toolbox.run(call.name, call.arguments), max_turns)


def go_on(model: ChatModel, conversation: Conversation, run: Callable[[ToolCall], str], max_turns: int = 5) -> Episode:
    [episode] = go_on_together(model, [Request(conversation)], [run], max_turns)
    return episode


def go_on_together(
    model: ChatModel, openings: Sequence[Request], runs: Sequence[Callable[[ToolCall], str]], max_turns: int
) -> list[Episode]:
    """Several episodes in step, so that the model answers all that are still going in one batch."""
    episodes = [Episode(opening.prompt, StopReason.MAX_TURNS) for opening in openings]
    for _ in range(max_turns):
        if not (going := [n for n, episode in enumerate(episodes) if episode.stop_reason == StopReason.MAX_TURNS]):
            break
        replies = model.reply([_next_request(openings[n], episodes[n]) for n in going])
        for n, reply in zip(going, replies, strict=True):
            episodes[n] = _after(episodes[n], reply, runs[n])
    return episodes


def _next_request(opening: Request, episode: Episode) -> Request:
    seed = f"{opening.seed} {len(episode.replies)}" if opening.seed and episode.replies else opening.seed
    return Request(episode.conversation, opening.temperature, seed)


def _after(episode: Episode, reply: Reply, run: Callable[[ToolCall], str]) -> Episode:
    turn, replies = reply.turn, (*episode.replies, reply)
    if isinstance(turn, Malformed):
        return Episode(episode.conversation, StopReason.MALFORMED, None, replies)
    conversation = episode.conversation.then(turn, *(ToolResult(run(call)) for call in turn.calls))
    if turn.calls:
        return Episode(conversation, StopReason.MAX_TURNS, None, replies)
    return Episode(conversation, StopReason.ANSWERED, turn.content, replies)
