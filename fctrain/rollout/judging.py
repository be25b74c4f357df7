"""Judges one user turn of a task by the state that it leaves and by what its reply says.

The route does not matter, so extra lookups pass. A write that was not asked for or not confirmed leaves another state
than the reference calls do, and so does a claim of success without the write.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fctrain.chat.conversation import Assistant, Message, ToolCall, ToolSpec
from fctrain.rollout.state import same_state, state_differences
from fctrain.rollout.tasks import TaskTurn
from fctrain.tools.schema import parameters_of
from fctrain.verify.matching import differences
from fctrain.verify.verdict import Failure, Verdict


@dataclass(frozen=True, slots=True)
class CallRecord:
    """A call that was made in an environment, with its result and the state after it."""

    call: ToolCall
    result: str
    state: Any
    changed_state: bool
    injected: bool = False  # the call did not run, and its result is a simulated failure


@dataclass(frozen=True, slots=True)
class PlayedTurn:
    """What a model did in one user turn of a task, beside what the reference calls did in the same turn."""

    expected: TaskTurn
    reference: Sequence[CallRecord]
    expected_state: Any
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]  # the model's turns and the tools' results, after the user's message
    calls: Sequence[CallRecord]
    earlier_calls: Sequence[CallRecord]  # of the attempt's earlier user turns
    state: Any


def judge_turn(turn: PlayedTurn) -> Verdict:
    """Returns the verdict on a user turn that the model ended with a reply in words."""
    if not (verdict := judge_state(turn.expected_state, turn.state)).passed:
        return verdict
    *earlier_text, reply = (message.content for message in turn.messages if isinstance(message, Assistant))
    if not (verdict := turn.expected.assertions.judge(reply, "\n".join(earlier_text))).passed:
        return verdict
    if turn.expected.assertions.says or any(record.changed_state for record in turn.reference):
        return Verdict()
    # The turn only reads, and has no `says`. Its calls are then the only evidence.
    for due in turn.reference:
        made_now = any(same_call(made.call, due.call, turn.tools) and not made.injected for made in turn.calls)
        still_known = any(same_call_and_result(made, due, turn.tools) for made in turn.earlier_calls)
        if not made_now and not (still_known and turn.state is not None):
            return Verdict(Failure.MISSED_CALL, f"{due.call} is needed here")
    return Verdict()


def judge_state(expected: Any, actual: Any) -> Verdict:
    if same_state(expected, actual):
        return Verdict()
    first, *others = state_differences(expected, actual)
    more = f", and {len(others)} more difference(s)" if others else ""
    return Verdict(Failure.WRONG_STATE, f"{first}{more}")


def same_call(made: ToolCall, expected: ToolCall, tools: Sequence[ToolSpec]) -> bool:
    """Whether two calls are equal, apart from the order of their arguments and from defaults that are spelled out."""
    if made.name != expected.name:
        return False
    return not differences(expected.arguments, made.arguments, parameters_of(tools, made.name))


def same_call_and_result(made: CallRecord, expected: CallRecord, tools: Sequence[ToolSpec]) -> bool:
    """Whether a call told the model exactly what a reference call would have."""
    return same_call(made.call, expected.call, tools) and made.result == expected.result
