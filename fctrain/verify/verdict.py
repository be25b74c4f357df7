"""`judge` decides whether an assistant turn is right, and if not, names the kind of failure.

Only calls are judged. When no call is expected, a reply in words passes whatever it says, unless it spells out a call.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Preference, ToolCall, ToolSpec
from fctrain.chat.dialect import Malformed
from fctrain.tools.schema import argument_error, find_tool, no_such_tool, parameters_of
from fctrain.tools.validation import listed, shortened
from fctrain.verify.matching import ABSENT, Difference, differences
from fctrain.verify.notation import with_notation_checked, written_call
from fctrain.verify.pairing import MAX_CALLS, pair_calls

DIFFERENCES_SHOWN = 10  # in one message

# Takes a call and the index of an expected call to the same tool, and returns how their arguments differ.
CompareArguments = Callable[[ToolCall, int], list[Difference]]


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
    # A user may ask what a call would look like, and the expected reply then spells one out too.
    if not (expected and expected.content and written_call(expected.content, tools)):
        turn = with_notation_checked(turn, tools)
    if isinstance(turn, Malformed):
        return Verdict(Failure.MALFORMED, turn.reason)
    if not turn.calls and not turn.content.strip():
        return Verdict(Failure.EMPTY, "the assistant turn has neither text nor a call")
    if expected and turn.calls and not expected.calls:
        return Verdict(Failure.FALSE_CALL, f"{shortened(turn.calls[0])} — no call is needed here; reply in words")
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
    names = listed([call.name for call in expected])
    if expected and not calls:
        return Verdict(Failure.MISSED_CALL, f"a call to {names} is needed here")
    if len(calls) != len(expected):
        return Verdict(Failure.WRONG_CALL_COUNT, f"made {len(calls)} call(s), but {len(expected)} are needed: {names}")
    if Counter(call.name for call in calls) != Counter(call.name for call in expected):
        return Verdict(Failure.WRONG_TOOL, f"called {listed([call.name for call in calls])} instead of {names}")
    if len(calls) > MAX_CALLS:
        return Verdict(
            Failure.WRONG_CALL_COUNT, f"{len(calls)} calls are too many to compare; the limit is {MAX_CALLS}"
        )

    found = cache(lambda made, due: compare(calls[made], due))
    exact = pair_calls(calls, expected, lambda made, due: not found(made, due))
    if len(exact) == len(calls):
        return Verdict()
    reworded = pair_calls(calls, expected, lambda made, due: all(each.free_text for each in found(made, due)))
    # The message compares the first unmatched call with the unmatched expected call that comes closest to it.
    made = min(set(range(len(calls))) - set(exact.values()))
    candidates = [due for due, call in enumerate(expected) if due not in exact and call.name == calls[made].name]
    closest = min((found(made, due) for due in candidates), key=len)
    described = list(map(_describe, closest[:DIFFERENCES_SHOWN]))
    if len(closest) > DIFFERENCES_SHOWN:
        described.append(f"and {len(closest) - DIFFERENCES_SHOWN} more")
    message = f"{shortened(calls[made])} — {'; '.join(described)}"
    return Verdict(Failure.WRONG_ARGUMENTS, message, free_text_only=len(reworded) == len(calls))


def _describe(difference: Difference) -> str:
    def show(value: Any) -> str:
        return "left out" if value is ABSENT else shortened(strict_json.dumps(value))

    return (
        f"{shortened('.'.join(difference.path))} should be {show(difference.expected)}, not {show(difference.actual)}"
    )
