"""Fits a conversation into a window of tokens by dropping its oldest exchanges, each one whole.

Each trained turn gets the longest history that fits, as it would when it is served. That costs more tokens than cutting
a long row into disjoint pieces, which would train turns on less context than they will have.
"""

from dataclasses import dataclass, replace

from fctrain.chat.conversation import Assistant, Conversation, Preference, ToolResult, untrained
from fctrain.chat.encoder import Encoded, Encoder, TokenIds
from fctrain.chat.mentions import mentions, scalars, searchable
from fctrain.errors import RowError


@dataclass(frozen=True, slots=True)
class Window:
    """The part of a conversation that is trained as one sequence, and its tokens."""

    conversation: Conversation
    encoded: Encoded


@dataclass(frozen=True, slots=True)
class LeftOut:
    """Says why the turn at `messages[index]` cannot be trained in any window."""

    index: int
    code: str
    reason: str

    def __str__(self) -> str:
        return f"message {self.index + 1} is left out: {self.reason}"


def fit_prompt(prompt: Conversation, encoder: Encoder, limit: int) -> TokenIds | None:
    """Encodes the system prompt, the tools and as many of the last exchanges as fit. Returns None if none fits."""
    for exchange in prompt.exchanges():
        ids = encoder.encode_prompt(_drop_history(prompt, exchange.start))
        if len(ids) <= limit:
            return ids
    return None


def fit_preference(pair: Preference, encoder: Encoder, limit: int) -> tuple[Encoded, Encoded]:
    """Encodes both sides of a pair, with the longest history that lets both fit. Raises RowError if none does."""
    sides = pair.sides()
    for exchange in pair.prompt.exchanges():
        chosen, rejected = (encoder.encode(_drop_history(side, exchange.start)) for side in sides)
        if max(len(chosen), len(rejected)) <= limit:
            for index, _ in sides[0].trained_turns():
                if lost := _lost_value(sides[0], exchange.start, index):
                    raise RowError(lost.code, lost.reason)
            return chosen, rejected
    raise RowError("too_long", _too_long_message(limit))


def split_into_windows(conversation: Conversation, encoder: Encoder, limit: int) -> tuple[list[Window], list[LeftOut]]:
    """Splits a conversation into windows that together train each turn once. Also returns the turns left out."""
    whole = encoder.encode(conversation)
    if len(whole) <= limit:
        return [Window(conversation, whole)], []

    starts = [exchange.start for exchange in conversation.exchanges()]
    turns_by_start: dict[int, list[int]] = {}
    left_out = []
    earliest = 0
    for index, _ in conversation.trained_turns():
        through_turn = conversation.before(_end_of_turn(conversation, index))
        candidates = (start for start in starts if earliest <= start <= index)
        fitting = (start for start in candidates if len(encoder.encode(_drop_history(through_turn, start))) <= limit)
        start = next(fitting, None)
        if start is None:
            left_out.append(LeftOut(index, "too_long", _too_long_message(limit)))
        elif lost := _lost_value(conversation, start, index):
            left_out.append(lost)
        else:
            turns_by_start.setdefault(start, []).append(index)
            earliest = start
    windows = [_window(conversation, start, turns) for start, turns in turns_by_start.items()]
    return [Window(window, encoder.encode(window)) for window in windows], left_out


def _too_long_message(limit: int) -> str:
    return f"the system prompt, the tools and the turn's own exchange exceed the window of {limit} tokens"


def _drop_history(conversation: Conversation, start: int) -> Conversation:
    """Drops the messages before `start`, but keeps the system prompt."""
    return replace(conversation, messages=conversation.preamble + conversation.messages[start:])


def _end_of_turn(conversation: Conversation, index: int) -> int:
    """The index after a turn and the results of its calls."""
    stop = index + 1
    while stop < len(conversation.messages) and isinstance(conversation.messages[stop], ToolResult):
        stop += 1
    return stop


def _window(conversation: Conversation, start: int, turns: list[int]) -> Conversation:
    """The messages from `start` to the last of `turns`, with only those turns in the loss mask."""
    messages = list(untrained(conversation.messages[: _end_of_turn(conversation, turns[-1])]))
    for index in turns:
        messages[index] = conversation.messages[index]
    return _drop_history(replace(conversation, messages=tuple(messages)), start)


def _lost_value(conversation: Conversation, start: int, index: int) -> LeftOut | None:
    """Checks whether the turn at `index` passes a value that only the history before `start` mentions.

    Training on such a turn without that history would teach the model to invent values.
    """
    turn = conversation.messages[index]
    dropped = searchable(conversation.messages[len(conversation.preamble) : start])
    if not dropped or not isinstance(turn, Assistant):
        return None
    definitions = (tool.definition_json for tool in conversation.tools)
    kept = searchable(conversation.preamble + conversation.messages[start:index], *definitions)
    for value in scalars([call.arguments for call in turn.calls]):
        if mentions(dropped, value) and not mentions(kept, value):
            return LeftOut(index, "context_cut", f"the argument value {value!r} comes from before the window")
    return None
