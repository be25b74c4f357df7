"""Divides rows into training and held-out splits. Duplicates, and rows of one group, always stay in the same split."""

import hashlib
import random
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, TypeVar

from fctrain.chat.conversation import prompt_of
from fctrain.data.connected import group_names
from fctrain.data.rows import Row
from fctrain.errors import FctrainError

R = TypeVar("R", bound=Row[Any])


def normalize_request(text: str) -> str:
    """Removes the differences of case, spacing and Unicode form, so that two requests can be compared."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def relation_keys(row: Row[Any]) -> list[str]:
    """Returns the keys that keep a row from leaking between splits: two rows that share a key must be in one split.

    The first key is made of the user's messages and the tools' names, so duplicates share it whatever their answers.
    There is a second key if the row has a value under `data.group_key`, such as a user's or a task's id. A conversation
    from a log also has the keys that tie it to its other branches.
    """
    conversation = prompt_of(row.item)
    requests = list(map(normalize_request, conversation.requests()))
    content = repr((sorted(tool.name for tool in conversation.tools), requests))
    keys = [content] if row.group is None else [content, f"group {row.group}"]
    return [*keys, *filter(None, (row.branch_of, *row.logged_turns))]


def families_of(rows: Sequence[R]) -> dict[str, list[R]]:
    """Returns the rows in groups that must not be split up, each under the least of its rows' `relation_keys`.

    A group, or family, is all the rows that are connected by the keys that they share.
    """
    by_root: dict[str, list[R]] = {}
    for row, name in zip(rows, group_names([relation_keys(row) for row in rows]), strict=True):
        by_root.setdefault(name, []).append(row)
    return by_root


def _shuffled(keys: Iterable[str], seed: str) -> list[str]:
    """Shuffles the keys by their hashes, so that the result does not depend on the order in which they are given."""
    return sorted(keys, key=lambda key: hashlib.sha256(f"{seed} {key}".encode()).digest())


class Splitter(Generic[R]):
    """Takes one held-out split after another from the same rows. `rows` holds those that remain for training."""

    def __init__(self, rows: Sequence[R]) -> None:
        self.rows = list(rows)

    @cached_property
    def _families(self) -> dict[str, list[R]]:
        return families_of(self.rows)

    def hold_out(self, count: int, seed: str) -> list[R]:
        """Removes about `count` rows from `rows`, and returns them.

        Duplicates and rows of one group are removed together, and at least one row always remains.
        """
        if not count:
            return []
        families, limit = self._families, min(count, len(self.rows) - 1)
        candidates = _shuffled(families, seed)
        held: list[R] = []
        for key in candidates:
            if len(held) == limit:
                break
            if len(held) + len(families[key]) <= limit:
                held += families.pop(key)
        if not held and len(candidates) > 1:
            held = families.pop(min(candidates, key=lambda key: len(families[key])))
        taken = set(map(id, held))
        self.rows = [row for row in self.rows if id(row) not in taken]
        return held


def hold_out_tools(rows: Sequence[R], count: int, seed: str) -> tuple[list[R], list[R], set[str]]:
    """Makes a held-out split that tests unseen tools, for `data.hold_out=tools`.

    It picks some tools, holds out all rows that call them (about `count`), and removes those tools from the other rows'
    tool lists. Returns the remaining rows, the held-out rows and the names of the picked tools.
    """
    families = families_of(rows)
    groups = [families[key] for key in _shuffled(families, seed)]
    callers: dict[str, set[int]] = defaultdict(set)
    for index, family in enumerate(groups):
        for call in (call for row in family for call in row.item.calls()):
            callers[call.name].add(index)
    if not count:
        return list(rows), [], set()
    if len(callers) < 2:
        raise FctrainError("data.hold_out=tools needs more tools: each split must have one of its own that is called.")

    def size(indices: Iterable[int]) -> int:
        return sum(len(groups[index]) for index in indices)

    calling = set[int]().union(*callers.values())
    room = count * size(calling) / len(rows)  # how many rows with calls may still be held out
    names: set[str] = set()
    taken: set[int] = set()
    # The first tool of the shuffle is skipped, so that training always keeps one.
    for name in random.Random(seed).sample(sorted(callers), len(callers))[1:]:
        if (more := size(callers[name] - taken)) <= room:
            names.add(name)
            taken |= callers[name]
            room -= more
    if not names:  # every tool has more callers than there is room for, so the least called one is held out
        names = {min(sorted(callers), key=lambda name: size(callers[name]))}
        taken = callers[min(names)]
    # Rows that call nothing are held out in proportion, and always if they are offered only held-out tools.
    others = [index for index in range(len(groups)) if index not in calling]
    taken |= set(others[: round(len(others) * count / len(rows))])
    offered = [({tool.name for row in family for tool in row.item.tools}) for family in groups]
    taken |= {index for index in others if offered[index] and offered[index] <= names}

    held = [row for index in sorted(taken) for row in groups[index]]
    gone = set(map(id, held))
    return [_without_tools(row, names) for row in rows if id(row) not in gone], held, names


def _without_tools(row: R, names: set[str]) -> R:
    tools = tuple(tool for tool in row.item.tools if tool.name not in names)
    return replace(row, item=replace(row.item, tools=tools))


def repeat_by_weight(rows: Sequence[R]) -> list[R]:
    """Repeats each row as often as its weight says. A weight of 0.5 keeps every second row."""
    if all(row.weight == 1 for row in rows):
        return list(rows)
    seen: Counter[float] = Counter()
    used = []
    for row in rows:
        seen[row.weight] += 1
        # Rounding the running total, and not each weight, makes fractional weights add up.
        copies = round(seen[row.weight] * row.weight) - round((seen[row.weight] - 1) * row.weight)
        used += [row] * copies
    return used


def split_off_related(rows: Sequence[R], others: Sequence[Row[Any]]) -> tuple[list[R], list[R]]:
    """Separates the rows that would leak a held-out split, `others`, into training.

    Returns the safe rows, and then those that are duplicates of a row in `others` or are in its group.
    """
    if not rows or not others:
        return list(rows), []
    taken = {key for row in others for key in relation_keys(row)}
    apart: list[R] = []
    related: list[R] = []
    for row in rows:
        if taken.isdisjoint(relation_keys(row)):
            apart.append(row)
        else:
            related.append(row)
    return apart, related
