"""Whether an episode's calls came in an order that their dependencies allow."""

from collections.abc import Sequence

from fctrain.chat.conversation import Assistant, Conversation, ToolCall, ToolResult
from fctrain.chat.mentions import mentions, scalars, searchable
from fctrain.verify.rules import CallMatcher, ExpectedCall
from fctrain.verify.verdict import Failure, Verdict


def judge_order(rounds: Sequence[Sequence[ToolCall]], matcher: CallMatcher) -> Verdict:
    """For calls that are the expected ones. A call that depends on another must come in a later round."""
    made = [(number, matcher.normalize(call)) for number, calls in enumerate(rounds) for call in calls]
    wanted = matcher.expected
    fitting = [[place for place in range(len(wanted)) if matcher.matches(call, place)] for _, call in made]
    stuck = (0, 0)  # the furthest call that came too early, and what it needed

    def place_from(index: int, round_of: dict[int, int]) -> bool:
        nonlocal stuck
        if index == len(made):
            return True
        number, tried = made[index][0], set()
        for place in (place for place in fitting[index] if place not in round_of):
            if early := [other for other in wanted[place].after if round_of.get(other, number) >= number]:
                stuck = max(stuck, (index, min(early)))
            elif (role := _role(wanted, place)) not in tried:
                tried.add(role)
                if place_from(index + 1, round_of | {place: number}):
                    return True
        return False

    if place_from(0, {}):
        return Verdict()
    index, needed = stuck
    return Verdict(Failure.WRONG_ORDER, f"{made[index][1]} — it must wait for the result of {wanted[needed].call}")


def _role(wanted: Sequence[ExpectedCall], place: int) -> tuple[ExpectedCall, tuple[bool, ...]]:
    """Expected calls with the same role can be swapped, so only one of them needs trying."""
    return wanted[place], tuple(place in other.after for other in wanted)


def expected_calls_of(conversation: Conversation, start: int) -> tuple[ExpectedCall, ...]:
    """The calls from `messages[start]` on. Each depends on the calls whose results first gave it a value."""
    known = searchable(conversation.messages[:start], *(tool.definition_json for tool in conversation.tools))
    steps: list[ExpectedCall] = []
    results: list[str] = []
    for message in conversation.messages[start:]:
        if isinstance(message, ToolResult):
            results.append(searchable([message]))
        for call in message.calls if isinstance(message, Assistant) else ():
            values = [value for value in scalars(call.arguments) if not mentions(known, value)]
            sources = (next((n for n, text in enumerate(results) if mentions(text, v)), None) for v in values)
            steps.append(ExpectedCall(call, after=frozenset(source for source in sources if source is not None)))
    return tuple(steps)
