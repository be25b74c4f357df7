"""A case is a prompt and what is due after it. In a conversation, each assistant turn is one, given its history."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum

from fctrain.chat.conversation import Assistant, Conversation, ToolResult, User
from fctrain.data.rows import Row
from fctrain.data.structure import Structure, structure_of
from fctrain.tools.failures import is_error_result
from fctrain.verify.order import expected_calls_of
from fctrain.verify.rules import ExpectedCall, Rules


class CaseKind(StrEnum):
    CALL = "call"
    DECLINE = "decline"  # or ask back: words are due, in answer to the user
    REPLY = "reply"  # words are due, after a tool's result


class Scope(StrEnum):
    """What of a model's answer is judged."""

    TURN = "turn"
    EPISODE = "episode"  # all its turns, as it runs the tools until it answers in words
    ANY_CALL = "any_call"  # only that it calls
    INTENT = "intent"


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    stage: Structure
    prompt: Conversation
    expected: Assistant
    category: str = ""
    rules: Rules = Rules.STRICT
    scope: Scope = Scope.TURN
    details: tuple[ExpectedCall, ...] = ()  # of the expected calls, where the case says more of them
    intent: str | None = None

    @property
    def wanted(self) -> tuple[ExpectedCall, ...]:
        return self.details or tuple(map(ExpectedCall, self.expected.calls))

    @property
    def kind(self) -> CaseKind:
        if self.expected.calls or self.scope == Scope.ANY_CALL:
            return CaseKind.CALL
        return CaseKind.REPLY if isinstance(self.prompt.messages[-1], ToolResult) else CaseKind.DECLINE


def cases_of(
    rows: Iterable[Row[Conversation]], fits: Callable[[Conversation], bool], limit: int | None = None
) -> tuple[list[Case], Counter[str]]:
    """The first `limit` cases, and a count of the turns that are not cases, by reason."""
    cases: dict[tuple[Conversation, Assistant], Case] = {}
    skipped: Counter[str] = Counter()
    for row in rows:
        for index, turn in row.item.trained_turns():
            prompt = row.item.before(index)
            if not prompt.tools or prompt.messages == prompt.preamble:
                skipped["no tool to decide on"] += 1
            elif (prompt, turn) in cases:
                skipped["repeated"] += 1
            elif limit is not None and len(cases) >= limit:
                skipped["over the cap"] += 1
            elif not fits(prompt):
                skipped["longer than the window"] += 1
            else:
                cases[prompt, turn] = Case(f"{row.file}:{row.number}#{index + 1}", structure_of(row.item), prompt, turn)
    return list(cases.values()), skipped


def episodes_of(rows: Iterable[Row[Conversation]]) -> tuple[list[Case], Counter[str]]:
    """A case for all that follows each request, and a count of the requests that are not cases, by reason."""
    cases: dict[tuple[Conversation, Assistant], Case] = {}
    skipped: Counter[str] = Counter()
    for row in rows:
        for exchange in row.item.exchanges():
            whole = row.item.before(exchange.stop)
            start = max(index for index, message in enumerate(whole.messages) if isinstance(message, User)) + 1
            prompt, rest = whole.before(start), whole.messages[start:]
            turns = [message for message in rest if isinstance(message, Assistant)]
            expected = Assistant("", tuple(call for turn in turns for call in turn.calls))
            if not prompt.tools or not turns:
                skipped["no tool to decide on"] += 1
            elif not all(turn.trained for turn in turns) or any(is_error_result(m.content) for m in rest):
                skipped["with a failure that the tools would not repeat"] += 1
            elif (prompt, expected) in cases:
                skipped["repeated"] += 1
            else:
                scope = Scope.EPISODE if expected.calls else Scope.TURN
                name, steps = f"{row.file}:{row.number}#{start + 1}", expected_calls_of(whole, start)
                cases[prompt, expected] = Case(
                    name, structure_of(row.item), prompt, expected, scope=scope, details=steps
                )
    return list(cases.values()), skipped
