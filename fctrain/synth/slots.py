"""Filling a phrasebook's templates.

A list of phrasings or values can be divided between the splits, so that a held-out request is worded and filled as no
training request is.
"""

import random
import re
from collections.abc import Sequence
from string import Formatter, digits
from typing import Any, Literal, TypeVar

from fctrain.errors import FctrainError
from fctrain.synth.phrasebook import Numbers, Phrasebook

T = TypeVar("T")
Split = Literal["train", "validation", "test"]

_DEAL: tuple[Split, ...] = ("train", "train", "train", "validation", "train", "train", "test")
_NUMBERS_AT_ONCE = 100 * len(_DEAL)


def share_of(items: Sequence[T], split: Split | None, name: str) -> list[T]:
    if share := [item for index, item in enumerate(items) if split in (None, _DEAL[index % len(_DEAL)])]:
        return share
    raise FctrainError(
        f"The phrasebook's {name} " + (f"needs {len(_DEAL)} entries to be split." if items else "is empty.")
    )


class Slots(dict[str, Any]):
    """Draws a value when a slot is first used. `{city}` and `{city2}` are different values from one list."""

    def __init__(self, book: Phrasebook, split: Split | None, rng: random.Random) -> None:
        super().__init__()
        self.book, self.split, self.rng = book, split, rng

    def __missing__(self, slot: str) -> Any:
        name = slot if slot in self.book.values else slot.rstrip(digits)
        values = self.book.values[name]
        pool: Sequence[Any] = range(values.low, values.high + 1) if isinstance(values, Numbers) else values
        if isinstance(pool, range) and len(pool) > _NUMBERS_AT_ONCE:
            pool = pool[self.rng.randrange(0, len(pool) - _NUMBERS_AT_ONCE, len(_DEAL)) :][:_NUMBERS_AT_ONCE]
        # A list too short to reach this split, such as an enum's values, is used whole.
        share = share_of(pool, self.split if self.split in _DEAL[: len(pool)] else None, f"values.{name}")
        self[slot] = self.rng.choice([value for value in share if value not in self.values()] or share)
        return self[slot]

    def text(self, template: str) -> str:
        return str(self.fill(template))

    def fill(self, template: Any) -> Any:
        """A template that is one slot and nothing else gives the slot's value, of whatever type."""
        if isinstance(template, dict):
            return {key: self.fill(value) for key, value in template.items()}
        if isinstance(template, list):
            return [self.fill(value) for value in template]
        if not isinstance(template, str):
            return template
        try:
            lone = re.fullmatch(r"\{([^{}:!]+)\}", template)
            return Formatter().get_field(lone[1], (), self)[0] if lone else template.format_map(self)
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            cause = f"there is no value {error}" if isinstance(error, KeyError) else str(error)
            raise FctrainError(f"The phrasebook's {template!r} cannot be filled: {cause}.") from error
