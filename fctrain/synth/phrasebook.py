"""Conversations from a phrasebook: example phrasings, the calls that they mean, and values to fill both with.

Every list of phrasings or values is divided between the splits, so a held-out request is worded and filled as no
training request is.
"""

import random
from collections.abc import Iterator, Sequence
from string import digits
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, ToolCall, ToolResult, User
from fctrain.tools.toolbox import Toolbox, specs_of

T = TypeVar("T")
Split = Literal["train", "validation", "test"]

_DEAL: tuple[Split, ...] = ("train", "train", "train", "validation", "train", "train", "test")


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Request(_Part):
    say: list[str]
    steps: list[list[dict[str, dict[str, Any]]]] = []  # rounds of parallel calls, each {tool: arguments}
    reply: str


class Plot(_Part):
    requests: list[str]
    weight: int = 1


class Numbers(_Part):
    low: int
    high: int


class Phrasebook(_Part):
    values: dict[str, list[str] | Numbers]
    requests: dict[str, Request]
    plots: list[Plot]
    answered: float  # the share of conversations that go on from their last call to its result and a reply


class _Slots(dict[str, Any]):
    """Draws a value when a slot is first used. `{city}` and `{city2}` are different values from one list."""

    def __init__(self, book: Phrasebook, split: Split, chance: random.Random) -> None:
        super().__init__()
        self.book, self.split, self.chance = book, split, chance

    def __missing__(self, slot: str) -> Any:
        values = self.book.values[slot.rstrip(digits)]
        pool: Sequence[Any] = range(values.low, values.high + 1) if isinstance(values, Numbers) else values
        self[slot] = self.chance.choice([value for value in _share(pool, self.split) if value not in self.values()])
        return self[slot]


def conversations(book: Phrasebook, toolbox: Toolbox, split: Split, seed: int) -> Iterator[Conversation]:
    """An endless stream. Plots and phrasings are dealt like cards, so that even a few rows cover them evenly."""
    chance = random.Random(f"{seed} {split}")
    phrasings = {name: _deck(_share(request.say, split), chance) for name, request in book.requests.items()}
    plots = [plot for plot in book.plots for _ in range(plot.weight)]
    for plot in _deck(plots, chance):
        slots = _Slots(book, split, chance)
        messages: list[Message] = []
        for name in plot.requests:
            messages += _exchange(book.requests[name], next(phrasings[name]), slots, toolbox)
        if book.requests[plot.requests[-1]].steps and chance.random() >= book.answered:
            while not (isinstance(messages[-1], Assistant) and messages[-1].calls):
                messages.pop()
        yield Conversation(tuple(messages), specs_of(toolbox))


def _exchange(request: Request, phrasing: str, slots: _Slots, toolbox: Toolbox) -> Iterator[Message]:
    yield User(phrasing.format_map(slots))
    for step in request.steps:
        calls = [
            ToolCall.of(name, {key: template.format_map(slots) for key, template in arguments.items()})
            for call in step
            for name, arguments in call.items()
        ]
        results = [toolbox.run(call.name, call.arguments) for call in calls]
        yield Assistant("", tuple(calls))
        yield from map(ToolResult, results)
        slots["results"] = [strict_json.loads(result) for result in results]
        slots["result"] = slots["results"][0]
    yield Assistant(request.reply.format_map(slots))


def _share(items: Sequence[T], split: Split) -> list[T]:
    return [item for index, item in enumerate(items) if _DEAL[index % len(_DEAL)] == split]


def _deck(cards: list[T], chance: random.Random) -> Iterator[T]:
    while True:
        yield from chance.sample(cards, len(cards))
