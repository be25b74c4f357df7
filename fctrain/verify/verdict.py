"""One function judges an assistant turn, for the data checks, mining, evaluation and the agent.

It judges calls. A reply in prose passes wherever no call was due, whatever it says.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, ToolCall, ToolSpec
from fctrain.chat.dialect import Malformed
from fctrain.tools.schema import argument_error, find_tool, no_such_tool, parameters_of
from fctrain.verify.matching import ABSENT, Difference, differences

# (a call, the place of an expected call to the same tool) -> how their arguments differ
Differ = Callable[[ToolCall, int], list[Difference]]
Table = dict[tuple[int, int], list[Difference]]  # by the places of a call and an expected call


class Failure(StrEnum):
    MALFORMED = "malformed"
    EMPTY = "empty"
    UNKNOWN_TOOL = "unknown_tool"
    INVALID_ARGUMENTS = "invalid_arguments"
    WRONG_TOOL = "wrong_tool"
    WRONG_ARGUMENTS = "wrong_arguments"
    MISSED_CALL = "missed_call"
    FALSE_CALL = "false_call"
    WRONG_CALL_COUNT = "wrong_call_count"
    WRONG_ORDER = "wrong_order"  # of an episode's calls
    WRONG_INTENT = "wrong_intent"


@dataclass(frozen=True, slots=True)
class Verdict:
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
    differ: Differ | None = None,
) -> Verdict:
    """The first fault of `turn`: against its tools, then against the expected turn if there is one.

    Arguments must be equal, unless `differ` compares them by other rules.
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
        if fault := argument_error(tool, call):
            return Verdict(Failure.INVALID_ARGUMENTS, fault)
    if not expected:
        return Verdict()

    def exactly(call: ToolCall, place: int) -> list[Difference]:
        return differences(expected.calls[place].arguments, call.arguments, parameters_of(tools, call.name))

    return _compare(turn.calls, expected.calls, differ or exactly)


def _compare(calls: Sequence[ToolCall], expected: Sequence[ToolCall], differ: Differ) -> Verdict:
    wanted = ", ".join(call.name for call in expected)
    if expected and not calls:
        return Verdict(Failure.MISSED_CALL, f"a call to {wanted} is needed here")
    if len(calls) != len(expected):
        return Verdict(Failure.WRONG_CALL_COUNT, f"made {len(calls)} call(s), but {len(expected)} are needed: {wanted}")
    if Counter(call.name for call in calls) != Counter(call.name for call in expected):
        return Verdict(Failure.WRONG_TOOL, f"called {', '.join(call.name for call in calls)} instead of {wanted}")

    table = difference_table(calls, expected, differ)
    exact = match_calls(table, lambda found: not found)
    if len(exact) == len(calls):
        return Verdict()
    reworded = match_calls(table, lambda found: all(difference.free_text for difference in found))
    left_over = [(i, j) for i, j in table if j not in exact and i not in exact.values()]
    i, j = min(left_over, key=lambda cell: len(table[cell]))
    message = f"{calls[i]} — {'; '.join(map(_describe, table[i, j]))}"
    return Verdict(Failure.WRONG_ARGUMENTS, message, free_text_only=len(reworded) == len(calls))


def difference_table(calls: Sequence[ToolCall], expected: Sequence[ToolCall], differ: Differ) -> Table:
    return {
        (i, j): differ(call, j)
        for i, call in enumerate(calls)
        for j, want in enumerate(expected)
        if call.name == want.name
    }


def match_calls(table: Table, fits: Callable[[list[Difference]], bool]) -> dict[int, int]:
    """A largest one-to-one pairing, from expected call to made call: parallel calls match in any order."""
    edges = [cell for cell, found in table.items() if fits(found)]
    made_for: dict[int, int] = {}

    def place(made: int, tried: set[int]) -> bool:
        for wanted in (j for i, j in edges if i == made and j not in tried):
            tried.add(wanted)
            if wanted not in made_for or place(made_for[wanted], tried):
                made_for[wanted] = made
                return True
        return False

    for made in dict.fromkeys(i for i, _ in edges):
        place(made, set())
    return made_for


def _describe(difference: Difference) -> str:
    def spell(value: Any) -> str:
        return "left out" if value is ABSENT else strict_json.dumps(value)

    return f"{'.'.join(difference.path)} should be {spell(difference.expected)}, not {spell(difference.actual)}"
