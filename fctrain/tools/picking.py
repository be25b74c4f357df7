"""Picks some tools out of a large set, by name, wildcard or group."""

from collections.abc import Callable, Collection, Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import TypeVar

from fctrain.errors import FctrainError

T = TypeVar("T")

_NAMES_SHOWN = 20


def pick(tools: Sequence[T], patterns: Sequence[str], names_of: Callable[[T], Iterable[str]]) -> list[T]:
    """Returns the tools that a pattern matches, less those that a pattern with a leading `-` matches, in their order.

    `names_of` gives a tool's name and those of its groups. If no pattern adds tools, all are there to begin with.
    A pattern that adds or removes nothing is probably a typo, so it raises FctrainError.
    """
    if not patterns:
        return list(tools)
    names = [tuple(names_of(tool)) for tool in tools]
    added: set[int] = set() if included(patterns) else set(range(len(tools)))
    removed: set[int] = set()
    for pattern in patterns:
        wanted = pattern.removeprefix("-")
        matched = {
            index for index, own in enumerate(names) if any(name == wanted or fnmatchcase(name, wanted) for name in own)
        }
        if not matched:
            raise FctrainError(f"No tool or group matches {wanted}. {_suggestion(wanted, names)}")
        (removed if pattern.startswith("-") else added).update(matched)
    if not added - removed:
        raise FctrainError(f"No tool is left by {','.join(patterns)}.")
    return [tools[index] for index in sorted(added - removed)]


def included(patterns: Sequence[str]) -> list[str]:
    """Returns the patterns that add tools, as opposed to removing them."""
    return [pattern for pattern in patterns if not pattern.startswith("-")]


def needed_groups(groups: Collection[str], patterns: Sequence[str]) -> list[str]:
    """Returns the groups in which `patterns` may pick a tool, so that the others need not be loaded."""
    named = included(patterns)
    names_only_groups = named and all(pattern in groups for pattern in named)
    return [group for group in groups if (group in named or not names_only_groups) and f"-{group}" not in patterns]


def _suggestion(wanted: str, names: Sequence[tuple[str, ...]]) -> str:
    known = list(dict.fromkeys(name for own in names for name in own))
    if close := get_close_matches(wanted, known):
        return f"Did you mean {' or '.join(close)}?"
    more = ", and more, which `fctrain tools list` shows" if len(known) > _NAMES_SHOWN else ""
    return f"The names are {', '.join(known[:_NAMES_SHOWN])}{more}."
