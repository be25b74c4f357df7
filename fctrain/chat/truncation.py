"""Fits a long conversation into the context window by dropping its oldest exchanges (a request and its answer).

For training, a long row becomes several overlapping windows. Each trained turn gets the longest history that fits, as
it would when it is served. That costs more tokens than disjoint pieces, which would train turns on too little context.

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
    """The part of a conversation that is trained together, and its sequences of tokens."""

    conversation: Conversation
    sequences: list[Encoded]

    @property
    def encoded(self) -> Encoded:
        """The only sequence, in a dialect whose template does not rewrite history."""
        [sequence] = self.sequences
        return sequence


@dataclass(frozen=True, slots=True)
class LeftOut:
    """Says why the turn at `messages[index]` cannot be trained in any window."""

    index: int
    code: str
    reason: str

    def __str__(self) -> str:
        return f"message {self.index + 1} is left out: {self.reason}"


def fit_prompt(prompt: Conversation, encoder: Encoder, limit: int) -> TokenIds | None:
    """Tokenizes a prompt for generation, dropping its oldest exchanges until it has at most `limit` tokens.

    The system prompt and the tools are always kept. Returns None if even the last exchange is too long with them.
    """

    @cache
    def ids_from(start: int) -> TokenIds:
        return encoder.encode_prompt(_drop_history(prompt, start))

    start = _earliest_start(prompt, lambda start: len(ids_from(start)) <= limit)
    return None if start is None else ids_from(start)


def fit_preference(pair: Preference, encoder: Encoder, limit: int) -> tuple[Encoded, Encoded]:
    """Tokenizes a DPO pair as (chosen, rejected), dropping the prompt's oldest exchanges until both fit in `limit`.

    Raises RowError if they cannot fit, if the chosen call uses a value that only the dropped messages mention, or if
    a side has several turns that the template does not render as one sequence.
    """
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
    """Splits a conversation into windows, which may overlap, whose sequences have at most `limit` tokens.

    Each assistant turn carries loss in only one of them. Also returns the turns that cannot be trained, because they do
    not fit or because they use a value from messages that had to be dropped.
    """
    whole = encoder.sequences(conversation)
    if all(len(sequence) <= limit for sequence in whole):
        return [Window(conversation, whole)], []

    starts = [exchange.start for exchange in conversation.exchanges()]
    turns = [index for index, _ in conversation.trained_turns()]

    def fits(exchange: int, first: int, last: int) -> bool:
        """Whether a window that begins at `starts[exchange]` can train `turns[first]` to `turns[last]`."""
        return encoder.length(_window(conversation, starts[exchange], turns[first : last + 1])) <= limit

    def overflows(exchange: int, first: int, last: int) -> bool:
        return not fits(exchange, first, last)

    windows, left_out = [], []
    exchange = turn = 0  # An exchange that is too early for one turn is too early for all later ones.
    while turn < len(turns):
        begun = bisect_right(starts, turns[turn])  # how many exchanges have begun by this turn
        exchange = _first_where(partial(fits, first=turn, last=turn), exchange, begun)
        if exchange == begun:
            left_out.append(LeftOut(turns[turn], "too_long", _too_long_message(limit)))
            turn += 1
            continue
        next_turn = _first_where(partial(overflows, exchange, turn), turn + 1, len(turns))
        trained = []
        for index in turns[turn:next_turn]:
            if lost := _lost_value(conversation, starts[exchange], index):
                left_out.append(lost)
            else:
                trained.append(index)
        if trained:
            windows.append(_window(conversation, starts[exchange], trained))
        exchange, turn = exchange + 1, next_turn
    return [Window(window, encoder.sequences(window)) for window in windows], left_out


def _earliest_start(conversation: Conversation, fits: Callable[[int], bool]) -> int | None:
    """Returns the index of the first message to keep, so that as much history as possible fits, or None if none does.

    `fits(index)` says whether the conversation is short enough when it starts at that message.
    """
    first, *later = (exchange.start for exchange in conversation.exchanges())
    if fits(first):
        return first
    # Searching from the end tokenizes only texts of about the window's length, however long the history is.
    kept = _first_where(lambda count: not fits(later[-1 - count]), 0, len(later))
    return later[-kept] if kept else None


def _first_where(holds: Callable[[int], bool], start: int, stop: int) -> int:
    """Returns the first number in `range(start, stop)` for which `holds` is true, or `stop` if there is none.

    `holds` must be true for all later numbers too. This is exponential search, so an answer near `start` is cheap.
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
    """Returns the index just after the assistant turn at `index` and the tool results that follow it."""
    stop = index + 1
    while stop < len(conversation.messages) and isinstance(conversation.messages[stop], ToolResult):
        stop += 1
    return stop


def _window(conversation: Conversation, start: int, turns: list[int]) -> Conversation:
    """Returns the system prompt and the messages from `start` to the last of `turns`. Only `turns` carry loss in it."""
    messages = list(untrained(conversation.messages[start : _end_of_turn(conversation, turns[-1])]))
    for index in turns:
        messages[index - start] = conversation.messages[index]
    return replace(conversation, messages=(*conversation.preamble, *messages))


def _lost_value(conversation: Conversation, start: int, index: int) -> LeftOut | None:
    """Returns a `LeftOut` if dropping the messages before `start` hides a value that the call at `index` needs.

    Training on that turn would teach the model to invent values. Returns None if the turn is safe to train on.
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
