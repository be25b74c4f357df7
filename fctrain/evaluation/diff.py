"""Lines up the calls that a model made with those that were expected, and compares them argument by argument."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from fctrain.chat import strict_json
from fctrain.chat.conversation import ToolCall
from fctrain.verify.matching import ABSENT
from fctrain.verify.pairing import MAX_CALLS, pair_calls
from fctrain.verify.rules import CallMatcher

KeyPath = tuple[str, ...]

MAX_CANDIDATES = 16  # how many expected calls a wrong call is compared with, to find the closest


class DiffRow(NamedTuple):
    """One row of the report's table that shows an expected call beside the model's: the tool's name or an argument.

    The values are text, and are None on a side that lacks the argument or the call.
    """

    label: str  # "tool", or an argument's dotted path
    expected: str | None
    actual: str | None
    status: Literal["same", "accepted", "wrong"]  # "accepted" values differ in a way that the rules allow


def align_calls(calls: Sequence[ToolCall], matcher: CallMatcher) -> list[tuple[int | None, ToolCall | None]]:
    """Matches the `calls` that a model made with the expected calls in `matcher`, to show them side by side.

    Returns pairs of (the expected call's index, the call made), with None for a missing or an extra call's partner.
    Exact matches are paired first, then calls to the same tool with the fewest differences, and then whatever is left.
    """
    calls = [matcher.normalize(call) for call in calls]
    compared = calls[:MAX_CALLS]
    made_for = pair_calls(compared, matcher.calls, lambda made, due: matcher.matches(calls[made], due))
    open_indices = [due for due in range(len(matcher.calls)) if due not in made_for]
    candidates = []
    for made in set(range(len(compared))) - set(made_for.values()):
        same_tool = [due for due in open_indices if matcher.calls[due].name == calls[made].name]
        nearest = sorted(same_tool, key=lambda due: abs(due - made))[:MAX_CANDIDATES]
        candidates += [(len(matcher.differences(calls[made], due)), made, due) for due in nearest]
    for _, made, due in sorted(candidates):
        if due not in made_for and made not in made_for.values():
            made_for[due] = made
    paired = [(expected, calls[made]) for expected, made in sorted(made_for.items())]
    unpaired_expected = [index for index in range(len(matcher.expected)) if index not in made_for]
    unpaired_calls = [call for index, call in enumerate(calls) if index not in made_for.values()]
    return [*paired, *zip_longest(unpaired_expected, unpaired_calls)]


def call_diffs(calls: Sequence[ToolCall], matcher: CallMatcher) -> list[list[DiffRow]]:
    """Returns the report's tables that compare the `calls` a model made with the expected calls in `matcher`.

    There is one table for each pair of calls. Its first row names the tools, and the rest are arguments.
    """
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
    """Yields the path, the expected value and the actual value of each innermost part of two nested arguments.

    For example, `(("guest", "age"), "30", "31")`. Values are JSON text, or None on a side that lacks the key.
    """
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
