"""Holding rows out, so that neither duplicates nor rows of one group fall on both sides."""

import hashlib
import random
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from fctrain.chat.conversation import prompt_of
from fctrain.data.rows import Row
from fctrain.errors import FctrainError

R = TypeVar("R", bound=Row[Any])


def normalize_request(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def relation_keys(row: Row[Any]) -> list[str]:
    """Rows that share a mark are related. Duplicates ask the same of the same tools, whatever the answers."""
    conversation = prompt_of(row.item)
    requests = list(map(normalize_request, conversation.requests()))
    content = repr((sorted(tool.name for tool in conversation.tools), requests))
    return [content] if row.group is None else [content, f"group {row.group}"]


def families(rows: Sequence[R], seed: str) -> list[list[R]]:
    """The rows in sets of relatives, direct or not, in an order that the seed decides."""
    parents: dict[str, str] = {}

    def root(mark: str) -> str:
        while (parent := parents.setdefault(mark, mark)) != mark:
            parents[mark] = mark = parents[parent]
        return mark

    marks = [relation_keys(row) for row in rows]
    for own in marks:
        first, last = sorted((root(own[0]), root(own[-1])))
        parents[last] = first
    by_root: dict[str, list[R]] = {}
    for row, own in zip(rows, marks, strict=True):
        by_root.setdefault(root(own[0]), []).append(row)
    return [by_root[key] for key in sorted(by_root, key=lambda key: hashlib.sha256(f"{seed} {key}".encode()).digest())]


def hold_out(rows: Sequence[R], count: int, seed: str) -> tuple[list[R], list[R]]:
    """The rows kept and those held out: whole families, as near to `count` as they allow, and never all."""
    candidates = families(rows, seed)
    held: list[R] = []
    for family in candidates:
        if len(held) + len(family) <= min(count, len(rows) - 1):
            held += family
    if count and not held and len(candidates) > 1:
        held = min(candidates, key=len)
    taken = set(map(id, held))
    return [row for row in rows if id(row) not in taken], held


def hold_out_tools(rows: Sequence[R], count: int, seed: str) -> tuple[list[R], list[R], set[str]]:
    """As `hold_out`, and the names of the tools that the held-out rows call and the kept rows no longer see."""
    groups = families(rows, seed)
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
    room = count * size(calling) / len(rows)
    names: set[str] = set()
    taken: set[int] = set()
    for name in random.Random(seed).sample(sorted(callers), len(callers))[1:]:
        if (more := size(callers[name] - taken)) <= room:
            names.add(name)
            taken |= callers[name]
            room -= more
    names = names or {min(sorted(callers), key=lambda name: size(callers[name]))}
    taken = taken or callers[min(names)]
    # Rows that call nothing are held out in proportion, and always if they are offered only held-out tools.
    others = [index for index in range(len(groups)) if index not in calling]
    taken |= set(others[: round(len(others) * count / len(rows))])
    offered = [({tool.name for row in family for tool in row.item.tools}) for family in groups]
    taken |= {index for index in others if offered[index] and offered[index] <= names}

    held = [row for index in sorted(taken) for row in groups[index]]
    gone = set(map(id, held))
    return [_without(row, names) for row in rows if id(row) not in gone], held, names


def _without(row: R, names: set[str]) -> R:
    tools = tuple(tool for tool in row.item.tools if tool.name not in names)
    return replace(row, item=replace(row.item, tools=tools))


def repeat_by_weight(rows: Sequence[R]) -> list[R]:
    """Each row as often as its weight says. At 0.5 that is every second one."""
    seen: Counter[float] = Counter()
    used = []
    for row in rows:
        seen[row.weight] += 1
        used += [row] * (round(seen[row.weight] * row.weight) - round((seen[row.weight] - 1) * row.weight))
    return used


def split_off_related(rows: Sequence[R], others: Sequence[Row[Any]]) -> tuple[list[R], list[R]]:
    """The rows that are unrelated to `others`, and those that are related."""
    taken = {mark for row in others for mark in relation_keys(row)}
    apart: list[R] = []
    related: list[R] = []
    for row in rows:
        (apart if taken.isdisjoint(relation_keys(row)) else related).append(row)
    return apart, related
