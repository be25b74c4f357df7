"""`judge` decides whether an assistant turn is right, and if not, names the kind of failure.

Only calls are judged. When no call is expected, a reply in words passes whatever it says.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Preference, ToolCall, ToolSpec
from fctrain.chat.dialect import Malformed
from fctrain.tools.schema import argument_error, find_tool, no_such_tool, parameters_of
from fctrain.verify.matching import ABSENT, Difference, differences

# Takes a call and the index of an expected call to the same tool, and returns how their arguments differ.
CompareArguments = Callable[[ToolCall, int], list[Difference]]
# Maps (index of a call, index of an expected call) to how their arguments differ.
DifferenceTable = dict[tuple[int, int], list[Difference]]


class Failure(StrEnum):
    """The kinds of failure. Reports and stored results use these values."""

    MALFORMED = "malformed"
    EMPTY = "empty"
    UNKNOWN_TOOL = "unknown_tool"
    INVALID_ARGUMENTS = "invalid_arguments"
    WRONG_TOOL = "wrong_tool"
    WRONG_ARGUMENTS = "wrong_arguments"
    MISSED_CALL = "missed_call"
    FALSE_CALL = "false_call"
    WRONG_CALL_COUNT = "wrong_call_count"
    WRONG_ORDER = "wrong_order"  # an episode made a call before one that it depends on
    WRONG_INTENT = "wrong_intent"
    WRONG_REPLY = "wrong_reply"  # a reply lacks a text in `says`, or holds one in `never_says`
    WRONG_STATE = "wrong_state"  # a task's environment is not as the reference calls leave it
    LOW_REWARD = "low_reward"
    NO_ANSWER = "no_answer"  # in a task, the model kept calling tools until it was stopped


@dataclass(frozen=True, slots=True)
class Verdict:
    """The judgement of one turn. `message` explains a failure in words that a model could act on."""

    failure: Failure | None = None
    message: str = ""
    free_text_only: bool = False  # the calls are valid, and differ from the expected ones only in wording

    @property
    def passed(self) -> bool:
        return self.failure is None


def judge(
    turn: Assistant | Malformed,
    tools: Sequence[ToolSpec],
    expected: Assistant | None = None,
    compare: CompareArguments | None = None,
) -> Verdict:
    """Returns the verdict on an assistant turn: a pass, or the first failure that is found.

    The calls are checked against the tools' schemas, and then against those of `expected`, if it is given. Their
    arguments must be equal, unless `compare` supplies another comparison, as the lenient and bfcl rules do.
    """
    if isinstance(turn, Malformed):
        return Verdict(Failure.MALFORMED, turn.reason)
    if not turn.calls and not turn.content.strip():
        return Verdict(Failure.EMPTY, "the assistant turn has neither text nor a call")
    if expected and turn.calls and not expected.calls:
        return Verdict(Failure.FALSE_CALL, f"{turn.calls[0]} — no call is needed here; reply in words")
    for call in turn.calls:
        if not (tool := find_tool(tools, call.name)):
            return Verdict(Failure.UNKNOWN_TOOL, no_such_tool(tools, call.name))
        if message := argument_error(tool, call):
            return Verdict(Failure.INVALID_ARGUMENTS, message)
    if not expected:
        return Verdict()

    def compare_exactly(call: ToolCall, index: int) -> list[Difference]:
        return differences(expected.calls[index].arguments, call.arguments, parameters_of(tools, call.name))

    return _compare_calls(turn.calls, expected.calls, compare or compare_exactly)


def differs_only_in_wording(pair: Preference) -> bool:
    """Whether a pair's sides make the same calls but for the wording of free text, so that either may be right."""
    chosen, rejected = pair.chosen[0], pair.rejected[0]
    assert isinstance(chosen, Assistant) and isinstance(rejected, Assistant)
    return judge(rejected, pair.prompt.tools, chosen).free_text_only


def _compare_calls(calls: Sequence[ToolCall], expected: Sequence[ToolCall], compare: CompareArguments) -> Verdict:
    """Returns the verdict on whether the calls are the expected ones, in any order.

    It checks their number, then their names, then their arguments, and reports the first that is wrong.
    """
    names = ", ".join(call.name for call in expected)
    if expected and not calls:
        return Verdict(Failure.MISSED_CALL, f"a call to {names} is needed here")
    if len(calls) != len(expected):
        return Verdict(Failure.WRONG_CALL_COUNT, f"made {len(calls)} call(s), but {len(expected)} are needed: {names}")
    if Counter(call.name for call in calls) != Counter(call.name for call in expected):
        return Verdict(Failure.WRONG_TOOL, f"called {', '.join(call.name for call in calls)} instead of {names}")

    table = difference_table(calls, expected, compare)
    exact = match_calls(table, lambda found: not found)
    if len(exact) == len(calls):
        return Verdict()
    reworded = match_calls(table, lambda found: all(difference.free_text for difference in found))
    # The message describes the unmatched call that comes closest to an unmatched expected call.
    unmatched = [(made, due) for made, due in table if due not in exact and made not in exact.values()]
    made, due = min(unmatched, key=lambda cell: len(table[cell]))
    message = f"{calls[made]} — {'; '.join(map(_describe, table[made, due]))}"
    return Verdict(Failure.WRONG_ARGUMENTS, message, free_text_only=len(reworded) == len(calls))


def difference_table(
    calls: Sequence[ToolCall], expected: Sequence[ToolCall], compare: CompareArguments
) -> DifferenceTable:
    """Compares each call with each expected call to the same tool, since parallel calls may come in any order.

    The result maps (index in `calls`, index in `expected`) to the arguments that differ. An empty list is a match.
    """
    return {
        (call_index, expected_index): compare(call, expected_index)
        for call_index, call in enumerate(calls)
        for expected_index, expected_call in enumerate(expected)
        if call.name == expected_call.name
    }


def match_calls(table: DifferenceTable, is_match: Callable[[list[Difference]], bool]) -> dict[int, int]:
    """Pairs as many calls as possible with expected calls, one to one, and returns {expected index: call index}.

    `table` holds the arguments that differ for each possible pair, and `is_match` says whether a pair with those
    differences is acceptable. This is maximum bipartite matching by augmenting paths.
    """
    edges = [cell for cell, found in table.items() if is_match(found)]
    matching: dict[int, int] = {}

    def augment(call_index: int, visited: set[int]) -> bool:
        for edge_start, expected_index in edges:
            if edge_start != call_index or expected_index in visited:
                continue
            visited.add(expected_index)
            if expected_index not in matching or augment(matching[expected_index], visited):
                matching[expected_index] = call_index
                return True
        return False

    for call_index in dict.fromkeys(edge_start for edge_start, _ in edges):
        augment(call_index, set())
    return matching


def _describe(difference: Difference) -> str:
    def show(value: Any) -> str:
        return "left out" if value is ABSENT else strict_json.dumps(value)

    return f"{'.'.join(difference.path)} should be {show(difference.expected)}, not {show(difference.actual)}"
