"""Loads the words of the shop's tasks, and gives each split its own share of the phrases and values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import yaml

T = TypeVar("T")

SPLITS = ("train", "validation", "test")


def split_of(index: int) -> str:
    """Of every six things in a row, four are for training, the fifth is for validation, and the sixth is for test."""
    return {4: "validation", 5: "test"}.get(index % 6, "train")


def share_of(things: Sequence[T], split: str) -> list[T]:
    return [thing for index, thing in enumerate(things) if split_of(index) == split]


@dataclass(frozen=True)
class Wording:
    """What one split may use in one language. The YAML files beside this module describe each part."""

    space: str  # what stands between two sentences
    full_stop: str
    address: str  # how a street and a house number are put together
    phrases: dict[str, list[str]]
    values: dict[str, list[str]]
    references: dict[str, list[str]]
    goals: dict[str, str]
    answers: dict[str, dict[str, Any]]
    statuses: dict[str, dict[str, Any]]
    number_words: dict[int, list[str]]
    order_numbers: list[int]
    tracking_numbers: list[int]


@cache
def load_wording(language: str, split: str) -> Wording:
    user, assistant = _read(f"phrases_{language}.yaml"), _read(f"answers_{language}.yaml")
    return Wording(
        space=user["space"],
        full_stop=user["full_stop"],
        address=user["address"],
        phrases={name: share_of(phrases, split) for name, phrases in user["phrases"].items()},
        values={name: share_of(values, split) for name, values in user["values"].items()},
        references=user["references"],
        goals=user["goals"],
        answers=assistant["answers"],
        statuses=assistant["statuses"],
        number_words=assistant["number_words"],
        # These are above any price or total, so a reply that quotes an id cannot pass for one that gives an amount.
        order_numbers=share_of(range(300, 1000), split),
        tracking_numbers=share_of(range(1000, 10000), split),
    )


@cache
def _read(name: str) -> dict[str, Any]:
    return yaml.safe_load(Path(__file__).with_name(name).read_text(encoding="utf-8"))
