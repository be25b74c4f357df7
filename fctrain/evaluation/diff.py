"""Lines up the calls that a model made with those that were expected, and compares them argument by argument."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from fctrain.chat import strict_json
from fctrain.chat.conversation import ToolCall
from fctrain.verify.matching import ABSENT
from fctrain.verify.rules import CallMatcher
from fctrain.verify.verdict import difference_table, match_calls

KeyPath = tuple[str, ...]


class DiffRow(NamedTuple):
    """One line of the report's comparison of two calls. A side that lacks the value has None."""

    label: str  # "tool", or an argument's dotted path
    expected: str | None
    actual: str | None
    status: Literal["same", "accepted", "wrong"]  # "accepted" values differ in a way that the rules allow


def align_calls(calls: Sequence[ToolCall], matcher: CallMatcher) -> list[tuple[int | None, ToolCall | None]]:
    """Pairs the index of each expected call with the most similar call that was made.

    Exact matches are paired first, then calls to the same tool with the fewest differences, and then whatever is left.
    A call without a partner is paired with None.
    """
    calls = [matcher.normalize(call) for call in calls]
    table = difference_table(calls, matcher.calls, matcher.differences)
    made_for = match_calls(table, lambda differences: not differences)
    for made, expected in sorted(table, key=lambda cell: len(table[cell])):
        if expected not in made_for and made not in made_for.values():
            made_for[expected] = made
    paired = [(expected, calls[made]) for expected, made in sorted(made_for.items())]
    unpaired_expected = [index for index in range(len(matcher.expected)) if index not in made_for]
    unpaired_calls = [call for index, call in enumerate(calls) if index not in made_for.values()]
    return [*paired, *zip_longest(unpaired_expected, unpaired_calls)]


def call_diffs(calls: Sequence[ToolCall], matcher: CallMatcher) -> list[list[DiffRow]]:
    """Returns a table for each aligned pair of calls. Its first row names the tools, and the rest are arguments."""
    return [list(_diff_rows(index, call, matcher)) for index, call in align_calls(calls, matcher)]


def _diff_rows(index: int | None, call: ToolCall | None, matcher: CallMatcher) -> Iterator[DiffRow]:
    expected_call = None if index is None else matcher.calls[index]
    if index is not None and call and expected_call and call.name == expected_call.name:
        expected_arguments = matcher.expected_arguments(call, index)
        wrong_paths = [difference.path for difference in matcher.differences(call, index)]
        yield DiffRow("tool", expected_call.name, call.name, "same")
    else:
        expected_arguments = expected_call.arguments if expected_call else {}
        wrong_paths = [()]  # the empty path begins every path, so every argument that differs is wrong
        yield DiffRow("tool", expected_call.name if expected_call else None, call.name if call else None, "wrong")
    for path, expected, actual in _leaves(expected_arguments, call.arguments if call else {}):
        if expected == actual:
            yield DiffRow(".".join(path), expected, actual, "same")
        elif any(path[: len(wrong)] == wrong for wrong in wrong_paths):
            yield DiffRow(".".join(path), expected, actual, "wrong")
        else:
            yield DiffRow(".".join(path), expected, actual, "accepted")


def _leaves(expected: Any, actual: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str | None, str | None]]:
    """Walks two values side by side, and yields their innermost parts as JSON text."""
    both_lists = isinstance(expected, list) and isinstance(actual, list)
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected | actual:
            yield from _leaves(expected.get(key, ABSENT), actual.get(key, ABSENT), (*path, key))
    elif both_lists and len(expected) == len(actual) and expected != actual:
        for index, (expected_item, actual_item) in enumerate(zip(expected, actual, strict=True)):
            yield from _leaves(expected_item, actual_item, (*path, str(index)))
    else:
        yield path, _json_text(expected), _json_text(actual)


def _json_text(value: Any) -> str | None:
    return None if value is ABSENT else strict_json.dumps(value)
