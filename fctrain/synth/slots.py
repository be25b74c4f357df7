"""Fills the `{slots}` in a phrasebook's templates with values.

Each list of phrasings or values can be divided between the train, validation and test splits. A held-out request then
shares neither its wording nor its values with a training request.
"""

import random
import re
from collections.abc import Sequence
from string import Formatter, digits
from typing import Any, Literal, TypeVar

from fctrain.errors import FctrainError
from fctrain.synth.phrasebook import NumberRange, Phrasebook

T = TypeVar("T")
Split = Literal["train", "validation", "test"]

# Entry i of a list belongs to the split at index i % 7.
_SPLIT_CYCLE: tuple[Split, ...] = ("train", "train", "train", "validation", "train", "train", "test")
_NUMBER_WINDOW = 100 * len(_SPLIT_CYCLE)


def entries_for_split(items: Sequence[T], split: Split | None, name: str) -> list[T]:
    """Returns the phrasings or values of a phrasebook's list that belong to `split`, or all of them if it is None.

    Of every seven, five go to train and one each to validation and test. `name` names the list in an error message.
    """
    if not items:
        raise FctrainError(f"The phrasebook's {name} is empty.")
    entries = [item for index, item in enumerate(items) if split in (None, _SPLIT_CYCLE[index % len(_SPLIT_CYCLE)])]
    if not entries:
        raise FctrainError(f"The phrasebook's {name} needs {len(_SPLIT_CYCLE)} entries to be split.")
    return entries


class Slots(dict[str, Any]):
    """The values that fill a phrasebook's placeholders, such as `{city}`, in one conversation.

    A placeholder gets a random value when it is first used, and then keeps it. `{city}` and `{city2}` both draw from
    the list named `city`, and get different values where the list allows.
    """

    def __init__(self, book: Phrasebook, split: Split | None, rng: random.Random) -> None:
        super().__init__()
        self.book, self.split, self.rng = book, split, rng

    def __missing__(self, slot: str) -> Any:
        name = slot if slot in self.book.values else slot.rstrip(digits)
        values = self.book.values[name]
        pool: Sequence[Any] = range(values.low, values.high + 1) if isinstance(values, NumberRange) else values
        if isinstance(pool, range) and len(pool) > _NUMBER_WINDOW:
            # A huge range is not listed whole. The window starts at a multiple of 7, so each number keeps its split.
            start = self.rng.randrange(0, len(pool) - _NUMBER_WINDOW, len(_SPLIT_CYCLE))
            pool = pool[start : start + _NUMBER_WINDOW]
        # A list that is too short to have an entry for this split, such as an enum's values, is used whole.
        split = self.split if self.split in _SPLIT_CYCLE[: len(pool)] else None
        candidates = entries_for_split(pool, split, f"values.{name}")
        unused = [value for value in candidates if value not in self.values()]
        self[slot] = self.rng.choice(unused or candidates)
        return self[slot]

    def text(self, template: str) -> str:
        """Fills the placeholders in a template such as "Weather in {city}?". Unlike `fill`, it always returns text."""
        return str(self.fill(template))

    def fill(self, template: Any) -> Any:
        """Returns a copy of a JSON value in which placeholders such as `{city}` are filled, in every string.

        A string that is only a placeholder takes the value's own type, so "{days}" can become the number 3.
        """
        if isinstance(template, dict):
            return {key: self.fill(value) for key, value in template.items()}
        if isinstance(template, list):
            return [self.fill(value) for value in template]
        if not isinstance(template, str):
            return template
        try:
            if single_slot := re.fullmatch(r"\{([^{}:!]+)\}", template):
                return Formatter().get_field(single_slot[1], (), self)[0]
            return template.format_map(self)
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            cause = f"there is no value {error}" if isinstance(error, KeyError) else str(error)
            raise FctrainError(f"The phrasebook's {template!r} cannot be filled: {cause}.") from error
