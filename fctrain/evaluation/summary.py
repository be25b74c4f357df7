"""From outcomes to figures, as results.json holds them. A rate over no cases is None."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

from fctrain.evaluation.cases import Case, CaseKind, Scope
from fctrain.evaluation.diff import aligned
from fctrain.evaluation.grading import Attempt, Outcome, matcher_of
from fctrain.evaluation.statistics import percentile, sign_test, wilson_interval
from fctrain.verify.verdict import Failure

NO_CALL = "(no call)"
SIGNIFICANT = 0.05

Figures = dict[str, Any]


def model_figures(name: str, outcomes: Sequence[Outcome], threshold: float | None) -> Figures:
    overall = _tally(outcomes)
    answered = [outcome for outcome in outcomes if outcome.verdicts]
    attempts = [(outcome.case, attempt) for outcome in answered for attempt in outcome.attempts if attempt.verdict]
    turns = [o for o in answered if o.case.scope != Scope.INTENT and o.telling.answer.replies]
    seconds = [attempt.answer.usage.seconds for _, attempt in attempts if attempt.answer.usage.seconds is not None]
    return {
        "name": name,
        **overall,
        "meets_threshold": threshold is None or (overall["accuracy"] or 0) >= threshold - 1e-9,
        "pass_every_time": _mean([outcome.share == 1 for outcome in answered]),
        "flaky": [outcome.case.id for outcome in answered if outcome.share not in (0, 1)],
        "decision_accuracy": _tally([o for o in turns if o.case.kind != CaseKind.REPLY or not o.passed])["accuracy"],
        "missed_call_rate": _rate(turns, CaseKind.CALL, Failure.MISSED_CALL),
        "false_call_rate": _rate(turns, CaseKind.DECLINE, Failure.FALSE_CALL),
        "failures": dict(Counter(str(o.failure) for o in answered if o.failure).most_common()),
        "by_category": _grouped(outcomes, lambda case: [case.category]),
        "by_tool": _grouped(outcomes, tools_due),
        "by_kind": _grouped(outcomes, lambda case: [] if case.scope == Scope.INTENT else [str(case.kind)]),
        "confusion": [
            {"expected": expected, "actual": actual, "count": count}
            for (expected, actual), count in Counter(p for pair in attempts for p in _confused(*pair)).most_common()
        ],
        "latency": {"median": percentile(seconds, 0.5), "p95": percentile(seconds, 0.95)} if seconds else None,
        "tokens": _total([attempt.answer.usage.tokens for _, attempt in attempts]),
        "output_tokens": _total([attempt.answer.usage.output_tokens for _, attempt in attempts]),
        "results": list(map(_result, outcomes)),
    }


def comparison(names: tuple[str, str], before: Sequence[Outcome], after: Sequence[Outcome]) -> Figures:
    """Two models on the cases that both answered."""
    shares = {outcome.case.id: outcome.share for outcome in before}
    changes = {
        outcome.case.id: outcome.share - earlier
        for outcome in after
        if outcome.share is not None and (earlier := shares.get(outcome.case.id)) is not None
    }
    fixed, broken = ([name for name, change in changes.items() if sign * change > 0] for sign in (1, -1))
    return {
        "baseline": names[0],
        "model": names[1],
        "cases": len(changes),
        "difference": _mean(list(changes.values())),
        "p_value": (p_value := sign_test(len(fixed), len(broken))),
        "significant": p_value < SIGNIFICANT,
        "fixed": fixed,
        "broken": broken,
    }


def tools_due(case: Case) -> list[str]:
    if case.scope in (Scope.INTENT, Scope.ANY_CALL):
        return []
    return list(dict.fromkeys(call.name for call in case.expected.calls)) or [NO_CALL]


def _tally(outcomes: Sequence[Outcome]) -> Figures:
    shares = [outcome.share for outcome in outcomes if outcome.share is not None]
    accuracy = _mean(shares)
    return {
        "cases": len(outcomes),
        "passed": sum(outcome.passed for outcome in outcomes),
        "errors": sum(outcome.error is not None for outcome in outcomes),
        "accuracy": accuracy,
        "interval": None if accuracy is None else wilson_interval(accuracy, len(shares)),
    }


def _grouped(outcomes: Sequence[Outcome], groups_of: Callable[[Case], Iterable[str]]) -> dict[str, Figures]:
    groups = defaultdict(list)
    for outcome in outcomes:
        for group in groups_of(outcome.case):
            groups[group].append(outcome)
    return {name: _tally(groups[name]) for name in sorted(groups)}


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _total(counts: Sequence[int | None]) -> int | None:
    return sum(filter(None, counts)) if counts and None not in counts else None


def _rate(outcomes: Sequence[Outcome], kind: CaseKind, failure: Failure) -> float | None:
    return _mean([verdict.failure == failure for o in outcomes if o.case.kind == kind for verdict in o.verdicts])


def _confused(case: Case, attempt: Attempt) -> list[tuple[str, str]]:
    """What was due and what came: tools, or a classifier's intents."""
    if not attempt.answer.replies:
        return [(str(case.intent), str(attempt.intent))]
    if not tools_due(case):
        return []
    unreadable = attempt.verdict and attempt.verdict.failure in (Failure.MALFORMED, Failure.EMPTY)
    instead = f"({attempt.verdict.failure})" if attempt.verdict and unreadable else NO_CALL
    pairs = aligned(attempt.calls, matcher_of(case, attempt.calls)) or [(None, None)]
    return [
        (NO_CALL if place is None else case.expected.calls[place].name, call.name if call else instead)
        for place, call in pairs
    ]


def _result(outcome: Outcome) -> Figures:
    attempt = outcome.telling
    return {
        "id": outcome.case.id,
        "passed": outcome.passed,
        "failure": outcome.failure,
        "message": outcome.message,
        "error": outcome.error,
        "category": outcome.case.category,
        "passes": outcome.passes,
        "output": "\n".join(reply.text for reply in attempt.answer.replies) if attempt.answer.replies else None,
        "intent": attempt.intent,
        "seconds": attempt.answer.usage.seconds,
    }
