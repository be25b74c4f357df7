"""Puts an evaluation's metrics into sentences and table cells, which the terminal and the HTML report share."""

from collections.abc import Callable

from fctrain.evaluation.evaluator import Evaluation
from fctrain.evaluation.metrics import Comparison, ModelMetrics
from fctrain.evaluation.report.page import percent


def conclusion(evaluation: Evaluation) -> str:
    """Returns the one-line headline of an evaluation, such as "runs/a leads with 82.5%".

    If a model is below the accuracy threshold or left cases unanswered, the headline says that in its place.
    """
    threshold = evaluation.threshold
    accuracies = {model.name: model.accuracy for model in evaluation.models if model.accuracy is not None}
    too_low = [model.name for model in evaluation.models if model.name in accuracies and not model.meets_threshold]
    if too_low and threshold is not None:
        scores = ", ".join(f"{name} scores {_percent_below(accuracies[name], threshold)}" for name in too_low)
        return f"Below the threshold of {threshold * 100:g}%: {scores}"
    if incomplete := [model for model in evaluation.models if model.errors]:
        gaps = ", ".join(f"{model.name} left {model.errors} of {model.cases} unanswered" for model in incomplete)
        return f"Incomplete: {gaps}"
    if not accuracies:
        return "There are no cases to score"

    best = max(accuracies.values())
    leaders = [name for name, accuracy in accuracies.items() if accuracy == best]
    if len(evaluation.models) == 1:
        verb = "scores"
    elif len(leaders) == 1:
        verb = "leads with"
    else:
        verb = "tie at"
    scores = f"{' and '.join(leaders)} {verb} {percent(best)}"
    return scores if threshold is None else f"The threshold of {threshold * 100:g}% is met: {scores}"


def _percent_below(accuracy: float, threshold: float) -> str:
    """Formats an accuracy that missed the threshold, with enough digits that 94.97% is not shown as 95.0%."""
    return percent(accuracy) if round(accuracy, 3) < threshold else f"{accuracy:.3%}"


def comparison_sentence(comparison: Comparison) -> str:
    """Returns the report's text on how a model's accuracy differs from its baseline's, and how significantly."""
    names = f"{comparison.model} against {comparison.baseline}"
    fixed, broken = len(comparison.fixed), len(comparison.broken)
    if comparison.difference is None:
        return f"{names}: they answered no case in common."
    if not fixed and not broken:
        return f"{names}: no change on any of the {comparison.cases} cases."
    if not comparison.significant:
        judgement = "This could be noise"
    elif fixed > broken:
        judgement = "This gain is more than noise"
    else:
        judgement = "This loss is more than noise"
    return (
        f"{names}: {comparison.difference * 100:+.1f} points on {comparison.cases} cases, with {fixed} fixed and "
        f"{broken} broken. {judgement} ({p_value_text(comparison.p_value)})."
    )


def p_value_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def interval_text(interval: tuple[float, float] | None) -> str | None:
    return f"{percent(interval[0])} to {percent(interval[1])}" if interval else None


def metric_rows(evaluation: Evaluation) -> list[tuple[str, list[str]]]:
    """Returns the rows of the metrics table: a metric's name, and its text for each model.

    A metric that applies to none of the models gets no row.
    """
    rows = []

    def add_row(title: str, text_of: Callable[[ModelMetrics], str | None]) -> None:
        cells = [text_of(model) for model in evaluation.models]
        if any(cells):
            rows.append((title, [cell or "n/a" for cell in cells]))

    are_tasks = any(case.task for case in evaluation.cases)
    add_row("Task success" if are_tasks else "Accuracy", lambda model: percent(model.accuracy))
    add_row("95% interval", lambda model: interval_text(model.interval))
    add_row("Passed", lambda model: f"{model.passed:,} of {model.cases:,}")
    if any(model.errors for model in evaluation.models):
        add_row("Unanswered", lambda model: _count_text(model.errors))
    if evaluation.repeat > 1:
        add_row("Passes every time", lambda model: _rate_text(model.pass_every_time))
        add_row(
            f"pass^k, k = 1 to {evaluation.repeat}", lambda model: " ".join(map(percent, model.pass_hat_k.values()))
        )
        add_row("Flaky cases", lambda model: _count_text(len(model.flaky)))
    add_row("Missed calls", lambda model: _rate_text(model.missed_call_rate))
    add_row("False calls", lambda model: _rate_text(model.false_call_rate))
    add_row("Turns of the model, mean", lambda model: None if model.turns is None else f"{model.turns:.1f}")
    if any(model.tool_errors for model in evaluation.models):
        add_row("Exceptions in tools", lambda model: _count_text(sum(model.tool_errors.values())))
    add_row("Latency, median and p95", _latency_text)
    add_row("Tokens", lambda model: _count_text(model.tokens))
    add_row("Output tokens", lambda model: _count_text(model.output_tokens))
    return rows


def _rate_text(rate: float | None) -> str | None:
    return None if rate is None else percent(rate)


def _count_text(count: int | None) -> str | None:
    return None if count is None else f"{count:,}"


def _latency_text(model: ModelMetrics) -> str | None:
    return f"{model.latency.median:.2f} s, {model.latency.p95:.2f} s" if model.latency else None
