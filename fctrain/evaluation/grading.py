"""From answers to verdicts. A request that failed has no verdict: it is neither right nor wrong."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fctrain.chat.conversation import Assistant, ToolCall, ToolSpec
from fctrain.chat.dialect import Dialect, Malformed
from fctrain.evaluation.answers import Answer
from fctrain.evaluation.cases import Case, Scope
from fctrain.evaluation.intents import Intents, intents_of
from fctrain.evaluation.queries import read_by
from fctrain.verify.order import judge_order
from fctrain.verify.rules import CallMatcher, Rules
from fctrain.verify.verdict import Failure, Verdict, judge


@dataclass(frozen=True, slots=True)
class Attempt:
    answer: Answer
    verdict: Verdict | None = None
    calls: tuple[ToolCall, ...] = ()
    intent: str | None = None


@dataclass(frozen=True, slots=True)
class Outcome:
    """All of one model's attempts at one case."""

    case: Case
    attempts: tuple[Attempt, ...]

    @property
    def verdicts(self) -> list[Verdict]:
        return [attempt.verdict for attempt in self.attempts if attempt.verdict]

    @property
    def passes(self) -> int:
        return sum(verdict.passed for verdict in self.verdicts)

    @property
    def share(self) -> float | None:
        """Of the attempts that were answered, those that passed."""
        return self.passes / len(self.verdicts) if self.verdicts else None

    @property
    def passed(self) -> bool:
        return self.passes == len(self.attempts)

    @property
    def error(self) -> str | None:
        return next((str(attempt.answer.error) for attempt in self.attempts if attempt.answer.error), None)

    @property
    def telling(self) -> Attempt:
        """The attempt to show: one that failed, if there is one."""
        return min(self.attempts, key=lambda attempt: (not attempt.verdict, attempt.verdict and attempt.verdict.passed))

    @property
    def failure(self) -> Failure | None:
        return verdict.failure if (verdict := self.telling.verdict) else None

    @property
    def message(self) -> str:
        return verdict.message if (verdict := self.telling.verdict) else ""


def grade(case: Case, answer: Answer, dialect: Dialect | None, intents: Intents) -> Attempt:
    if answer.error:
        return Attempt(answer)
    if answer.intent is not None:
        return Attempt(answer, _judge_intent(case, [answer.intent]), intent=answer.intent)
    turns = [read_by(case.rules, reply, dialect) for reply in answer.replies]
    calls = tuple(call for turn in turns if isinstance(turn, Assistant) for call in turn.calls)
    verdict = _judge_turns(case, turns, calls)
    found = [] if verdict.failure in (Failure.MALFORMED, Failure.EMPTY) else intents_of(calls, intents)
    # A map without an intent for a reply in words leaves that to the check of the calls.
    if verdict.passed and case.intent and intents and (found or case.scope == Scope.INTENT):
        verdict = _judge_intent(case, found)
    return Attempt(answer, verdict, calls, ", ".join(found) or None)


def _judge_intent(case: Case, found: Sequence[str]) -> Verdict:
    if case.intent in found:
        return Verdict()
    return Verdict(Failure.WRONG_INTENT, f"the intent should be {case.intent}, not {', '.join(found) or 'none'}")


def _judge_turns(case: Case, turns: Sequence[Assistant | Malformed], calls: tuple[ToolCall, ...]) -> Verdict:
    matcher, last = matcher_of(case, calls), turns[-1]
    if case.scope == Scope.TURN:
        return matcher.judge(last)
    if isinstance(last, Malformed) or not (last.calls or last.content.strip()):
        return judge(last, ())
    if case.scope == Scope.INTENT:
        return Verdict()
    if case.scope == Scope.ANY_CALL:
        if not calls:
            return Verdict(Failure.MISSED_CALL, "a call is needed here")
        meant = Assistant("", tuple(map(matcher.normalize, calls)))
        return Verdict() if case.rules == Rules.BFCL else judge(meant, matcher.tools)

    if not (verdict := matcher.judge(Assistant(last.content, calls))).passed:
        return verdict
    if last.calls:
        return Verdict(Failure.EMPTY, f"it gave no answer in {len(turns)} turns; --max-turns allows more")
    return judge_order([turn.calls for turn in turns if isinstance(turn, Assistant)], matcher)


def matcher_of(case: Case, calls: Sequence[ToolCall]) -> CallMatcher:
    """Predictions can be scored without the tools' schemas. Any tool then exists, and takes anything."""
    if case.prompt.tools:
        return CallMatcher(case.rules, case.prompt.tools, case.wanted)
    arguments: dict[str, dict[str, Any]] = {call.name: {} for call in calls}
    for call in case.expected.calls:
        arguments[call.name] = arguments.get(call.name, {}) | call.arguments
    tools = (ToolSpec.of({"function": {"name": name, "parameters": _shape(own)}}) for name, own in arguments.items())
    return CallMatcher(case.rules, tuple(tools), case.wanted)


def _shape(value: Any) -> dict[str, Any]:
    """A schema that names the value's keys and forbids nothing."""
    if isinstance(value, dict):
        return {"properties": {key: _shape(inner) for key, inner in value.items()}, "additionalProperties": True}
    return {"items": _shape(value[0])} if isinstance(value, list) and value else {}
