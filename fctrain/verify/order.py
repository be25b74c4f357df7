"""Checks that an episode made each call only after the calls whose results it depends on."""

from collections.abc import Sequence
from functools import cache, partial

from fctrain.chat.conversation import Assistant, Conversation, ToolCall, ToolResult
from fctrain.chat.mentions import mentions, scalars, searchable
from fctrain.verify.rules import CallMatcher, ExpectedCall
from fctrain.verify.verdict import Failure, Verdict

MAX_SEARCH_STEPS = 20_000  # only a case with many equal calls, on which different calls depend, needs more than a few


def judge_order(rounds: Sequence[Sequence[ToolCall]], matcher: CallMatcher) -> Verdict:
    """Returns a `wrong_order` verdict if an episode made a call before it had the result of one that the call needs.

    `rounds` holds the calls of each assistant turn, and `matcher` the expected calls with their dependencies. The calls
    must already be known to match the expected ones. A call may match several of those, so this searches with
    backtracking for an assignment that satisfies every dependency.
    """
    made = [(number, matcher.normalize(call)) for number, calls in enumerate(rounds) for call in calls]
    expected = matcher.expected
    if not any(call.after for call in expected):
        return Verdict()
    matches, key_of = cache(matcher.matches), cache(partial(_interchangeable_key, expected))
    steps = 0
    too_early = (0, 0)  # for the message: the furthest call that came too early, and the expected call that it needed

    def assign_from(position: int, round_of: dict[int, int]) -> bool:
        """Whether the calls `made[position:]` can each be paired with a free expected call, with none too early.

        `round_of` maps the index of each expected call that is already paired to the turn in which it was made.
        """
        nonlocal too_early, steps
        if position == len(made):
            return True
        steps += 1
        round_number, call = made[position]
        tried = set()
        for index in range(len(expected)):
            if steps > MAX_SEARCH_STEPS:
                return False
            if index in round_of or not matches(call, index):
                continue
            unmet = [needed for needed in expected[index].after if round_of.get(needed, round_number) >= round_number]
            if unmet:
                too_early = max(too_early, (position, min(unmet)))
            elif (key := key_of(index)) not in tried:
                tried.add(key)
                if assign_from(position + 1, round_of | {index: round_number}):
                    return True
        return False

    if assign_from(0, {}):
        return Verdict()
    if steps > MAX_SEARCH_STEPS:
        return Verdict(Failure.WRONG_ORDER, f"no right order of its calls was found in {MAX_SEARCH_STEPS} tries")
    position, needed = too_early
    return Verdict(Failure.WRONG_ORDER, f"{made[position][1]} — it must wait for the result of {expected[needed].call}")


def _interchangeable_key(expected: Sequence[ExpectedCall], index: int) -> tuple[ExpectedCall, tuple[bool, ...]]:
    """Returns a key that two expected calls share if they are equal, and the same other calls depend on them.

    Swapping two such calls changes nothing, so `judge_order`'s search saves time by trying only one of them.
    """
    return expected[index], tuple(index in other.after for other in expected)


def expected_calls_of(conversation: Conversation, start: int) -> tuple[ExpectedCall, ...]:
    """Returns the calls that a reference conversation makes from `messages[start]` on, for scoring an episode against.

    Each lists the calls that must come before it: those in whose results one of its argument values first appeared.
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
    """Returns the indices of the earlier tool `results` from which the call takes its argument values.

    `known` is the text that the model had before any call. A value that is in it depends on no result.
    """
    sources = set()
    for value in scalars(call.arguments):
        if mentions(known, value):
            continue
        for index, result in enumerate(results):
            if mentions(result, value):
                sources.add(index)
                break
    return frozenset(sources)
