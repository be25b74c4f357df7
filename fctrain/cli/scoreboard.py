"""An evaluation's results in the terminal. The conclusion comes last, where the eye lands."""

from collections import Counter
from pathlib import Path

from rich import box
from rich.table import Column, Table

from fctrain.cli.output import results_console
from fctrain.evaluation.report.formatting import comparison_sentence, conclusion, measures
from fctrain.evaluation.report.page import counted
from fctrain.evaluation.summary import Figures

SHOWN = 10  # of a model's failures, and of any list of cases or categories
LINE_LENGTH = 200


def print_scoreboard(figures: Figures, report: Path) -> None:
    console = results_console()
    models = figures["models"]

    def say(text: str = "", style: str | None = None) -> None:
        console.print(_on_one_line(text), style=style, soft_wrap=True)

    for model in models:
        if lines := _trouble(model):
            say(model["name"], "bold")
            for line in lines:
                say(f"  {line[:LINE_LENGTH]}{'…' * (len(line) > LINE_LENGTH)}")

    headings = (Column(_on_one_line(model["name"]), overflow="fold") for model in models)
    table = Table("", *headings, box=box.SIMPLE_HEAD, pad_edge=False)
    for name, cells in measures(figures):
        table.add_row(name, *cells)
    if 1 < len(categories := sorted({name for model in models for name in model["by_category"]})) <= SHOWN:
        table.add_section()
        for name in categories:
            table.add_row(_on_one_line(name), *(counted(m["by_category"].get(name, {"cases": 0})) for m in models))
    console.print(table)

    for found in figures["comparisons"]:
        say(comparison_sentence(found))
        for change in filter(found.get, ("fixed", "broken")):
            say(f"  {change.title()}: {_some(found[change])}")
    say(f"{conclusion(figures)}.", "bold green" if figures["ok"] else "bold red")
    say(f"Report: {report}")


def _trouble(model: Figures) -> list[str]:
    failed = [f"{r['id']}: {r['failure']}: {r['message']}" for r in model["results"] if r["failure"]]
    lines = failed[:SHOWN]
    if len(failed) > SHOWN:
        lines.append(f"{len(failed)} failures in all: {', '.join(f'{n} {k}' for k, n in model['failures'].items())}")
    if model["flaky"]:
        lines.append(f"Flaky: {_some(model['flaky'])}")
    errors = Counter(result["error"] for result in model["results"] if result["error"])
    return lines + [f"{count} unanswered: {error}" for error, count in errors.most_common(SHOWN)]


def _some(ids: list[str]) -> str:
    return ", ".join(ids[:SHOWN]) + f" and {len(ids) - SHOWN} more" * (len(ids) > SHOWN)


def _on_one_line(text: str) -> str:
    """A model's text must not move the cursor, or pass for a line of ours."""
    return "".join(c if c.isprintable() or c == "\u3000" else ascii(c)[1:-1] for c in text)
