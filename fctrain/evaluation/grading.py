"""Judges a model's answers against what their cases expect.

A request that failed gets no verdict, because it says nothing about whether the model is right or wrong.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fctrain.chat.conversation import Assistant, Conversation, ToolCall, ToolSpec
from fctrain.chat.dialect import Dialect, Malformed
from fctrain.evaluation.answers import Answer
from fctrain.evaluation.cases import Case, Scope
from fctrain.evaluation.intents import Intents, intents_of
from fctrain.evaluation.queries import turn_under
from fctrain.verify.notation import with_notation_checked
from fctrain.verify.order import judge_order
from fctrain.verify.rules import CallMatcher, Rules
from fctrain.verify.verdict import Failure, Verdict, judge

UNREADABLE = (Failure.MALFORMED, Failure.EMPTY)  # such output is neither a call nor a reply in words


@dataclass(frozen=True, slots=True)
class GradedAnswer:
    """One attempt at a case, with its verdict and the calls and intent that were read from it."""

    answer: Answer
    verdict: Verdict | None = None  # None if the request failed
    calls: tuple[ToolCall, ...] = ()
    intent: str | None = None

    @property
    def decision_error(self) -> Failure | None:
        """MISSED_CALL if the model answered where it should have called, FALSE_CALL for the reverse, and else None.

        In a task, this compares the first wrong action with the right one.
        """
        outcome, failure = self.answer.outcome, self.verdict.failure if self.verdict else None
        if not outcome:
            return failure if failure in (Failure.MISSED_CALL, Failure.FALSE_CALL) else None
        if failure in UNREADABLE or not outcome.mistake or not outcome.mistake.correction:
            return None
        wrong = outcome.messages[outcome.mistake.index]
        did_call = isinstance(wrong, Assistant) and bool(wrong.calls)
        if did_call == bool(outcome.mistake.correction.calls):
            return None
        return Failure.FALSE_CALL if did_call else Failure.MISSED_CALL


@dataclass(frozen=True, slots=True, repr=False)
class CaseResult:
    """How one model did on one case, over all its attempts."""

    case: Case
    attempts: tuple[GradedAnswer, ...]

    def __repr__(self) -> str:
        return f"CaseResult(id={self.id!r}, passed={self.passed}, message={self.error or self.message!r})"

    @property
    def id(self) -> str:
        return self.case.id

    @property
    def verdicts(self) -> list[Verdict]:
        """The verdict on each attempt at the case, leaving out attempts whose request to the model failed."""
        return [attempt.verdict for attempt in self.attempts if attempt.verdict]

    @property
    def passes(self) -> int:
        return sum(verdict.passed for verdict in self.verdicts)

    @property
    def pass_rate(self) -> float | None:
        """The share of the answered attempts that passed, or None if none was answered."""
        return self.passes / len(self.verdicts) if self.verdicts else None

    @property
    def passed(self) -> bool:
        """Whether every attempt was answered and passed."""
        return self.passes == len(self.attempts)

    @property
    def error(self) -> str | None:
        """The message of the first request that failed, if any did."""
        return next((str(attempt.answer.error) for attempt in self.attempts if attempt.answer.error), None)

    @property
    def shown_attempt(self) -> GradedAnswer:
        """The attempt that reports show: the first that failed, or else the first that was answered."""
        answered = [attempt for attempt in self.attempts if attempt.verdict]
        failed = [attempt for attempt in answered if attempt.verdict and not attempt.verdict.passed]
        return (failed or answered or self.attempts)[0]

    @property
    def failure(self) -> Failure | None:
        verdict = self.shown_attempt.verdict
        return verdict.failure if verdict else None

    @property
    def message(self) -> str:
        verdict = self.shown_attempt.verdict
        return verdict.message if verdict else ""

    @property
    def free_text_only(self) -> bool:
        """Whether the model's only mistake was the wording of a free-text argument, such as a search query."""
        verdict = self.shown_attempt.verdict
        return verdict is not None and verdict.free_text_only

    @property
    def output(self) -> str | None:
        """The model's raw text in the attempt that reports show. None for an intent classifier or a failed request."""
        replies = self.shown_attempt.answer.replies
        return "\n".join(reply.text for reply in replies) if replies else None

    @property
    def category(self) -> str:
        return self.case.category

    @property
    def intent(self) -> str | None:
        """The intent label that a classifier gave, or that --intents maps a chat model's calls to. Otherwise None."""
        return self.shown_attempt.intent

    @property
    def seconds(self) -> float | None:
        return self.shown_attempt.answer.usage.seconds

    def as_dict(self) -> dict[str, Any]:
        """Returns the result as results.json has it. A task also has the transcript of its shown attempt."""
        outcome = self.shown_attempt.answer.outcome
        return (outcome.as_dict() if outcome else {}) | {
            "id": self.id,
            "passed": self.passed,
            "failure": str(self.failure) if self.failure else None,
            "message": self.message,
            "error": self.error,
            "category": self.category,
            "passes": self.passes,
            "output": self.output,
            "intent": self.intent,
            "seconds": self.seconds,
        }


def grade_answers(
    cases: Sequence[Case], answers: Sequence[Answer], dialect: Dialect | None, intents: Intents | None = None
) -> list[CaseResult]:
    """Judges each answer against its case, and returns one result for each case.

    `answers` are in the order of `cases`, with a case's repeated attempts next to each other. `dialect` lets lenient
    rules parse malformed text again. `intents` maps tools to intent labels, for the cases that expect one.
    """
    repeat = len(answers) // len(cases) if cases else 1
    if not repeat or repeat * len(cases) != len(answers):
        raise ValueError(f"{len(answers)} answers cannot be shared evenly among {len(cases)} cases")
    results = []
    for index, case in enumerate(cases):
        attempts = answers[index * repeat : (index + 1) * repeat]
        results.append(CaseResult(case, tuple(_grade(case, answer, dialect, intents or {}) for answer in attempts)))
    return results


def _grade(case: Case, answer: Answer, dialect: Dialect | None, intents: Intents) -> GradedAnswer:
    if answer.error:
        return GradedAnswer(answer)
    if answer.outcome:
        return GradedAnswer(answer, answer.outcome.verdict, tuple(Conversation(answer.outcome.messages).calls()))
    if answer.intent is not None:
        return GradedAnswer(answer, _judge_intent(case, [answer.intent]), intent=answer.intent)
    turns = [turn_under(case.rules, reply, dialect, case.prompt.tools) for reply in answer.replies]
    calls = tuple(call for turn in turns if isinstance(turn, Assistant) for call in turn.calls)
    verdict = _judge_turns(case, turns, calls)
    if verdict.passed and case.assertions:
        *earlier_text, reply = (turn.content if isinstance(turn, Assistant) else "" for turn in turns)
        verdict = case.assertions.judge(reply, "\n".join(earlier_text))
    found_intents = [] if verdict.failure in UNREADABLE else intents_of(calls, intents)
    # If the map has no intent for a reply in words, the verdict on the calls is all that such a reply gets.
    if verdict.passed and case.intent and intents and (found_intents or case.scope == Scope.INTENT):
        verdict = _judge_intent(case, found_intents)
    return GradedAnswer(answer, verdict, calls, ", ".join(found_intents) or None)


def _judge_intent(case: Case, found: Sequence[str]) -> Verdict:
    if case.intent in found:
        return Verdict()
    return Verdict(Failure.WRONG_INTENT, f"the intent should be {case.intent}, not {', '.join(found) or 'none'}")


def _judge_turns(case: Case, turns: Sequence[Assistant | Malformed], calls: tuple[ToolCall, ...]) -> Verdict:
    """Returns the verdict on a chat model's answer to a case, which is one turn or all the turns of an episode.

    `calls` are those of all the turns together. `case.scope` says whether they must be the expected calls, may be any
    call, or only need to be readable because the intent is judged afterwards.
    """
    matcher, last = matcher_of(case, calls), turns[-1]
    if case.scope == Scope.TURN:
        return matcher.judge(last, case.expected.content)
    last = with_notation_checked(last, matcher.tools)
    if isinstance(last, Malformed) or not (last.calls or last.content.strip()):
        return judge(last, ())
    if case.scope == Scope.INTENT:
        return Verdict()
    if case.scope == Scope.ANY_CALL:
        if not calls:
            return Verdict(Failure.MISSED_CALL, "a call is needed here")
        if case.rules == Rules.BFCL:
            return Verdict()
        return judge(Assistant("", tuple(map(matcher.normalize, calls))), matcher.tools)

    # An episode must make the expected calls, end in words, and keep the order of the calls that depend on others.
    verdict = matcher.judge(Assistant(last.content, calls))
    if not verdict.passed:
        return verdict
    if last.calls:
        return Verdict(Failure.EMPTY, f"it gave no answer in {len(turns)} turns; --max-turns allows more")
    return judge_order([turn.calls for turn in turns if isinstance(turn, Assistant)], matcher)


def matcher_of(case: Case, calls: Sequence[ToolCall]) -> CallMatcher:
    """Returns the matcher that compares `calls` with the case's expected calls.

    Predictions can be scored without tool schemas. Every tool that is called or expected then gets a schema that
    accepts any arguments.
    """
    if case.prompt.tools:
        return CallMatcher(case.rules, case.prompt.tools, case.expected_calls)
    arguments: dict[str, dict[str, Any]] = {call.name: {} for call in calls}
    for call in case.expected.calls:
        arguments[call.name] = arguments.get(call.name, {}) | call.arguments
    tools = tuple(
        ToolSpec.of({"function": {"name": name, "parameters": _permissive_schema(example)}})
        for name, example in arguments.items()
    )
    return CallMatcher(case.rules, tools, case.expected_calls)


def _permissive_schema(value: Any) -> dict[str, Any]:
    """Builds a schema that names the value's keys, at every depth, and forbids nothing."""
    if isinstance(value, dict):
        properties = {key: _permissive_schema(inner) for key, inner in value.items()}
        return {"properties": properties, "additionalProperties": True}
    if isinstance(value, list) and value:
        return {"items": _permissive_schema(value[0])}
    return {}
