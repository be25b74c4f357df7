"""Decides from the validation cases whether a DPO round's adapter replaces the one that the round started from."""

from collections.abc import Callable

from fctrain.config.settings import DpoConfig
from fctrain.evaluation.grading import CaseResult
from fctrain.evaluation.metrics import ModelMetrics, compare_models
from fctrain.evaluation.report.formatting import p_value_text
from fctrain.evaluation.report.page import percent
from fctrain.verify.verdict import Failure

# A two-sided p-value below this counts as harm. It is lenient, because validation sets are small.
HARM_LEVEL = 0.2

# What the paired test looks for, with whether a case is free of it.
_HARMS: dict[str, Callable[[CaseResult], bool]] = {
    "failures": lambda result: result.passed,
    "missed calls": lambda result: result.shown_attempt.decision_error != Failure.MISSED_CALL,
    "false calls": lambda result: result.shown_attempt.decision_error != Failure.FALSE_CALL,
}


def reason_to_refuse(before: ModelMetrics, after: ModelMetrics, settings: DpoConfig) -> str | None:
    """Returns why a round is not promoted, or None if it is. Both metrics are on the same validation cases."""
    if before.accuracy is None or after.accuracy is None:
        return None
    if settings.promotion == "no_worse":
        has_fallen = after.accuracy < before.accuracy
        return f"validation went from {percent(before.accuracy)} to {percent(after.accuracy)}" if has_fallen else None
    for harm, is_free in _HARMS.items():
        old = {result.id: float(is_free(result)) for result in before.results}
        # Only a task's first mistake is seen. One that shows because the model now gets further is not a new one.
        new = {
            result.id: float(is_free(result) or (old[result.id] and _gets_further(result, earlier)))
            for earlier, result in zip(before.results, after.results, strict=True)
        }
        comparison = compare_models(before.name, old, after.name, new)
        added, removed = len(comparison.broken), len(comparison.fixed)
        if added > removed and comparison.p_value < HARM_LEVEL:
            return f"it adds {added} {harm} on validation, and removes {removed} ({p_value_text(comparison.p_value)})"
    return None


def _gets_further(result: CaseResult, earlier: CaseResult) -> bool:
    """Whether two models both fail a task, but the later one makes its first mistake further into the conversation."""
    now, then = (graded.shown_attempt.answer.outcome for graded in (result, earlier))
    if not (now and now.mistake and then and then.mistake):
        return False
    return (now.last_turn, now.mistake.index) > (then.last_turn, then.mistake.index)
