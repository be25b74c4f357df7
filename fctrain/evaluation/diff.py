"""The calls that were made, laid beside those that were due, down to the argument."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import ToolCall
from fctrain.verify.matching import ABSENT
from fctrain.verify.rules import CallMatcher
from fctrain.verify.verdict import difference_table, match_calls

DiffRow = tuple[str, str | None, str | None, str]  # what, expected, actual, and same, accepted or wrong


def aligned(calls: Sequence[ToolCall], matcher: CallMatcher) -> list[tuple[int | None, ToolCall | None]]:
    """The place of each expected call with the call most like it, and then the calls that are left over."""
    calls = list(map(matcher.normalize, calls))
    table = difference_table(calls, matcher.calls, matcher.differences)
    made_for = match_calls(table, lambda found: not found)
    for made, place in sorted(table, key=lambda cell: len(table[cell])):
        if place not in made_for and made not in made_for.values():
            made_for[place] = made
    places = [place for place in range(len(matcher.expected)) if place not in made_for]
    others = [call for made, call in enumerate(calls) if made not in made_for.values()]
    return [*((place, calls[made_for[place]]) for place in sorted(made_for)), *zip_longest(places, others)]


def call_diffs(calls: Sequence[ToolCall], matcher: CallMatcher) -> list[list[DiffRow]]:
    """The rows of each pair of calls. The first names the tools."""
    return [list(_rows(place, call, matcher)) for place, call in aligned(calls, matcher)]


def _rows(place: int | None, call: ToolCall | None, matcher: CallMatcher) -> Iterator[DiffRow]:
    due = None if place is None else matcher.calls[place]
    if place is not None and call and due and call.name == due.name:
        expected, wrong = matcher.expected_arguments(call, place), [d.path for d in matcher.differences(call, place)]
        yield "tool", due.name, call.name, "same"
    else:
        expected, wrong = due.arguments if due else {}, [()]
        yield "tool", due.name if due else None, call.name if call else None, "wrong"
    for path, first, second in _leaves(expected, call.arguments if call else {}):
        is_wrong = any(path[: len(found)] == found for found in wrong)
        yield ".".join(path), first, second, "same" if first == second else "wrong" if is_wrong else "accepted"


def _leaves(
    expected: Any, actual: Any, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], str | None, str | None]]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected | actual:
            yield from _leaves(expected.get(key, ABSENT), actual.get(key, ABSENT), (*path, key))
    elif (
        isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual) and expected != actual
    ):
        for index, (first, second) in enumerate(zip(expected, actual, strict=True)):
            yield from _leaves(first, second, (*path, str(index)))
    else:
        yield path, _spelled(expected), _spelled(actual)


def _spelled(value: Any) -> str | None:
    return None if value is ABSENT else strict_json.dumps(value)
