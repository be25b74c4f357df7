"""An evaluation's figures in words and table cells, for the terminal and the report alike."""

from collections.abc import Callable

from fctrain.evaluation.report.page import percent
from fctrain.evaluation.summary import Figures


def conclusion(figures: Figures) -> str:
    models, threshold = figures["models"], figures["threshold"]
    if short := [m for m in models if m["accuracy"] is not None and not m["meets_threshold"]]:
        scores = ", ".join(f"{model['name']} scores {_below(model['accuracy'], threshold)}" for model in short)
        return f"Below the threshold of {threshold * 100:g}%: {scores}"
    if broken := [model for model in models if model["errors"]]:
        return "Incomplete: " + ", ".join(f"{m['name']} left {m['errors']} of {m['cases']} unanswered" for m in broken)
    best = max(model["accuracy"] for model in models)
    leaders = [model["name"] for model in models if model["accuracy"] == best]
    verb = "scores" if len(models) == 1 else "leads with" if len(leaders) == 1 else "tie at"
    scores = f"{' and '.join(leaders)} {verb} {percent(best)}"
    return scores if threshold is None else f"The threshold of {threshold * 100:g}% is met: {scores}"


def _below(accuracy: float, threshold: float) -> str:
    """With enough digits that it does not round up to the threshold."""
    return percent(accuracy) if round(accuracy, 3) < threshold else f"{accuracy:.3%}"


def comparison_sentence(found: Figures) -> str:
    names = f"{found['model']} against {found['baseline']}"
    if not found["cases"]:
        return f"{names}: they answered no case in common."
    direction = "Better" if len(found["fixed"]) > len(found["broken"]) else "Worse"
    judgement = f"{direction} than chance explains" if found["significant"] else "Within chance"
    return (
        f"{names}: {found['difference'] * 100:+.1f} points on {found['cases']} cases, with {len(found['fixed'])} fixed "
        f"and {len(found['broken'])} broken. {judgement} ({p_value_text(found['p_value'])})."
    )


def p_value_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def measures(figures: Figures) -> list[tuple[str, list[str]]]:
    """Each measure that applies, with its figure for each model."""
    models, repeated = figures["models"], figures["repeat"] > 1
    has_replies = any("reply" in model["by_kind"] for model in models)

    def rate(key: str) -> Callable[[Figures], str | None]:
        return lambda model: None if model[key] is None else percent(model[key])

    def count(key: str) -> Callable[[Figures], str | None]:
        return lambda model: None if model[key] is None else f"{model[key]:,}"

    cells: dict[str, Callable[[Figures], str | None] | None] = {
        "Accuracy": lambda m: percent(m["accuracy"]),
        "95% interval": lambda m: m["interval"] and " to ".join(map(percent, m["interval"])),
        "Passed": lambda m: f"{m['passed']:,} of {m['cases']:,}",
        "Unanswered": count("errors") if any(model["errors"] for model in models) else None,
        "Passes every time": rate("pass_every_time") if repeated else None,
        "Flaky cases": (lambda m: str(len(m["flaky"]))) if repeated else None,
        "As training counts it": rate("decision_accuracy") if has_replies else None,
        "Missed calls": rate("missed_call_rate"),
        "False calls": rate("false_call_rate"),
        "Latency, median and p95": lambda m: m["latency"] and "{median:.2f} s, {p95:.2f} s".format(**m["latency"]),
        "Tokens": count("tokens"),
        "Output tokens": count("output_tokens"),
    }
    rows = {name: list(map(cell, models)) for name, cell in cells.items() if cell}
    return [(name, [text or "n/a" for text in row]) for name, row in rows.items() if any(row)]
