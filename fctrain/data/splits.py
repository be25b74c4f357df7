"""Holding rows out, so that neither duplicates nor rows of one group fall on both sides."""

import hashlib
import unicodedata
from collections.abc import Sequence
from typing import Any, TypeVar

from fctrain.chat.conversation import Preference, User
from fctrain.data.rows import Row

R = TypeVar("R", bound=Row[Any])


def marks_of(row: Row[Any]) -> list[str]:
    """Rows that share a mark are related. Duplicates ask the same of the same tools, whatever the answers."""
    conversation = row.item.prompt if isinstance(row.item, Preference) else row.item
    requests = [
        "".join(unicodedata.normalize("NFKC", message.content).casefold().split())
        for message in conversation.messages
        if isinstance(message, User)
    ]
    content = repr((sorted(tool.name for tool in conversation.tools), requests))
    return [content] if row.group is None else [content, f"group {row.group}"]


def families(rows: Sequence[R], seed: str) -> list[list[R]]:
    """The rows in sets of relatives, direct or not, in an order that the seed decides."""
    parents: dict[str, str] = {}

    def root(mark: str) -> str:
        while (parent := parents.setdefault(mark, mark)) != mark:
            parents[mark] = mark = parents[parent]
        return mark

    marks = [marks_of(row) for row in rows]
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


def apart_from(rows: Sequence[R], others: Sequence[Row[Any]]) -> tuple[list[R], list[R]]:
    """The rows that are unrelated to `others`, and those that are related."""
    taken = {mark for row in others for mark in marks_of(row)}
    apart: list[R] = []
    related: list[R] = []
    for row in rows:
        (apart if taken.isdisjoint(marks_of(row)) else related).append(row)
    return apart, related
