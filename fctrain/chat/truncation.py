"""Fits a conversation into a window of tokens by dropping its oldest exchanges, each one whole.

Each trained turn gets the longest history that fits, as it would when it is served. That costs more tokens than cutting
a long row into disjoint pieces, which would train turns on less context than they will have.

Each message adds tokens, so what fits is found by bisection, and not by trying every exchange in turn.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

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

    @cache
    def ids_from(start: int) -> TokenIds:
        return encoder.encode_prompt(_drop_history(prompt, start))

    start = _earliest_start(prompt, lambda start: len(ids_from(start)) <= limit)
    return None if start is None else ids_from(start)


def fit_preference(pair: Preference, encoder: Encoder, limit: int) -> tuple[Encoded, Encoded]:
    """Encodes both sides of a pair, with the longest history that lets both fit. Raises RowError if none does."""
    chosen, rejected = pair.sides()

    @cache
    def sides_from(start: int) -> tuple[Encoded, Encoded]:
        return encoder.encode(_drop_history(chosen, start)), encoder.encode(_drop_history(rejected, start))

    start = _earliest_start(pair.prompt, lambda start: max(map(len, sides_from(start))) <= limit)
    if start is None:
        raise RowError("too_long", _too_long_message(limit))
    for index, _ in chosen.trained_turns():
        if lost := _lost_value(chosen, start, index):
            raise RowError(lost.code, lost.reason)
    return sides_from(start)


def split_into_windows(conversation: Conversation, encoder: Encoder, limit: int) -> tuple[list[Window], list[LeftOut]]:
    """Splits a conversation into windows that together train each turn once. Also returns the turns left out."""
    whole = encoder.encode(conversation)
    if len(whole) <= limit:
        return [Window(conversation, whole)], []

    starts = [exchange.start for exchange in conversation.exchanges()]
    turns = [index for index, _ in conversation.trained_turns()]

    def fits(exchange: int, turn: int) -> bool:
        """Whether a window can reach from `starts[exchange]` to the end of `turns[turn]`."""
        through_turn = conversation.before(_end_of_turn(conversation, turns[turn]))
        return len(encoder.encode(_drop_history(through_turn, starts[exchange]))) <= limit

    def overflows(exchange: int, turn: int) -> bool:
        return not fits(exchange, turn)

    windows, left_out = [], []
    exchange = turn = 0  # An exchange that is too early for one turn is too early for all later ones.
    while turn < len(turns):
        begun = bisect_right(starts, turns[turn])  # how many exchanges have begun by this turn
        exchange = _first_where(partial(fits, turn=turn), exchange, begun)
        if exchange == begun:
            left_out.append(LeftOut(turns[turn], "too_long", _too_long_message(limit)))
            turn += 1
            continue
        next_turn = _first_where(partial(overflows, exchange), turn + 1, len(turns))
        trained = []
        for index in turns[turn:next_turn]:
            if lost := _lost_value(conversation, starts[exchange], index):
                left_out.append(lost)
            else:
                trained.append(index)
        if trained:
            windows.append(_window(conversation, starts[exchange], trained))
        exchange, turn = exchange + 1, next_turn
    return [Window(window, encoder.encode(window)) for window in windows], left_out


def _earliest_start(conversation: Conversation, fits: Callable[[int], bool]) -> int | None:
    """The first message of the earliest exchange whose start `fits` accepts, or None if it accepts none."""
    first, *later = (exchange.start for exchange in conversation.exchanges())
    if fits(first):
        return first
    # Searching from the end tokenizes only texts of about the window's length, however long the history is.
    kept = _first_where(lambda count: not fits(later[-1 - count]), 0, len(later))
    return later[-kept] if kept else None


def _first_where(holds: Callable[[int], bool], start: int, stop: int) -> int:
    """The first number in `range(start, stop)` for which `holds` is true, or else `stop`. It must stay true after that.

    The search takes doubling strides before it bisects, so an answer near `start` costs few calls.
    """
    stride = 1
    while start + stride <= stop and not holds(start + stride - 1):
        start, stride = start + stride, 2 * stride
    return bisect_left(range(stop), True, start, min(start + stride - 1, stop), key=holds)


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
    messages = list(untrained(conversation.messages[start : _end_of_turn(conversation, turns[-1])]))
    for index in turns:
        messages[index - start] = conversation.messages[index]
    return replace(conversation, messages=(*conversation.preamble, *messages))


def _lost_value(conversation: Conversation, start: int, index: int) -> LeftOut | None:
    """Checks whether the turn at `index` passes a value that only the history before `start` mentions.

    Training on such a turn without that history would teach the model to invent values.
    """
    turn = conversation.messages[index]
    if start == len(conversation.preamble) or not isinstance(turn, Assistant) or not turn.calls:
        return None
    definitions = (tool.definition_json for tool in conversation.tools)
    kept = searchable(conversation.preamble + conversation.messages[start:index], *definitions)
    dropped = cache(lambda: searchable(conversation.messages[len(conversation.preamble) : start]))
    for value in scalars([call.arguments for call in turn.calls]):
        if not mentions(kept, value) and mentions(dropped(), value):
            return LeftOut(index, "context_cut", f"the argument value {value!r} comes from before the window")
    return None
