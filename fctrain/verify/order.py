"""Checks that an episode made each call only after the calls whose results it depends on."""

from collections.abc import Sequence

from fctrain.chat.conversation import Assistant, Conversation, ToolCall, ToolResult
from fctrain.chat.mentions import mentions, scalars, searchable
from fctrain.verify.rules import CallMatcher, ExpectedCall
from fctrain.verify.verdict import Failure, Verdict


def judge_order(rounds: Sequence[Sequence[ToolCall]], matcher: CallMatcher) -> Verdict:
    """Check that every call comes in a later round than the calls that it depends on.

    A round is the calls of one assistant turn. The calls must already be known to match the expected ones. A call may
    match several of those, so this searches with backtracking for an assignment that satisfies every dependency.
    """
    made = [(number, matcher.normalize(call)) for number, calls in enumerate(rounds) for call in calls]
    expected = matcher.expected
    candidates = [[index for index in range(len(expected)) if matcher.matches(call, index)] for _, call in made]
    too_early = (0, 0)  # for the message: the furthest call that came too early, and the expected call that it needed

    def assign_from(position: int, round_of: dict[int, int]) -> bool:
        """Assign `made[position:]` to expected calls. `round_of` maps those already assigned to their rounds."""
        nonlocal too_early
        if position == len(made):
            return True
        round_number = made[position][0]
        tried = set()
        for index in candidates[position]:
            if index in round_of:
                continue
            unmet = [needed for needed in expected[index].after if round_of.get(needed, round_number) >= round_number]
            if unmet:
                too_early = max(too_early, (position, min(unmet)))
            elif (key := _interchangeable_key(expected, index)) not in tried:
                tried.add(key)
                if assign_from(position + 1, round_of | {index: round_number}):
                    return True
        return False

    if assign_from(0, {}):
        return Verdict()
    position, needed = too_early
    return Verdict(Failure.WRONG_ORDER, f"{made[position][1]} — it must wait for the result of {expected[needed].call}")


def _interchangeable_key(expected: Sequence[ExpectedCall], index: int) -> tuple[ExpectedCall, tuple[bool, ...]]:
    """Return a key shared by equal expected calls with the same dependents. The search tries only one call per key."""
    return expected[index], tuple(index in other.after for other in expected)


def expected_calls_of(conversation: Conversation, start: int) -> tuple[ExpectedCall, ...]:
    """Return the calls from `messages[start]` on, with their dependencies inferred.

    A call depends on an earlier one if one of its argument values first appeared in that call's result.
    """
    known = searchable(conversation.messages[:start], *(tool.definition_json for tool in conversation.tools))
    expected: list[ExpectedCall] = []
    results: list[str] = []
    for message in conversation.messages[start:]:
        if isinstance(message, ToolResult):
            results.append(searchable([message]))
        elif isinstance(message, Assistant):
            expected += [ExpectedCall(call, after=_dependencies(call, known, results)) for call in message.calls]
    return tuple(expected)


def _dependencies(call: ToolCall, known: str, results: Sequence[str]) -> frozenset[int]:
    """For each argument value that is not in the `known` text, find the index of the first result that has it."""
    sources = set()
    for value in scalars(call.arguments):
        if mentions(known, value):
            continue
        for index, result in enumerate(results):
            if mentions(result, value):
                sources.add(index)
                break
    return frozenset(sources)
