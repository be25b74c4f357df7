"""Prints an evaluation's results in the terminal. The conclusion comes last, so that it is what stays on screen."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.table import Column, Table

from fctrain.cli.output import results_console
from fctrain.evaluation.evaluator import Evaluation
from fctrain.evaluation.metrics import GroupScore, ModelMetrics
from fctrain.evaluation.report.formatting import comparison_sentence, conclusion, metric_rows
from fctrain.evaluation.report.page import counted

MAX_LISTED = 10  # failures of a model, ids in a list, or categories in the table
MAX_LINE_LENGTH = 200


def print_scoreboard(evaluation: Evaluation, report: Path) -> None:
    console = results_console()

    def say(text: str, style: str | None = None) -> None:
        console.print(_escape_control_characters(text), style=style, soft_wrap=True)

    for model in evaluation.models:
        if lines := _problem_lines(model):
            say(model.name, "bold")
            for line in lines:
                say(f"  {line}" if len(line) <= MAX_LINE_LENGTH else f"  {line[:MAX_LINE_LENGTH]}…")
    console.print(_metrics_table(evaluation))
    for comparison in evaluation.comparisons:
        say(comparison_sentence(comparison))
        if comparison.fixed:
            say(f"  Fixed: {_first_ids(comparison.fixed)}")
        if comparison.broken:
            say(f"  Broken: {_first_ids(comparison.broken)}")
    say(f"{conclusion(evaluation)}.", "bold green" if evaluation.ok else "bold red")
    say(f"Report: {report}")


def _metrics_table(evaluation: Evaluation) -> Table:
    models = evaluation.models
    headings = [Column(_escape_control_characters(model.name), overflow="fold") for model in models]
    table = Table("", *headings, box=box.SIMPLE_HEAD, pad_edge=False)
    for name, cells in metric_rows(evaluation):
        table.add_row(name, *cells)
    categories = sorted({category for model in models for category in model.by_category})
    if 1 < len(categories) <= MAX_LISTED:
        table.add_section()
        for category in categories:
            cells = [counted(model.by_category.get(category, GroupScore())) for model in models]
            table.add_row(_escape_control_characters(category), *cells)
    for column in dict.fromkeys(column for model in models for column in model.by_column):
        table.add_section()
        scores = [model.by_column.get(column, {}) for model in models]
        for value in sorted({value for by_value in scores for value in by_value}):
            cells = [counted(by_value.get(value, GroupScore())) for by_value in scores]
            table.add_row(_escape_control_characters(f"{column} = {value}"), *cells)
    return table


def _problem_lines(model: ModelMetrics) -> list[str]:
    """Returns the lines that list a model's first failures, its flaky cases and its failed requests."""
    failed = [result for result in model.results if result.failure]
    lines = [f"{result.id}: {result.failure}: {result.message}" for result in failed[:MAX_LISTED]]
    if len(failed) > MAX_LISTED:
        counts = ", ".join(f"{count} {failure}" for failure, count in model.failures.items())
        lines.append(f"{len(failed)} failures in all: {counts}")
    if model.flaky:
        lines.append(f"Flaky: {_first_ids(model.flaky)}")
    errors = Counter(result.error for result in model.results if result.error)
    return lines + [f"{count} unanswered: {error}" for error, count in errors.most_common(MAX_LISTED)]


def _first_ids(ids: Sequence[object]) -> str:
    listed = ", ".join(map(str, ids[:MAX_LISTED]))
    return listed if len(ids) <= MAX_LISTED else f"{listed} and {len(ids) - MAX_LISTED} more"


def _escape_control_characters(text: str) -> str:
    """Escapes unprintable characters, so that a model's text cannot move the cursor or fake a line of output."""
    return "".join(char if char.isprintable() or char == "\u3000" else ascii(char)[1:-1] for char in text)
